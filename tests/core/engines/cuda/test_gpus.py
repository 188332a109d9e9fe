"""The kernels compile for other GPUs, within their shared memory."""

import json
import os
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import tiny
from wayra_core.building.recipe import Recipe
from wayra_server.triton.repository import build

pytestmark = pytest.mark.slow

LARGEST_HEAD = {"head_dim": 256}


@pytest.fixture(scope="module")
def shared_memory_of_kernels(tmp_path_factory):
    """A function that asks compile_for.py for each kernel's name and bytes of shared memory."""
    environment = os.environ | {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("kernels")),
    }
    command = [sys.executable, Path(__file__).with_name("compile_for.py")]
    with subprocess.Popen(command, env=environment, stdin=PIPE, stdout=PIPE, text=True) as compiler:

        def ask(folder, capability, dtype, rows):
            print(
                json.dumps([str(folder), capability, dtype, rows]), file=compiler.stdin, flush=True
            )
            answer = compiler.stdout.readline()
            assert answer, "the compiler has failed; see its standard error"
            return json.loads(answer)

        yield ask


@pytest.mark.parametrize(
    ("kind", "changes", "capability", "kilobytes", "dtype", "rows"),
    [
        ("llama", {}, 86, 99, "float16", [8, 300, 3000]),
        ("bert", {}, 89, 99, "bfloat16", [3000]),
        ("bert", {}, 90, 227, "float16", [3000]),
        ("bert", {"hidden_size": 384}, 90, 227, "float16", [3000]),
        ("qwen2", {}, 90, 227, "float16", [3000]),
        ("gpt2", {}, 90, 227, "float16", [3000]),
        ("gemma3_text", LARGEST_HEAD, 86, 99, "float16", [8, 3000]),
        ("gemma3_text", LARGEST_HEAD, 90, 227, "float16", [3000]),
        ("qwen3", {"head_dim": 128}, 90, 227, "float16", [3000]),
        ("qwen3", {"head_dim": 128}, 90, 227, "float8", [8, 300, 3000]),
        ("llama", {}, 89, 99, "float8", [8, 3000]),
        ("modernbert", {}, 90, 227, "float16", [3000]),
        ("deberta-v3", {"pooler_hidden_size": 512}, 89, 99, "float16", [8]),
        ("deberta-v3", {"pooler_hidden_size": 512}, 86, 99, "float32", [300]),
        ("gemma3_text", LARGEST_HEAD, 86, 99, "float32", [300]),
    ],
)
def test_shared_memory(
    shared_memory_of_kernels, tmp_path, kind, changes, capability, kilobytes, dtype, rows
):
    task, other = ("nli", "perplexity") if kind in tiny.CLASSIFIERS else ("perplexity", "nli")
    sizes = {"hidden_size": 512}
    if kind != "gpt2":
        sizes["intermediate_size"] = 512
    model = tiny.checkpoint(kind, tmp_path / "model", **(sizes | changes))
    build(Recipe({task: str(model)}, frozenset({other, "grounding"}), "cuda"), tmp_path / "out")
    used = shared_memory_of_kernels(tmp_path / f"out/{task}_forward/1", capability, dtype, rows)
    residual_kernel = "_add_normed" if kind == "gemma3_text" else "_add_linear"
    assert {"_linear", residual_kernel, "_attention"} <= {name for name, _ in used}
    assert max(size for _, size in used) <= kilobytes * 1024
