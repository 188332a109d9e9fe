"""Feeding the model: reused pinned buffers, and CUDA graphs for batches too small to hide launches."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wayra_server.arrays import Array
from wayra_server.engines.cuda.kernels.tiles import SIZE_CLASSES
from wayra_server.engines.cuda.model import Model
from wayra_server.manifest import ModelSpec
from wayra_server.packed import Packed

_GRAPH_TOKENS = (32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
_TOKENS_A_PAIR = 8
"""An NLI graph has outputs for one token in this many. Shorter pairs take a larger graph."""
_PLANES = 5  # the model's five arguments
_ALIGNED = 16  # the compiler would build another kernel for an argument that is not
_LOGITS = 16


@dataclass(frozen=True)
class _Graph:
    tokens: int
    outputs: int
    replay: torch.cuda.CUDAGraph


class KernelEngine:
    def __init__(self, model: Model, spec: ModelSpec, device: torch.device) -> None:
        self._model, self._spec, self._device = model, spec, device
        self._on_gpu = device.type == "cuda"
        room = _aligned(max(spec.capacity, _GRAPH_TOKENS[-1]))
        per_output = (_LOGITS,) if spec.kind == "nli" else ()
        self._host_in = torch.zeros(_PLANES * room, dtype=torch.int32, pin_memory=self._on_gpu)
        self._host_out = torch.zeros(room, *per_output, pin_memory=self._on_gpu)
        self._staged, self._results = self._host_in.numpy(), self._host_out.numpy()
        self._graphs: list[_Graph] = []

    @classmethod
    def load(cls, folder: Path, spec: ModelSpec, dtype: str, device: str) -> Self:
        where = torch.device(device)
        if where.type == "cuda":
            # Batches come in every size, and would otherwise leave the cache full of odd blocks.
            os.environ.setdefault("PYTORCH_ALLOC_CONF", "expandable_segments:True")
            torch.cuda.set_device(where)
        engine = cls(Model(folder, getattr(torch, dtype), where), spec, where)
        if engine._on_gpu:
            engine._warm_up()
        return engine

    def run(self, batch: Packed) -> Array:
        wanted = np.flatnonzero(batch.wanted)
        graph = next((g for g in self._graphs if len(batch) <= g.tokens and len(wanted) <= g.outputs), None)
        self._stage(batch, wanted, graph.tokens if graph else len(batch))
        try:
            graph.replay.replay() if graph else self._launch(len(batch), len(wanted))
        except torch.OutOfMemoryError:
            raise MemoryError from None
        finally:
            if self._on_gpu:  # also after a failure: the next batch reuses the buffers
                torch.cuda.current_stream(self._device).synchronize()
        results = self._results[: len(wanted)]
        return (results[:, : len(self._spec.labels)] if results.ndim == 2 else results).copy()

    def _stage(self, batch: Packed, wanted: Array, tokens: int) -> None:
        """Write the model's arguments to pinned memory. Filler tokens are sequences of one."""
        planes = self._staged[: _PLANES * _aligned(tokens)].reshape(_PLANES, -1)
        size = len(batch)
        planes[:3, :size], planes[:3, size:] = batch.table, 0
        if self._spec.kind == "nli":
            lengths = batch.lengths
            planes[3, :size] = lengths.cumsum().repeat(lengths)
            planes[3, size:] = np.arange(size, planes.shape[1]) + 1
        planes[4, : len(wanted)], planes[4, len(wanted) :] = wanted, 0

    def _launch(self, tokens: int, outputs: int) -> None:
        staged = self._host_in[: _PLANES * _aligned(tokens)]
        planes = staged.to(self._device, non_blocking=True).view(_PLANES, -1)
        ids, positions, extras, ends = planes[:4, :tokens]
        results: Tensor = self._model(ids, positions, extras, ends, planes[4, :outputs])
        self._host_out[:outputs].copy_(results, non_blocking=True)

    def _warm_up(self) -> None:
        """Compile every kernel that any later shape can need, then capture the graphs."""
        sizes = [*SIZE_CLASSES, SIZE_CLASSES[-1] + 1]
        filler = Packed(self._spec.kind, np.zeros((3, 0), np.int32))
        for tokens in sizes:
            self._stage(filler, np.zeros(0, np.int32), tokens)
            # The last layer's two halves can fall in different classes.
            for outputs in sizes[: sizes.index(tokens) + 1]:
                self._launch(tokens, outputs)
            torch.cuda.synchronize()
        if os.environ.get("WAYRA_CUDA_GRAPHS") != "0":
            pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
            torch.cuda.empty_cache()
            for tokens in reversed(_GRAPH_TOKENS):  # the largest first, so that the rest fit its memory
                outputs = tokens // _TOKENS_A_PAIR if self._spec.kind == "nli" else tokens
                graph = _Graph(tokens, outputs, torch.cuda.CUDAGraph())
                with torch.cuda.stream(stream):
                    graph.replay.capture_begin(pool, capture_error_mode="thread_local")
                    self._launch(tokens, outputs)
                    graph.replay.capture_end()
                self._graphs.insert(0, graph)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNED) * _ALIGNED
