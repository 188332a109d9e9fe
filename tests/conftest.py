import functools
import os
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined, so before any import

import tiny
from servers import Server, wayra
from wayra import WayraClient
from wayra_core.building.recipe import Recipe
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


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """A folder that parallel workers share, so that each model is exported once."""
    if given := os.environ.get("WAYRA_TEST_MODELS"):
        return Path(given)
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def _own_environment(common):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAYRA_CACHE", str(common / "cache"))
        patch.delenv("WAYRA_URL", raising=False)
        patch.delenv("WAYRA_TOKEN", raising=False)
        yield


@pytest.fixture(scope="session")
def checkpoints(common):
    """The folder of the tiny checkpoint of an architecture."""

    def find(kind):
        make = tiny.VARIANTS.get(kind) or functools.partial(tiny.checkpoint, kind)
        with FileLock(common / f"{kind}.lock"):
            return common / kind if (common / kind).exists() else make(common / kind)

    return find


@pytest.fixture(scope="session")
def built(checkpoints, tmp_path_factory, _own_environment):
    """A built folder for tiny checkpoints, such as `built("gpt2", "bert", engine="cuda")`."""

    @functools.cache
    def make(*kinds, engine="cpu", **options):
        models = {
            "perplexity" if kind in tiny.LANGUAGE_MODELS else "nli": str(checkpoints(kind))
            for kind in kinds
        }
        out = tmp_path_factory.mktemp("built")
        omitted = frozenset({"perplexity", "nli"} - set(models))
        build(Recipe(models, omitted, engine, **options), out, compile_plans=False)
        return out

    return make


@pytest.fixture(scope="session")
def repository(built):
    return built("llama", "bert")


@pytest.fixture(scope="session")
def server(repository):
    with Server("--repository", repository) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    with WayraClient(server.url) as connected:
        yield connected


@pytest.fixture(scope="session")
def several_built(checkpoints, tmp_path_factory, _own_environment):
    """A folder of named models. Only `nli` has an unnamed one."""
    out, at = tmp_path_factory.mktemp("several"), checkpoints
    ran = wayra(
        *("build", "--engine=cpu", "--out", out),
        *(f"--perplexity=en={at('llama')}", f"--perplexity=gpt-2_sliced={at('gpt2')}"),
        *(f"--nli={at('deberta-v2')}", f"--nli=es={at('roberta')}", f"--nli={at('bert')}"),
        *(f"--classify=mood={at('distilbert')}", f"--classify=rank={at('reranker')}"),
        *(f"--classify=tags={at('tagger')}", f"--classify=fragile={at('overflowing')}"),
        *("--window=rank=32", "--classify-labels=bad,so-so,good"),
    )
    assert ran.returncode == 0, ran.stderr
    return out


@pytest.fixture(scope="module")
def several_server(several_built):
    with Server("--repository", several_built, env={"WAYRA_DIRECT": "1"}) as running:
        yield running


@pytest.fixture(scope="module")
def several(several_server):
    with WayraClient(several_server.url) as connected:
        yield connected


@pytest.fixture(scope="session")
def language_model(checkpoints):
    """What the server's `perplexity` must equal."""
    return tiny.Reference(checkpoints("llama"))


@pytest.fixture(scope="session")
def classifier(checkpoints):
    return tiny.Reference(checkpoints("bert"))


@pytest.fixture(scope="session")
def reference_data():
    if not (folder := os.environ.get("WAYRA_REFERENCE_DATA")):
        pytest.skip("$WAYRA_REFERENCE_DATA names no folder of reference scores")
    return Path(folder)


@pytest.fixture(scope="session")
def real(_own_environment):
    """A client of the default NLI model, and of a language model that is quick to export."""
    with (
        Server("--perplexity", "distilbert/distilgpt2") as running,
        WayraClient(running.url) as connected,
    ):
        yield connected
