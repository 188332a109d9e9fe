"""The examples for datatrove, Ray Data and datasets, run for real: with a server, or in process."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from shards import EXAMPLES, column, corpus, load, save

# datatrove needs numpy 2, which the server can't have. docs/scale-out.md shows how to make this.
DATATROVE = Path(sys.prefix, "datatrove")
ROWS = [*corpus(59), {"id": "last", "lang": "es", "text": "el sol"}]

ON_A_LOCAL_RAY_CLUSTER = """
import runpy, sys, ray
ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
ray.shutdown()
"""

ODD_DOCUMENTS = """
import pickle, sys, numpy, pytest
from datatrove.data import Document
from wayra import InputError, WayraClient
from wayra.datatrove import PerplexityScorer

assert numpy.__version__ >= "2"
step = pickle.loads(pickle.dumps(PerplexityScorer(WayraClient(sys.argv[1]), max_tokens=1)))
none, empty, good = step([Document(text, "id") for text in (None, "", "el sol de la casa")])
assert set(none.metadata.values()) == {None} and step.stats["unscored"].total == 1
assert (empty.metadata["perplexity"], empty.metadata["n_tokens"]) == (None, 0)
assert (good.metadata["n_tokens"], good.metadata["truncated"]) == (1, True)
with pytest.raises(InputError, match="prefix"):
    list(step([good]))
(again,) = PerplexityScorer(prefix="all_")([good])
assert again.metadata["all_n_tokens"] > again.metadata["n_tokens"] == 1
"""

CHAT_DOCUMENTS = """
import sys, pytest
from datatrove.data import Document
from wayra import WayraClient
from wayra.datatrove import PerplexityScorer

client = WayraClient.in_process(repository=sys.argv[1])
turns = [{"role": "user", "content": "el sol"}, {"role": "assistant", "content": "la casa"}]
texts = ["el sol", turns, str(turns)[:-9], "el río"]
documents = [Document(text, "id", metadata={"system": "de"}) for text in texts]
found = [each.metadata["perplexity"] for each in PerplexityScorer(client)(documents)]
(chat,) = client.score([[{"role": "system", "content": "de"}, *turns]], chat=True)
first, last = client.perplexity(texts[::3])
assert found.pop(2) is None
assert found == pytest.approx([first, chat.perplexity, last], rel=1e-4)
"""

CLASSIFIED_DOCUMENTS = """
import pickle, sys, numpy, pytest
from datatrove.data import Document
from wayra import WayraClient
from wayra.datatrove import ClassifierScorer, PerplexityScorer

assert numpy.__version__ >= "2"
client = WayraClient.in_process(repository=sys.argv[1])
documents = [Document("el sol", "a", metadata={"passage": "la casa"}), Document("el río", "b")]
step = pickle.loads(pickle.dumps(ClassifierScorer(client, scores=True)))  # as a worker gets it
documents = step(documents)
documents = PerplexityScorer(client, model="gpt-2_sliced", prefix="lm_")(documents)
a, b = ClassifierScorer(client, prefix="r_", pair_field="passage", model="rank")(documents)
mood, rank = client.classify("el río"), client.classify("el sol", "la casa", model="rank")
assert (b.metadata["label"], b.metadata["truncated"]) == (mood.label, False)
assert b.metadata["scores"] == pytest.approx(mood.scores, abs=1e-4)
assert (a.metadata["r_score"], b.metadata["r_score"]) == (pytest.approx(rank.score, abs=1e-4), None)
expected = client.perplexity("el sol", model="gpt-2_sliced")
assert a.metadata["lm_perplexity"] == pytest.approx(expected, rel=1e-4)
"""


@pytest.fixture
def python(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAYRA_URL", server.url)
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(*args, **environment):
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture
def current_datatrove(monkeypatch):
    if not DATATROVE.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{DATATROVE} is not installed")
    monkeypatch.setenv("PYTHONPATH", str(DATATROVE))


def assert_scored(rows, client, expected=ROWS):
    rows = sorted(rows, key=lambda row: row["id"])
    assert column(rows, "id") == column(expected, "id")
    scores = client.perplexity(column(expected, "text"))
    assert column(rows, "perplexity") == pytest.approx(scores, rel=1e-4)


def test_datatrove(python, current_datatrove, client):
    save("raw/a.jsonl", ROWS[:30])
    save("raw/b.jsonl", ROWS[30:])
    scores = client.perplexity(column(ROWS, "text"))
    ranked = np.sort(scores)[20:40]
    gap = np.diff(ranked).argmax()
    highest = ranked[gap : gap + 2].mean()
    python(EXAMPLES / "datatrove_pipeline.py", "raw", "kept", highest)
    kept = [row | row["metadata"] for path in Path("kept").iterdir() for row in load(path)]
    assert_scored(kept, client, [row for row, s in zip(ROWS, scores, strict=True) if s <= highest])


def test_datatrove_passes_on_what_it_cannot_score(python, current_datatrove, server):
    python("-c", ODD_DOCUMENTS, server.url)


@pytest.mark.slow
def test_datatrove_scores_each_chat_as_one(python, current_datatrove, repository, tmp_path):
    folder = shutil.copytree(repository, tmp_path / "instruct")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["models"]["perplexity"]["chat_template"] = "{{ messages|join(' ', 'content') }}"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    python("-c", CHAT_DOCUMENTS, folder)


@pytest.mark.slow
def test_datatrove_classifies_and_chooses_models_in_process(
    python, current_datatrove, several_built
):
    python("-c", CLASSIFIED_DOCUMENTS, several_built)


@pytest.mark.slow
def test_ray_data(python, client):
    save("raw/a.parquet", ROWS[:30])
    save("raw/b.parquet", ROWS[30:])
    # Without this file Ray asks the clouds' metadata services where it is, usage stats or not.
    Path.home().joinpath("ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with TemporaryDirectory() as short:  # Ray's socket paths must be short
        python(
            *("-c", ON_A_LOCAL_RAY_CLUSTER, EXAMPLES / "ray_data.py", "raw", "scored"),
            RAY_TMPDIR=short,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this means loopback only
        )
    assert_scored([row for path in Path("scored").iterdir() for row in load(path)], client)


@pytest.mark.slow
def test_datasets_map_in_four_processes(python, client, tmp_path):
    source = save("raw.jsonl", ROWS)
    offline = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    python(EXAMPLES / "datasets_map.py", source, "scored.parquet", **offline)
    assert_scored(load("scored.parquet"), client)
