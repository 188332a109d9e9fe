"""What the launcher gives Triton on a machine with several GPUs. Only their number is faked."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from wayra_core import hardware
from wayra_server.triton import config_files, executable
from wayra_server.triton.launch import command, placement
from wayra_server.triton.launch.network import Network

STAGES = ("nli_tokenize", "nli_reduce", "nli_sliced", "grounding_sliced")


def place(monkeypatch, built, out, cores, gpus):
    """Return the count of each of `STAGES`, and the GPUs that the server will report."""
    monkeypatch.setattr(placement, "cores", lambda: cores)
    monkeypatch.setattr(hardware, "gpu_count", lambda: gpus)
    placement.assemble({"nli": built}, out, None)
    counts = [config_files.read(out / stage).instance_group[0].count for stage in STAGES]
    return counts, json.loads(config_files.read(out / "info").parameters["gpus"].string_value)


@pytest.mark.parametrize(
    ("cores", "gpus", "expected"),
    [
        (2, 1, [1, 1, 1, 1]),
        (16, 1, [8, 5, 3, 10]),
        (192, 1, [8, 6, 3, 10]),
        (16, 8, [8, 5, 3, 10]),
        (48, 4, [16, 8, 4, 20]),
        (192, 8, [32, 16, 8, 40]),
    ],
)
def test_stages_grow_with_the_cores_and_gpus(monkeypatch, built, tmp_path, cores, gpus, expected):
    counts, reported = place(monkeypatch, built("bert", engine="cuda"), tmp_path, cores, gpus)
    assert counts == expected and reported == {"nli": gpus, "grounding": gpus}


def test_only_the_gpus_that_a_stored_config_names_count(monkeypatch, built, tmp_path):
    folder = shutil.copytree(built("bert", engine="cuda"), tmp_path / "built")
    config = config_files.read(folder / "nli_forward")
    config.instance_group[0].gpus[:] = [1, 3, 5]
    config_files.write(folder / "nli_forward", config)
    counts, reported = place(monkeypatch, folder, tmp_path / "out", cores=192, gpus=8)
    assert counts[0] == 12 and reported["nli"] == 3


@pytest.mark.parametrize(("gpus", "expected"), [(1, []), (4, [32])])
def test_no_gpu_takes_a_whole_queue_into_one_pass(monkeypatch, built, tmp_path, gpus, expected):
    monkeypatch.setattr(placement.limits, "step_tokens", lambda *_: 4096)  # a large model's
    place(monkeypatch, built("bert", engine="cuda"), tmp_path, cores=16, gpus=gpus)
    batching = config_files.read(tmp_path / "nli_forward").dynamic_batching
    assert list(batching.preferred_batch_size) == expected


def test_the_cpu_engine_ignores_the_gpus(monkeypatch, repository, tmp_path):
    counts, reported = place(monkeypatch, repository, tmp_path, cores=192, gpus=8)
    assert counts == [1, 1, 1, 1] and reported["nli"] == 1


@pytest.mark.parametrize(("engine", "pools"), [("cuda", ["0:0", "1:0", "2:0"]), ("tensorrt", [])])
def test_every_gpu_has_the_same_memory_pool(monkeypatch, tmp_path, engine, pools):
    monkeypatch.setattr(hardware, "gpu_count", lambda: 3)
    monkeypatch.setattr(command.backends, "assemble", lambda *_: tmp_path)
    monkeypatch.setattr(command, "TritonProcess", lambda flags, *_: flags)
    janitor = SimpleNamespace(shared_memory_prefix=Path("prefix"))
    flags = command.start(executable.find(), tmp_path, engine, Network(), janitor)
    assert [flag.partition("=")[2] for flag in flags if "cuda-memory-pool" in flag] == pools
