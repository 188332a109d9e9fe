"""Compile, without a GPU, each kernel that a built model launches. Prints their shared memory.

python compile_for.py FORWARD_FOLDER CAPABILITY DTYPE ROWS...
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from wayra_core.engines.cuda.kernels import tiles
from wayra_core.engines.cuda.kernels.launching import compiling
from wayra_core.engines.cuda.model import Model
from wayra_core.engines.cuda.student import StudentEngine
from wayra_core.students.network import Student


def main(folder, capability, dtype, *sizes):
    target = GPUTarget("cuda", int(capability), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            launcher_cls=lambda *_: None,
        )
    )
    tiles.describe = lambda _: tiles.Device(100, hopper=capability == "90")
    with compiling() as kernels:
        launch_all(folder, dtype, sizes)
    print(json.dumps(sorted({(each.name, each.metadata.shared) for each in kernels})))


def launch_all(folder, dtype, sizes):
    if (Path(folder) / "model.safetensors").exists():
        Student.values = lambda *_: None  # no kernel has run, so its inputs hold no real rows
        student = StudentEngine(Path(folder), dtype, "cpu")
        for rows in map(int, sizes):
            student(torch.zeros(rows, 64, dtype=torch.uint8), torch.zeros(rows, dtype=torch.int32))
        return
    model = Model(Path(folder), getattr(torch, dtype), torch.device("cpu"))
    for rows in sizes:
        plane = torch.zeros(int(rows), dtype=torch.int32)
        for outputs in (plane, plane[:1]):  # as of short sequences, and of one long one
            model(*[plane] * 4, outputs)
        if model.structure.causal:
            model(*[plane] * 5, plane.expand(3, -1))


if __name__ == "__main__":
    main(*sys.argv[1:])
