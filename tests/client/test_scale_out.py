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

import pages
from shards import EXAMPLES, column, corpus, load, nearly, save
from wayra import WayraClient
from word_students import KNOWN, UNSEEN

# datatrove needs numpy 2, which the server can't have. `scripts/setup dev` makes this.
DATATROVE = Path(sys.prefix, "datatrove")
ROWS = [*corpus(59), {"id": "last", "lang": "es", "text": "el sol"}]

ON_A_LOCAL_RAY_CLUSTER = """
import runpy, sys, ray
ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
_, example, student = sys.argv
for arguments in (["raw", "served"], ["raw", "in_process", student]):
    sys.argv = [example, *arguments]
    runpy.run_path(example, run_name="__main__")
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

CURATED_DOCUMENTS = """
import pickle, sys, pytest
from datatrove.data import Document
from wayra import InputError
from wayra.datatrove import Cleaner, CutoffsFilter, SignalsScorer

_, page, article, menu = sys.argv
steps = Cleaner(), SignalsScorer(), CutoffsFilter("cutoffs.json")
clean, signals, keep = pickle.loads(pickle.dumps(steps))
documents = list(signals(clean([Document(text, "id") for text in (page, menu, None)])))
good, emptied, none = documents
assert (good.text, good.metadata["language"]) == (article, "es")
assert (emptied.text, emptied.metadata["removed"], emptied.metadata["junk"]) == ("", 1, 1)
assert set(none.metadata.values()) == {None} and clean.stats["unscored"].total == 1
assert list(keep(documents)) == [good] and good.metadata["bucket"] in ("head", "middle", "tail")
assert all(step.stats.time_stats.total > 0 for step in (clean, signals, keep))
with pytest.raises(InputError, match="prefix"):
    list(signals([good]))
with pytest.raises(InputError, match="junk"):
    list(keep([Document(article, "id")]))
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

UNSCORED_DOCUMENTS = """
import sys, time
from datatrove.data import Document
from wayra import WayraClient
from wayra.datatrove import ClassifierScorer, PerplexityScorer

perplexity, classifier, *texts = sys.argv[1:]
client = WayraClient.in_process(perplexity=perplexity, classify=classifier)
steps = PerplexityScorer(client), ClassifierScorer(client, prefix="c_", scores=True)
known, unseen = steps[1](steps[0]([Document(text, text) for text in texts]))
assert known.metadata["perplexity"] > 1 and known.metadata["c_label"]
for key in ("perplexity", "log_likelihood", "bits_per_byte", "c_label", "c_score"):
    assert unseen.metadata[key] is None, key
assert unseen.metadata["c_scores"] == {"false": None, "true": None}
assert [step.stats["unscored"].total for step in steps] == [1, 1]

def slow_reader():
    for _ in range(2):
        time.sleep(0.5)
        yield Document(texts[0], "id")

step = PerplexityScorer(client)
list(step(slow_reader()))
assert step.stats.time_stats.n == 2 and 0 < step.stats.time_stats.total < 1  # not the reader's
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


@pytest.fixture
def student(student_folders):
    with WayraClient.in_process(perplexity=student_folders["perplexity"]) as client:
        yield client


def load_folder(folder):
    """Return the rows of a folder's shards. Those of datatrove get their metadata as fields."""
    rows = [row for path in sorted(Path(folder).glob("[!.]*")) for row in load(path)]
    return [row | row.get("metadata", {}) for row in rows]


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
    kept = load_folder("kept")
    assert_scored(kept, client, [row for row, s in zip(ROWS, scores, strict=True) if s <= highest])


@pytest.mark.slow
def test_datatrove_makes_a_corpus_of_the_rows_that_the_commands_keep(
    python, current_datatrove, command, student_folders, monkeypatch
):
    monkeypatch.delenv("WAYRA_URL")
    student = student_folders["perplexity"]
    passages = [f"{pages.PARAGRAPHS[0]}\n{passage}" for passage in pages.PASSAGES.values()]
    articles = [pages.page(text) for text in (*passages, pages.ARTICLE)]
    pages.save_wet("crawl/a.warc.wet.gz", [*articles, pages.HEADER, "Menu", b"\xff", ""])
    pages.save_wet("crawl/b/b.warc.wet.gz", [pages.FOOTER])  # nothing of this file is kept
    pages.save_wet("crawl/c.warc.wet.gz", articles)
    command("score", "crawl", "--clean", "--signals", f"--model={student}", "-oscored/", status=3)
    rule = ["--where=junk < 0.5 and length(text) >= 200 and language_score >= 0.5", "--buckets"]
    scores = np.unique(column(load("scored/c.warc.jsonl.gz"), "unrepeated_perplexity"))
    highest = scores[-4:-2].mean()  # between two scores, so that rounding decides no row
    rule += ["--field=unrepeated_perplexity", "--by=language", f"--max={highest}"]
    command("filter", "scored", *rule, "--save-cutoffs=cutoffs.json")
    expected = command("filter", "scored", "--cutoffs=cutoffs.json").rows

    python(EXAMPLES / "datatrove_crawl.py", "crawl", student, "cutoffs.json", "corpus", 1)

    kept = load_folder("corpus/kept")
    assert len(kept) == len(expected) > 10
    for ours, theirs in zip(kept, expected, strict=True):
        del theirs["bucket"]  # the scores at a bucket's edge may differ in their last digit
        assert {name: ours[name] for name in theirs} == nearly(theirs)
    assert 'not (length("text") >= 200)' in column(load_folder("corpus/dropped"), "filter_reason")
    final = column(load_folder("corpus/final"), "text")
    assert len(set(final)) == len(final) > len(kept) / 4


def test_datatrove_cleans_and_filters_odd_documents(python, current_datatrove, command):
    save("rows.jsonl", [{"metadata": {"junk": junk}} for junk in (0.1, 0.2, 0.9)])
    rule = "--field=metadata.junk", "--max=0.5", "--buckets"
    command("filter", "rows.jsonl", *rule, "--save-cutoffs=cutoffs.json")
    python("-c", CURATED_DOCUMENTS, pages.page(), pages.ARTICLE, pages.HEADER)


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
def test_datatrove_passes_on_a_document_with_no_score(
    python, current_datatrove, word_student_folders
):
    folders = word_student_folders["perplexity"], word_student_folders["truth"]
    python("-c", UNSCORED_DOCUMENTS, *folders, KNOWN[0], UNSEEN)


@pytest.mark.slow
def test_ray_data(python, client, student_folders, student):
    save("raw/a.parquet", ROWS[:30])
    save("raw/b.parquet", ROWS[30:])
    # Without this file Ray asks the clouds' metadata services where it is, usage stats or not.
    Path.home().joinpath("ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with TemporaryDirectory() as short:  # Ray's socket paths must be short
        python(
            *(
                "-c",
                ON_A_LOCAL_RAY_CLUSTER,
                EXAMPLES / "ray_data.py",
                student_folders["perplexity"],
            ),
            RAY_TMPDIR=short,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system, this means loopback only
        )
    assert_scored(load_folder("served"), client)
    assert_scored(load_folder("in_process"), student)


@pytest.mark.slow
def test_datasets_map_in_four_processes(python, client, student_folders, student, tmp_path):
    source = save("raw.jsonl", ROWS)
    offline = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    example = EXAMPLES / "datasets_map.py"
    python(example, source, "served.parquet", **offline)
    assert_scored(load("served.parquet"), client)
    python(example, source, "in_process.parquet", student_folders["perplexity"], **offline)
    assert_scored(load("in_process.parquet"), student)
