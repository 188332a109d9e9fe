"""Tests that a build needs no optional package, and leaves its process's settings as they were."""

import subprocess
import sys
from importlib.metadata import PackageNotFoundError

import pytest

from wayra import SetupError
from wayra_core.building import job, sources

BUILD_AND_COMPARE = """
import logging, pathlib, random, sys
for package in ("onnx", "onnxruntime", "onnxscript", "tritonclient", "wayra_server"):
    sys.modules[package] = None  # which makes importing it fail

import huggingface_hub.utils, torch, transformers
from wayra_core.building import checkpoint, sources
from wayra_core.building.job import BuildJob
from wayra_core.manifest import files_of

def settings():
    return (
        logging.getLogger("transformers").level,
        logging.getLogger("huggingface_hub").level,
        transformers.logging.is_progress_bar_enabled(),
        huggingface_hub.utils.are_progress_bars_disabled(),
        torch.get_num_threads(),
        torch.get_rng_state().tolist(),
        random.getstate(),
    )

torch.set_num_threads(64)
transformers.logging.set_verbosity_info()
huggingface_hub.utils.disable_progress_bars()
before = settings()
out = pathlib.Path(sys.argv[2])
for stage in ("tokenize", "forward"):
    files_of(out, "perplexity", stage).mkdir(parents=True)
source = sources.find(sys.argv[1], "perplexity", "cuda")
checkpoint.build(BuildJob("perplexity", source, "cuda", "float32", None, None, []), out)
assert settings() == before
"""


@pytest.mark.slow
def test_a_checkpoint_builds_without_onnx_or_triton_and_changes_no_setting(checkpoints, tmp_path):
    command = [sys.executable, "-c", BUILD_AND_COMPARE, checkpoints("gpt2"), tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_failed_download_leaves_the_hubs_log_level(monkeypatch, caplog):
    import huggingface_hub

    def fail(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    caplog.set_level("DEBUG", logger="huggingface_hub")
    with pytest.raises(SetupError, match="the hub did not give it: no route"):
        sources.find("a/b", "perplexity", "cpu")
    assert huggingface_hub.logging.get_verbosity() == huggingface_hub.logging.DEBUG


def test_builds_are_cached_apart_when_a_library_is_absent(monkeypatch):
    def not_installed(library):
        raise PackageNotFoundError(library)

    uncached_builder = job.builder.__wrapped__
    with_everything = uncached_builder()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    without_onnxruntime = uncached_builder()
    monkeypatch.setattr(job, "version", not_installed)
    assert len({with_everything, without_onnxruntime, uncached_builder()}) == 3
