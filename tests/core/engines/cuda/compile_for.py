"""Compiles each kernel that a built model launches, for a GPU that this machine need not have.

It is a program of its own because the tests' process has Triton-lang's interpreter switched on. One
process serves all the tests, so that it imports PyTorch once and compiles no kernel twice. Each
line of its input is a JSON list, `[forward folder, capability, dtype, row counts]`. It answers with
a line that lists each kernel's name and its bytes of shared memory.
"""

import gc
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from wayra_core.engines.cuda.kernels import tiles
from wayra_core.engines.cuda.kernels.launching import compile_only
from wayra_core.engines.cuda.model import KernelModel


def main():
    gc.freeze()
    for line in sys.stdin:
        folder, capability, dtype, sizes = json.loads(line)
        pretend_gpu(capability)
        with compile_only() as kernels:
            launch_all(folder, dtype, sizes)
        used = sorted({(kernel.name, kernel.metadata.shared) for kernel in kernels})
        print(json.dumps(used), flush=True)


def pretend_gpu(capability):
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: capability,  # a kernel remembers its target for each device
            get_current_stream=lambda _: 0,
            launcher_cls=lambda *_: None,
        )
    )
    tiles.describe = lambda _: tiles.Device(num_sms=100, hopper=capability == 90)


def launch_all(folder, dtype, sizes):
    in_float8 = dtype == "float8"
    torch_dtype = torch.float16 if in_float8 else getattr(torch, dtype)
    model = KernelModel(Path(folder), torch_dtype, torch.device("cpu"), in_float8)
    for rows in sizes:
        zeros = torch.zeros(rows, dtype=torch.int32)
        inputs = dict.fromkeys(["ids", "positions", "extras", "sequence_ends"], zeros)
        model(**inputs, output_indices=zeros)  # as for many short sequences
        model(**inputs, output_indices=zeros[:1])  # as for one long sequence
        if model.structure.causal:
            model(**inputs, output_indices=zeros, shared_prefix=zeros.expand(3, -1))


if __name__ == "__main__":
    main()
