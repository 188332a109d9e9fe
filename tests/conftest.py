"""The fixtures that tests of every package share: tiny models, clients, servers and the command.

`client` and `several` run their models in the test's process. Each has a real server of
the same models beside it, for what only Triton can show. Exporting a model takes seconds, so all
workers share one cache of builds. A test that takes several seconds is marked `slow`.
"""

import functools
import gc
import json
import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# These are read when their libraries load. Idle threads that spin would slow the other workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined, so before any import

import students
import tiny
import word_students
from servers import Server, prebuild
from wayra import WayraClient, cli
from wayra_core.building.recipe import Recipe
from wayra_core.engines import cpu
from wayra_server.triton.repository import build

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # each core has a worker of its own


def pytest_collection_modifyitems(items):
    """Run the files that have slow tests first, so that short files even out the workers' ends."""
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


@pytest.fixture(autouse=True, scope="module")
def _freeze_the_heap():
    """Keep the garbage collector from walking the imported libraries, which slows every export."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """A folder that parallel workers share, so that each model is exported once."""
    if folder := os.environ.get("WAYRA_TEST_MODELS"):
        return Path(folder)
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _own_environment(common):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAYRA_CACHE", str(common / "cache"))
        patch.delenv("WAYRA_URL", raising=False)
        patch.delenv("WAYRA_TOKEN", raising=False)
        yield


@pytest.fixture(scope="session")
def checkpoints(common):
    """A function that gives the folder of an architecture's tiny checkpoint."""

    def find(kind):
        make = tiny.VARIANTS.get(kind) or functools.partial(tiny.checkpoint, kind)
        with FileLock(common / f"{kind}.lock"):
            return common / kind if (common / kind).exists() else make(common / kind)

    return find


@pytest.fixture(scope="session")
def student_folders(common):
    """The folder of a student with random weights, for each kind in `students.KINDS`."""
    folders = {kind: common / "students" / kind for kind in students.KINDS}
    with FileLock(common / "students.lock"):
        for kind, folder in folders.items():
            if not folder.exists():
                students.student(kind, folder)
    return folders


@pytest.fixture(scope="session")
def word_student_folders(tmp_path_factory):
    """The folder of a student of format 2, for each kind in `word_students.KINDS`."""
    parent = tmp_path_factory.mktemp("word_students")
    return {kind: word_students.student(kind, parent / kind) for kind in word_students.KINDS}


@pytest.fixture(scope="session")
def built(checkpoints, tmp_path_factory):
    """A function that builds tiny checkpoints, such as `built("gpt2", "bert", engine="cuda")`."""

    @functools.cache
    def make(*kinds, engine="cpu", **options):
        models = {
            "perplexity" if kind in tiny.LANGUAGE_MODELS else "nli": str(checkpoints(kind))
            for kind in kinds
        }
        out = tmp_path_factory.mktemp("built")
        omitted = frozenset({"perplexity", "nli", "grounding"} - set(models))
        build(Recipe(models, omitted, engine, **options), out, compile_plans=False)
        return out

    return make


@pytest.fixture(scope="session")
def without_onnx(common):
    """A context in which the `cpu` engine builds for its PyTorch runtime, and so exports nothing.

    Those builds get a cache of their own, since their keys are the same as the exported ones'.
    """

    @contextmanager
    def context():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("WAYRA_CACHE", str(common / "cache-without-onnx"))
            patch.setattr(cpu, "find_spec", lambda name: None)
            yield

    return context


@pytest.fixture(scope="session")
def repository(built):
    """A built folder of a tiny Llama for perplexity, and a tiny BERT for NLI."""
    return built("llama", "bert")


@pytest.fixture(scope="session")
def client(repository):
    with WayraClient.in_process(repository=repository) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def server(repository):
    with Server("--repository", repository) as running:
        yield running


@pytest.fixture(scope="session")
def remote(server):
    with WayraClient(server.url) as connected:
        yield connected


@pytest.fixture(params=["client", "remote"])
def either(request):
    """Runs a test twice: in process, and through the server."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def build_several(checkpoints, tmp_path_factory):
    """A function that builds a new folder of named models. Only `nli` has an unnamed one."""

    def make():
        out = tmp_path_factory.mktemp("several")
        models = [
            ("--perplexity=en", "llama"),
            ("--perplexity=gpt-2_sliced", "gpt2"),
            ("--nli", "deberta-v2"),
            ("--nli=es", "roberta"),
            ("--nli", "bert"),
            ("--classify=mood", "distilbert"),
            ("--classify=rank", "reranker"),
            ("--classify=tags", "tagger"),
            ("--classify=fragile", "overflowing"),
        ]
        flags = [f"{flag}={checkpoints(kind)}" for flag, kind in models]
        flags += ["--window=rank=32", "--classify-labels=bad,so-so,good", "--grounding=none"]
        assert cli.main(["build", "--engine=cpu", f"--out={out}", *flags]) == 0
        return out

    return make


@pytest.fixture(scope="session")
def several_built(build_several):
    return build_several()


@pytest.fixture(scope="session")
def several_unexported(build_several, without_onnx):
    """The models of `several_built`, for the PyTorch runtime."""
    with without_onnx():
        return build_several()


@pytest.fixture(scope="session")
def several(several_unexported):
    with WayraClient.in_process(repository=several_unexported) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def several_server(several_built):
    """It has dozens of processes, so it is stopped after each file."""
    with Server("--repository", several_built, env={"WAYRA_DIRECT": "1"}) as running:
        yield running


@pytest.fixture(scope="module")
def several_remote(several_server):
    with WayraClient(several_server.url) as connected:
        yield connected


@pytest.fixture(scope="module")
def school(student_folders, checkpoints):
    """A server of a student beside its teacher, and of the two kinds of a field's student."""
    flags = prebuild(
        f"--perplexity={student_folders['perplexity']}",
        f"--perplexity=teacher={checkpoints('llama')}",
        f"--classify={student_folders['number']}",
        f"--classify=good={student_folders['truth']}",
        "--nli=none",
        "--grounding=none",
    )
    with Server(*flags) as running:
        yield running


@pytest.fixture(scope="module")
def pupil(school):
    with WayraClient(school.url) as connected:
        yield connected


@pytest.fixture(scope="session")
def language_model(checkpoints):
    """What `client` and `remote` must equal for perplexity."""
    return tiny.Reference(checkpoints("llama"))


@pytest.fixture(scope="session")
def classifier(checkpoints):
    """What `client` and `remote` must equal for NLI."""
    return tiny.Reference(checkpoints("bert"))


@pytest.fixture(scope="session")
def reference_data():
    if not (folder := os.environ.get("WAYRA_REFERENCE_DATA")):
        pytest.skip("$WAYRA_REFERENCE_DATA names no folder of reference scores")
    return Path(folder)


@dataclass
class Result:
    """A command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str

    @property
    def rows(self):
        """The JSON Lines that the command printed, parsed."""
        return [json.loads(line) for line in self.out.split("\n") if line]


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """A function that runs `wayra` in this process, in an empty folder, and returns its `Result`.

    The function takes the command's arguments, and asserts that it exits with `status`.
    """
    monkeypatch.chdir(tmp_path)
    for name in ("NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)

    def run(*args, status=0):
        capfd.readouterr()
        result = Result(cli.main(list(map(str, args))), *capfd.readouterr())
        assert result.status == status, result.err
        return result

    return run
