"""Feeding the model: reused pinned buffers, and CUDA graphs for small batches."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Self

import numpy as np
import torch
from torch import Tensor

from wayra_core.arrays import Array
from wayra_core.engines.cuda.folding import padded_labels
from wayra_core.engines.cuda.kernels.launching import compiling
from wayra_core.engines.cuda.kernels.tiles import SIZE_CLASSES
from wayra_core.engines.cuda.model import Model
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed

_GRAPH_TOKENS = (32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
_TOKENS_A_SEQUENCE = 8
"""A classifier's graph has outputs for one token in this many. Shorter texts take a larger one."""
_PLANES, _WITH_BRANCHES = 5, 8  # the model's five arguments, and the three rows of its sixth
_ALIGNED = 16  # the compiler would build another kernel for an argument that is not


@dataclass(frozen=True)
class _Graph:
    tokens: int
    outputs: int
    replay: torch.cuda.CUDAGraph


class _Buffers:
    """Pinned memory for one batch's arguments and results."""

    def __init__(self, spec: ModelSpec, tokens: int, outputs: int, on_gpu: bool) -> None:
        per_output = map(padded_labels, spec.value_shape)
        size = _WITH_BRANCHES * _aligned(tokens)
        self.inputs = torch.zeros(size, dtype=torch.int32, pin_memory=on_gpu)
        self.outputs = torch.zeros(outputs, *per_output, pin_memory=on_gpu)
        self.done = torch.cuda.Event() if on_gpu else None
        self._spec, self._staged, self._results = spec, self.inputs.numpy(), self.outputs.numpy()

    def write(self, batch: Packed, indices: Array, tokens: int) -> None:
        """Fill up to `tokens` with sequences of one."""
        planes = self._staged[: _PLANES * _aligned(tokens)].reshape(_PLANES, -1)
        size = len(batch)
        planes[:3, :size], planes[:3, size:] = batch.table, 0
        if self._spec.head != "next_token":
            lengths = batch.lengths
            planes[3, :size] = lengths.cumsum().repeat(lengths)
            planes[3, size:] = np.arange(size, planes.shape[1]) + 1
        # A graph's spare outputs read the last token, which is the least work to pool from.
        planes[4, : len(indices)], planes[4, len(indices) :] = indices, tokens - 1

    def write_branches(self, positions: Array) -> None:
        size, index = len(positions), np.arange(len(positions))
        planes = self._staged[: _WITH_BRANCHES * _aligned(size)].reshape(_WITH_BRANCHES, -1)
        begins = np.diff(positions, prepend=0) != 1
        places = index - np.maximum.accumulate(index * begins)
        starts = np.maximum.accumulate(index * (positions == 0))
        planes[_PLANES:, :size] = places, starts, starts + positions - places

    def read(self, count: int) -> Array:
        if self.done:
            self.done.synchronize()
        results: Array = self._results[:count]
        return (results[:, : len(self._spec.labels)] if results.ndim == 2 else results).copy()


class KernelEngine:
    def __init__(self, model: Model, spec: ModelSpec, device: torch.device) -> None:
        self._model, self._spec, self._device = model, spec, device
        self._on_gpu = device.type == "cuda"
        self._graphs: list[_Graph] = []
        # The graphs have theirs built in. The other two take turns, so that one large batch is
        # made ready and launched while the GPU is still at work on the one before.
        outputs = max(self._outputs(_GRAPH_TOKENS[-1]), SIZE_CLASSES[-1] + 1)
        self._of_graphs = _Buffers(spec, _GRAPH_TOKENS[-1], outputs, self._on_gpu)
        self._free: SimpleQueue[_Buffers] = SimpleQueue()
        for _ in range(2):
            self._free.put(_Buffers(spec, spec.capacity, spec.capacity, self._on_gpu))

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

    def start(self, batch: Packed) -> Callable[[], Array]:
        indices = np.flatnonzero(batch.has_output)
        wait = self._start(batch, indices)
        if self._spec.head != "next_token":
            return wait

        def with_exact_first_tokens() -> Array:
            ids, positions, targets = batch.table.take(indices, axis=1)
            is_prefix = (positions == 0) & (ids == self._spec.prefix_id)
            values = wait()
            values[is_prefix] = self._model.after_prefix[targets[is_prefix]]
            return values

        return with_exact_first_tokens

    def _start(self, batch: Packed, indices: Array) -> Callable[[], Array]:
        branches = self._spec.shared_prefix and batch.has_branches
        for graph in () if branches else self._graphs:
            if len(batch) <= graph.tokens and len(indices) <= graph.outputs:
                self._of_graphs.write(batch, indices, graph.tokens)
                graph.replay.replay()
                self._mark(self._of_graphs)
                values = self._of_graphs.read(len(indices))
                return lambda: values

        buffers = self._free.get()

        def wait() -> Array:
            try:
                return buffers.read(len(indices))
            finally:
                self._free.put(buffers)

        try:
            buffers.write(batch, indices, len(batch))
            if branches:
                buffers.write_branches(batch.table[1])
            self._launch(buffers, len(batch), len(indices), branches)
        except Exception as error:
            self._mark(buffers)
            wait()  # for the copy that may still be reading them
            raise MemoryError if isinstance(error, torch.OutOfMemoryError) else error from None
        self._mark(buffers)
        return wait

    def _launch(self, buffers: _Buffers, tokens: int, outputs: int, branches: bool = False) -> None:
        count = _WITH_BRANCHES if branches else _PLANES
        staged = buffers.inputs[: count * _aligned(tokens)]
        planes = staged.to(self._device, non_blocking=True).view(count, -1)
        ids, positions, extras, ends = planes[:4, :tokens]
        more = planes[_PLANES:, :tokens] if branches else None
        results: Tensor = self._model(ids, positions, extras, ends, planes[4, :outputs], more)
        buffers.outputs[:outputs].copy_(results, non_blocking=True)

    def _outputs(self, tokens: int) -> int:
        return tokens // _TOKENS_A_SEQUENCE if self._spec.head == "sequence" else tokens

    def _mark(self, buffers: _Buffers) -> None:
        if buffers.done:
            buffers.done.record()

    def _launch_each_shape(self) -> None:
        """Between them, they need every kernel that any later shape can."""
        sizes = [*SIZE_CLASSES, SIZE_CLASSES[-1] + 1]
        nothing = Packed(self._spec.head, np.zeros((3, 0), np.int32))
        for tokens in sizes:
            self._of_graphs.write(nothing, np.zeros(0, np.int32), tokens)
            if self._spec.shared_prefix:
                self._of_graphs.write_branches(np.zeros(tokens, np.int32))
                self._launch(self._of_graphs, tokens, 1, branches=True)
            # The last layer's two halves can fall in different classes, and one sequence is long.
            for outputs in (1, *sizes[: sizes.index(tokens) + 1]):
                self._launch(self._of_graphs, tokens, outputs)
            self._mark(self._of_graphs)
            self._of_graphs.read(0)

    def _warm_up(self) -> None:
        with compiling():
            self._launch_each_shape()
        self._launch_each_shape()  # which loads them, as capturing a graph must not
        if os.environ.get("WAYRA_CUDA_GRAPHS") != "0":
            pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
            torch.cuda.empty_cache()
            for tokens in reversed(_GRAPH_TOKENS):  # so that the rest fit the largest one's memory
                outputs = self._outputs(tokens)
                graph = _Graph(tokens, outputs, torch.cuda.CUDAGraph())
                with torch.cuda.stream(stream):
                    graph.replay.capture_begin(pool, capture_error_mode="thread_local")
                    self._launch(self._of_graphs, tokens, outputs)
                    graph.replay.capture_end()
                self._graphs.insert(0, graph)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNED) * _ALIGNED
