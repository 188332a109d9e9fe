"""`KernelEngine`, which feeds batches of tokens to a transformer that runs on Wayra's kernels.

A batch takes one of two paths:

- A small batch is padded to the size of a *CUDA graph*: a recording of the whole forward pass,
  which replays with one call. Launching each kernel from Python would take longer than the GPU's
  work. `start` waits for such a batch, since all graphs share one set of buffers.
- A large batch, or one whose sequences share a prefix, is launched kernel by kernel, and `start`
  returns at once. Two sets of buffers take turns, so that the next batch can be prepared and
  launched while the GPU is still at work.

Loading compiles every kernel and captures every graph, so that no batch has to wait for either.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Self

import numpy as np
import torch

from wayra_core.arrays import Array
from wayra_core.engines.cuda import devices
from wayra_core.engines.cuda.buffers import HostBuffers
from wayra_core.engines.cuda.kernels.launching import compile_only
from wayra_core.engines.cuda.kernels.tiles import SIZE_CLASSES
from wayra_core.engines.cuda.model import KernelModel
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed

_GRAPH_TOKENS = (32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
"""A CUDA graph is captured for each of these batch sizes."""
_GRAPH_TOKENS_PER_SEQUENCE = 8
"""A sequence classifier's graph has an output for every this many tokens.

A batch of shorter texts has more outputs than that, and so takes a larger graph.
"""
_WARM_UP_TOKENS = (*SIZE_CLASSES, SIZE_CLASSES[-1] + 1)
"""These are the sizes of a small, a medium and a large batch, which each have their own kernels."""
_MAX_BATCHES_IN_FLIGHT = 2


@dataclass(frozen=True)
class _Graph:
    """A captured forward pass, which computes exactly this many tokens and outputs."""

    num_tokens: int
    num_outputs: int
    cuda_graph: torch.cuda.CUDAGraph


class KernelEngine:
    """Runs one model on one device. Any thread may call `start`, but only one at a time."""

    def __init__(self, model: KernelModel, spec: ModelSpec, device: torch.device) -> None:
        self._model = model
        self._spec = spec
        self._device = device
        self._graphs: list[_Graph] = []  # from the smallest to the largest
        on_gpu = device.type == "cuda"
        # Warming up uses the graphs' buffers too.
        max_outputs = max(self._graph_outputs(_GRAPH_TOKENS[-1]), _WARM_UP_TOKENS[-1])
        self._graph_buffers = HostBuffers(spec, _GRAPH_TOKENS[-1], max_outputs, on_gpu)
        self._free_buffers: SimpleQueue[HostBuffers] = SimpleQueue()
        for _ in range(_MAX_BATCHES_IN_FLIGHT):
            self._free_buffers.put(HostBuffers(spec, spec.capacity, spec.capacity, on_gpu))

    @classmethod
    def load(cls, folder: Path, spec: ModelSpec, dtype: str, device: str) -> Self:
        """Load a built folder's model onto `device`, and make it ready for a batch of any size."""
        with devices.loading_on(device) as torch_device:
            if dtype == "float8":
                devices.require_float8(torch_device)
                model = KernelModel(folder, torch.float16, torch_device, in_float8=True)
            else:
                model = KernelModel(folder, getattr(torch, dtype), torch_device)
            engine = cls(model, spec, torch_device)
            if torch_device.type == "cuda":
                engine._warm_up()
        return engine

    def start(self, batch: Packed) -> Callable[[], Array]:
        """Begin a batch, and return a function that waits for its outputs. Call that exactly once.

        This blocks while the outputs of two earlier large batches are still to be collected. It
        raises `MemoryError` if the GPU has no room for the batch.
        """
        output_indices = np.flatnonzero(batch.has_output)
        shared_prefix = self._spec.shared_prefix and batch.has_shared_prefix
        graph = None if shared_prefix else self._find_graph(len(batch), len(output_indices))
        with devices.selected(self._device):
            if graph is not None:
                wait = self._replay(graph, batch, output_indices)
            else:
                wait = self._start_without_graph(batch, output_indices, shared_prefix)
        if self._spec.head == "next_token":
            return lambda: self._with_exact_first_tokens(wait, batch, output_indices)
        return wait

    def _find_graph(self, num_tokens: int, num_outputs: int) -> _Graph | None:
        """Return the smallest graph that holds such a batch, if any does."""
        for graph in self._graphs:
            if num_tokens <= graph.num_tokens and num_outputs <= graph.num_outputs:
                return graph
        return None

    def _replay(self, graph: _Graph, batch: Packed, output_indices: Array) -> Callable[[], Array]:
        buffers = self._graph_buffers
        buffers.write(batch, output_indices, graph.num_tokens)
        graph.cuda_graph.replay()
        buffers.record_done()
        outputs = buffers.read(len(output_indices))
        return lambda: outputs

    def _start_without_graph(
        self, batch: Packed, output_indices: Array, shared_prefix: bool
    ) -> Callable[[], Array]:
        buffers = self._free_buffers.get()

        def wait() -> Array:
            try:
                # Another thread may wait, and would otherwise take a CUDA context on the first GPU.
                with devices.selected(self._device):
                    return buffers.read(len(output_indices))
            finally:
                self._free_buffers.put(buffers)

        try:
            buffers.write(batch, output_indices, len(batch))
            if shared_prefix:
                buffers.write_shared_prefix(batch.table[1])
            self._launch(buffers, len(batch), len(output_indices), shared_prefix)
        except BaseException as error:  # an interrupt must not lose the buffers either
            buffers.record_done()
            wait()  # this frees the buffers, once no copy can still be reading them
            if isinstance(error, torch.OutOfMemoryError):
                raise MemoryError from None
            raise
        buffers.record_done()
        return wait

    def _with_exact_first_tokens(
        self, wait: Callable[[], Array], batch: Packed, output_indices: Array
    ) -> Array:
        """Wait for a language model's outputs, and correct those that follow the prefix token.

        That token, such as BOS, opens each text. Half precision gets its predictions badly wrong,
        but they are constants, which the build computed in float32.
        """
        # The tokens are found first, while the GPU may still be at work.
        ids, positions, targets = batch.table.take(output_indices, axis=1)
        is_prefix_token = (positions == 0) & (ids == self._spec.prefix_id)
        outputs = wait()
        outputs[is_prefix_token] = self._model.after_prefix[targets[is_prefix_token]]
        return outputs

    def _launch(
        self, buffers: HostBuffers, num_tokens: int, num_outputs: int, shared_prefix: bool = False
    ) -> None:
        """Queue the copy to the GPU, the forward pass and the copy back, and wait for none."""
        arguments = buffers.upload(self._device, num_tokens, num_outputs, shared_prefix)
        buffers.download(self._model(*arguments))

    def _graph_outputs(self, num_tokens: int) -> int:
        if self._spec.head == "sequence":
            return num_tokens // _GRAPH_TOKENS_PER_SEQUENCE
        return num_tokens

    def _warm_up(self) -> None:
        with compile_only():
            self._launch_every_kernel()
        # A real run loads the kernels onto the GPU, which must not happen during a capture.
        self._launch_every_kernel()
        if os.environ.get("WAYRA_CUDA_GRAPHS") != "0":
            self._capture_graphs()

    def _launch_every_kernel(self) -> None:
        """Run dummy batches that between them need every kernel that any later batch can."""
        buffers = self._graph_buffers
        empty_batch = Packed(self._spec.head, np.zeros((3, 0), np.int32))
        for size_class, num_tokens in enumerate(_WARM_UP_TOKENS):
            buffers.write(empty_batch, np.zeros(0, np.int32), num_tokens)
            if self._spec.shared_prefix:
                buffers.write_shared_prefix(np.zeros(num_tokens, np.int32))
                self._launch(buffers, num_tokens, 1, shared_prefix=True)
            # The end of the last layer runs on the outputs alone, which may be of a smaller class.
            # A single output also stands for one long sequence, which has its own attention tiles.
            for num_outputs in (1, *_WARM_UP_TOKENS[: size_class + 1]):
                self._launch(buffers, num_tokens, num_outputs)
            buffers.record_done()
            buffers.read(0)  # wait before the buffers are written again

    def _capture_graphs(self) -> None:
        memory_pool = torch.cuda.graph_pool_handle()
        stream = torch.cuda.Stream()
        torch.cuda.empty_cache()
        # The largest graph goes first, so that the others fit in the memory that it reserves.
        for num_tokens in reversed(_GRAPH_TOKENS):
            graph = _Graph(num_tokens, self._graph_outputs(num_tokens), torch.cuda.CUDAGraph())
            with torch.cuda.stream(stream):
                # "thread_local" lets the process's other threads go on using CUDA meanwhile.
                graph.cuda_graph.capture_begin(memory_pool, capture_error_mode="thread_local")
                self._launch(self._graph_buffers, num_tokens, graph.num_outputs)
                graph.cuda_graph.capture_end()
            self._graphs.insert(0, graph)
