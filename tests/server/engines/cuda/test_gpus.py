"""The kernels compile for other GPUs, within their shared memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tiny
from wayra_server.building.recipe import Recipe
from wayra_server.building.repository import build


@pytest.mark.parametrize(
    ("kind", "capability", "kilobytes", "dtype", "rows"),
    [
        ("llama", "86", 99, "float16", [8, 300, 3000]),
        ("bert", "89", 99, "bfloat16", [3000]),
        ("qwen2", "90", 227, "float16", [3000]),
        ("gpt2", "90", 227, "float16", [3000]),
    ],
)
def test_shared_memory(tmp_path, kind, capability, kilobytes, dtype, rows):
    task, other = ("nli", "perplexity") if kind == "bert" else ("perplexity", "nli")
    model = tiny.checkpoint(
        kind,
        tmp_path / "model",
        hidden_size=512,
        num_hidden_layers=1,
        **({} if kind == "gpt2" else {"intermediate_size": 512}),
    )
    build(Recipe({task: str(model)}, frozenset({other}), "cuda"), tmp_path / "out")
    command = [
        sys.executable,
        Path(__file__).with_name("compile_for.py"),
        tmp_path / f"out/{task}_forward/1",
        capability,
        dtype,
        *map(str, rows),
    ]
    used = json.loads(subprocess.check_output(command, env={**os.environ, "TRITON_INTERPRET": "0"}))
    assert {"_linear", "_add_linear", "_attention"} <= {name for name, _ in used}
    assert max(size for _, size in used) <= kilobytes * 1024
