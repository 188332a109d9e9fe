"""`StudentEngine`, which runs a student on the GPU.

A *student* is a small distilled model that reads raw bytes in fixed blocks, in place of tokens. The
host sends only the bytes and each block's position in its window. Kernels then hash the bytes into
rows of the student's table, and compute its two layers over *patches* of a few bytes. The small
layer over whole blocks runs in PyTorch. The output is a row of values for each block.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wayra_core.arrays import Array
from wayra_core.engines.cuda import devices
from wayra_core.engines.cuda.folding import interleave_halves
from wayra_core.engines.cuda.kernels.linear import Affine, linear
from wayra_core.engines.cuda.kernels.ngrams import table_rows
from wayra_core.engines.cuda.kernels.patches import patch_pairs
from wayra_core.engines.cuda.kernels.tiles import SIZE_CLASSES
from wayra_core.packed import Packed
from wayra_core.students import format as f
from wayra_core.students.network import PATCHES, Student


class StudentEngine:
    def __init__(self, folder: Path, dtype_name: str, device_name: str) -> None:
        with devices.loading_on(device_name) as device:
            self._load(folder, getattr(torch, dtype_name), device)

    def _load(self, folder: Path, dtype: torch.dtype, device: torch.device) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        student = Student.load(folder)
        self._table, self._bits = student.table.to(device, dtype), f.table_bits(len(student.table))
        del student.table
        self._student = student.to(device)
        self._patch = student.patch.weight.to(dtype)
        self._pair = Affine(interleave_halves(student.pair.weight).to(dtype), None)
        if self._on_gpu:  # so that no later shape compiles anything
            for patches in (*SIZE_CLASSES, 2 * SIZE_CLASSES[-1]):
                table = np.zeros((3, patches // PATCHES), np.int32)
                self.start(Packed("block", table, np.zeros((table.shape[1], f.BLOCK), np.uint8)))()

    def start(self, batch: Packed) -> Callable[[], Array]:
        with devices.selected(self._device), torch.autocast(self._device.type, enabled=False):
            return self._start(batch)

    def _start(self, batch: Packed) -> Callable[[], Array]:
        assert batch.contents is not None
        try:
            values = self(self._sent(batch.contents), self._sent(batch.table[1]))
        except torch.OutOfMemoryError:
            raise MemoryError from None
        results = values.to("cpu", non_blocking=True)
        done = torch.cuda.current_stream().record_event() if self._on_gpu else None

        def wait() -> Array:
            if done:
                done.synchronize()
            found: Array = results.numpy()
            return found

        return wait

    def __call__(self, blocks: Tensor, positions: Tensor) -> Tensor:
        rows = table_rows(blocks, positions, self._bits)
        pairs = patch_pairs(self._table, rows, self._patch, positions)
        patches = linear(pairs, self._pair, "swiglu").unflatten(0, (-1, PATCHES))
        return self._student.values(patches, rows, positions)

    def _sent(self, array: Array) -> Tensor:
        """PyTorch's own copy would wake a thread on every core, and those spin on afterwards."""
        dtype = getattr(torch, array.dtype.name)
        staged = torch.empty(array.shape, dtype=dtype, pin_memory=self._on_gpu)
        staged.numpy()[:] = array
        return staged.to(self._device, non_blocking=True)
