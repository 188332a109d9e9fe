"""The engines as guests in a user's process, and the parts of `KernelEngine` around the model."""

import logging
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from wayra_core.engines import cuda
from wayra_core.engines.cuda import engine as kernel_engine
from wayra_core.engines.export import export
from wayra_core.manifest import Manifest, files_of
from wayra_core.models import heads, loading
from wayra_core.packed import Packed

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = Packed("sequence", np.array([[0, 9, 2, 0, 7, 8, 2], [0, 1, 2, 0, 1, 2, 3], [0] * 7], "i4"))


def load(repository):
    spec = Manifest.load(repository).models["nli"]
    return cuda.load(files_of(repository, "nli", "forward"), spec, "float32", DEVICE, lambda: None)


def process_state():
    loggers = ("transformers", "torch.onnx", "onnxscript", "onnx_ir")
    return {
        "levels": [logging.getLogger(name).level for name in loggers],
        "progress bars": transformers.logging.is_progress_bar_enabled(),
        "warnings": list(warnings.filters),
        "allocator": os.environ.get("PYTORCH_ALLOC_CONF"),
        "torch": (torch.is_grad_enabled(), torch.get_num_threads(), torch.get_default_dtype()),
        "stdout": sys.stdout,
    }


@pytest.mark.parametrize("kind", ["bert", "bart"])  # the kernels, and the eager engine
def test_an_engine_ignores_the_modes_of_its_threads(built, kind):
    repository = built(kind, engine="cuda")
    expected = load(repository).start(BATCH)()
    with torch.inference_mode():
        engine = load(repository)
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(engine.start, BATCH).result()(), expected)
    with torch.autocast(DEVICE, torch.bfloat16):
        np.testing.assert_array_equal(engine.start(BATCH)(), expected)


def test_the_thread_that_waits_selects_the_engines_device(built, monkeypatch):
    engine = load(built("bert", engine="cuda"))
    monkeypatch.setattr(engine, "_graphs", [])
    wait, steps = engine.start(BATCH), []
    read = kernel_engine.HostBuffers.read
    monkeypatch.setattr(
        kernel_engine.devices, "selected", lambda device: nullcontext(steps.append(device.type))
    )
    monkeypatch.setattr(
        kernel_engine.HostBuffers, "read", lambda *given: steps.append("read") or read(*given)
    )
    assert len(wait()) == 2 and steps == [DEVICE, "read"]


@pytest.mark.parametrize("kind", ["bert", "bart"])
def test_loading_leaves_the_process_as_it_was(built, kind, caplog):
    repository = built(kind, engine="cuda")
    load(repository)  # libraries add warnings filters of their own when they are first imported
    caplog.set_level("INFO", "transformers")
    before = process_state()
    load(repository)
    assert process_state() == before


@pytest.mark.slow
def test_exporting_leaves_the_process_as_it_was(built, checkpoints, tmp_path, caplog):
    spec = Manifest.load(built("bert", engine="cuda")).models["nli"]
    model = heads.HEADS["sequence"](loading.load(checkpoints("bert"), "sequence"), spec)
    caplog.set_level("WARNING", "onnxscript")
    before = process_state()
    with torch.inference_mode():
        export(model, "float32", tmp_path, for_plan=False)
    assert process_state() == before


@pytest.mark.slow
def test_the_eager_engine_needs_neither_triton_lang_nor_onnx_runtime():
    code = (
        "import sys; sys.modules.update(triton=None, onnxruntime=None); "
        "import wayra_core.engines.cuda.eager"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_padding_a_batch_for_a_graph_changes_no_output(built):
    engine = load(built("modernbert", engine="cuda"))
    engine._graphs = []
    expected = engine.start(BATCH)()
    replays = []

    def replay():
        replays.append(engine._launch(engine._graph_buffers, 32, 4))

    engine._graphs = [kernel_engine._Graph(32, 4, SimpleNamespace(replay=replay))]
    np.testing.assert_allclose(engine.start(BATCH)(), expected, atol=1e-5)
    assert len(replays) == 1


@pytest.mark.parametrize(
    ("error", "raised"),
    [(KeyboardInterrupt, KeyboardInterrupt), (torch.OutOfMemoryError, MemoryError)],
)
def test_a_failed_batch_gives_its_buffers_back(built, error, raised):
    def fail(*_):
        raise error

    engine = load(built("bert", engine="cuda"))
    engine._graphs, engine._model = [], fail
    with pytest.raises(raised):
        engine.start(BATCH)
    assert engine._free_buffers.qsize() == 2
