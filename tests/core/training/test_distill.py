"""`wayra distill`, with a tiny teacher in process, and on the real server."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

import tiny
from servers import WAYRA, wait_until
from shards import column, load, save
from wayra import InputError, WayraClient, WayraError
from wayra.corpus.read import sources
from wayra.corpus.read.fields import Field
from wayra.corpus.read.readers import ReadOptions
from wayra_core.training import figures, folder, labelling, sampling
from wayra_core.training.sampling import Example

WORDS = ["río", "não", "the", "banks", "margem", "dog"]
TEXT = Field("text", "--text-field")


def rows(count, seed=0):
    """Each text has a few words of its own, which decide its perplexity."""
    pick = random.Random(seed)
    for number in range(count):
        share = pick.random()
        own = pick.sample(WORDS, 3)
        words = [pick.choice(own) if pick.random() < share else "sol" for _ in range(24)]
        lang = ("es", "$p_t\x1b")[number % 2]
        yield {"text": " ".join(words), "lang": lang, "sunny": 1 - share, "dark": share > 0.5}


@pytest.fixture
def distill(command, repository):
    """A function that runs `wayra distill` in this process, and the teacher with it."""

    def run(*args, status=0, teacher=True):
        teacher_flags = ("--in-process", "--repository", repository) if teacher else ()
        return command("distill", *args, *teacher_flags, status=status)

    return run


def config(student):
    return json.loads((student / "config.json").read_text())


@pytest.mark.slow
def test_from_a_corpus_to_scores(command, pupil, tmp_path, without_onnx, caplog):
    save(tmp_path / "raw/a.jsonl", [*rows(1000), {"text": None}])
    save(tmp_path / "raw/b.parquet", list(rows(1000, 1)))
    ran = command("distill", "raw", "-ostudent", "--by=lang", "--url", pupil.url, "--model=teacher")
    stored, teacher = config(tmp_path / "student"), pupil.info().models["perplexity-teacher"]
    assert (stored["format"], stored["teacher"]["fingerprint"]) == (2, teacher.fingerprint)
    assert "WARNING: it learnt from only 0.2 MB" in ran.err and "no text: 1\n" in ran.err
    assert "same side of 60th" in ran.out and "$p_t\\x1b" in ran.out
    files = sorted(each.name for each in (tmp_path / "student").iterdir())
    assert files == ["config.json", "held_out.png", "model.safetensors"]

    save(tmp_path / "new.jsonl", list(rows(300, 2)))
    with without_onnx():
        command("score", "new.jsonl", "--model=student", "--signals", "-onew.csv")
    assert "weak student" in caplog.text
    found = load(tmp_path / "new.csv")
    truth = pupil.score(column(found, "text"), unrepeated=True, model="teacher")
    agreement = {
        name: figures.spearman(
            np.array(column(found, name), float), [getattr(s, name) for s in truth]
        )
        for name in ("perplexity", "unrepeated_perplexity", "n_tokens")
    }
    assert agreement["perplexity"] == pytest.approx(stored["held_out"]["all"]["spearman"], abs=0.1)
    assert min(agreement.values()) > 0.6 and agreement["n_tokens"] > 0.95


def test_labels_add_up_to_the_teachers_scores(either, tmp_path):
    texts = [*tiny.CORPUS, "🌬️" * 3, "a", tiny.CORPUS[0] * 4]
    labels = labelling.label(either, None, [text.encode() for text in texts], tmp_path, True)
    loss, tokens, new_loss, new = np.transpose([own.sum(axis=0, dtype=float) for own in labels])
    scores = either.score(texts, unrepeated=True)
    assert tokens.tolist() == [each.n_tokens for each in scores]
    np.testing.assert_allclose(-loss, [each.log_likelihood for each in scores], rtol=2e-3)
    expected = np.log([each.unrepeated_perplexity for each in scores])
    np.testing.assert_allclose(np.delete(new_loss / new, 6), np.delete(expected, 6), rtol=0.02)


@pytest.mark.slow
def test_labels_outlive_an_interruption_and_the_seed_decides(distill, server, tmp_path):
    save(tmp_path / "raw.jsonl", list(rows(600)))
    arguments = [*WAYRA, "distill", "raw.jsonl", "-oa", "--url", server.url]
    with subprocess.Popen(arguments, cwd=tmp_path) as process:
        wait_until(lambda: len(list(tmp_path.glob("a/.wayra/distill/*.npy"))) > 5, 100)
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "a/config.json").exists()
    assert "came from an earlier run" in distill("raw.jsonl", "-oa").err
    assert "already holds a student" in distill("raw.jsonl", "-oa", status=1).err
    first = config(tmp_path / "a")["held_out"]["all"]
    distill("raw.jsonl", "-oa", "--overwrite")
    assert config(tmp_path / "a")["held_out"]["all"] == pytest.approx(first, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("field", "name"), [("sunny", "raw.parquet"), ("dark", "raw.csv")])
def test_a_field(distill, without_onnx, tmp_path, field, name):
    save(tmp_path / name, [*rows(2500), {**next(rows(1, 5)), field: None}])
    distill(name, "-o", "student", "--field", field, teacher=False)
    held_out, fresh = config(tmp_path / "student")["held_out"]["all"], list(rows(200, 1))
    assert held_out.get("auc", held_out.get("spearman")) > 0.9
    with without_onnx(), WayraClient.in_process(classify=tmp_path / "student") as client:
        results = client.classify(column(fresh, "text"))
    if field == "dark":
        assert (
            np.mean([(a.label == "true") == b[field] for a, b in zip(results, fresh, strict=True)])
            > 0.8
        )
    else:
        assert (
            np.abs(np.subtract([each.score for each in results], column(fresh, field))).mean() < 0.1
        )


def test_like_keeps_the_rows_of_the_domain_whatever_their_length(distill, command, tmp_path):
    pick = random.Random(0)

    def text(topic, length):
        words = ["the", "river", "is", "near", "and", "we", "see", "a"]
        return " ".join(pick.choice(words + topic) for _ in range(length))

    medicine, sport = ["dose", "patient", "clinic"], ["goal", "match", "striker"]
    save(tmp_path / "target/a.jsonl", [{"text": text(medicine, 200)} for _ in range(100)])
    topics = [medicine if number % 10 == 0 else sport for number in range(600)]
    save(tmp_path / "raw.jsonl", [{"text": text(topic, 30)} for topic in topics])
    distill("raw.jsonl", "--like", "target", "-ostudent", teacher=False)

    # The target's texts were all long, and here only those of the other domain are.
    fresh = [text(medicine, 30) for _ in range(20)] + [text(sport, 200) for _ in range(20)]
    save(tmp_path / "new.jsonl", [{"text": each} for each in fresh])
    command("classify", "new.jsonl", "--model=student", "-oscored.jsonl")
    scored = load(tmp_path / "scored.jsonl")
    assert set(column(scored, "label")) == {None}
    assert np.median(column(scored, "score")[:20]) > max(column(scored, "score")[20:])


def test_one_text_still_gives_a_student(distill, tmp_path):
    save(tmp_path / "raw.jsonl", list(rows(1)))
    assert "measured on 0 texts" in distill("raw.jsonl", "-oa", "--by=lang").err
    assert config(tmp_path / "a")["held_out"]["all"]["spearman"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--field=lang"], '"lang" must hold numbers, or true and false'),
        (["--field=same"], '"same" is 3 in every sampled row'),
        (["--field=other"], 'no field "other"'),
        (["--field=same", "--model=x"], "has no teacher"),
        (["--like=raw", "--model=x"], "--like learns from the rows"),
        (["--like=raw"], "besides the target's, the inputs have only 0 texts"),
        (["--like=absent.jsonl"], "absent.jsonl"),
        (["--field=same", "--text-field=same"], "no text to learn from"),
        (["--field=sunny", "-omine"], "mine holds notes.txt"),
        (["--field=sunny", "-omine/notes.txt"], "is a file"),
        (["--field=comma"], "1,005, whose comma may be a decimal point or not"),
        (["--field=sunny", "-oraw/a"], "lies within the input"),
        (["--model={student}"], "a teacher must be a language model"),
    ],
)
def test_refusals(distill, student_folders, tmp_path, arguments, message):
    save(tmp_path / "raw/a.jsonl", [row | {"same": 3, "comma": "1,005"} for row in rows(20)])
    (tmp_path / "mine/.wayra").mkdir(parents=True)
    (tmp_path / "mine/notes.txt").touch()
    arguments = [each.format(student=student_folders["perplexity"]) for each in arguments]
    if not any(each.startswith("-o") for each in arguments):
        arguments.append("-oa")
    assert message in distill("raw", *arguments, status=1, teacher=False).err


@contextmanager
def files_limited_to(size):
    """Make a write fail once its file has this many bytes, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_labels_that_were_cut_off_are_neither_kept_nor_read(client, tmp_path):
    texts, kept = [text.encode() for text in tiny.CORPUS], tmp_path / "kept"
    whole = labelling.label(client, None, texts, tmp_path / "whole", True)
    with pytest.raises(WayraError, match="can't write"), files_limited_to(150):
        labelling.label(client, None, texts, kept, True)
    assert not list(kept.iterdir())
    for file, size in zip((tmp_path / "whole").iterdir(), (0, 5, 60, 150, -1), strict=False):
        (kept / file.name).write_bytes(file.read_bytes()[:size])
    again = labelling.label(client, None, texts, kept, True)
    np.testing.assert_allclose(np.concatenate(again), np.concatenate(whole), rtol=2e-3)


def test_weights_that_cant_be_written_leave_the_old_student(distill, tmp_path):
    save(tmp_path / "raw.jsonl", list(rows(4)))
    arguments = ("raw.jsonl", "-oa", "--field=sunny", "--overwrite")
    distill(*arguments, teacher=False)
    weights = (tmp_path / "a/model.safetensors").read_bytes()
    with files_limited_to(len(weights) - 1):
        assert "can't write" in distill(*arguments, "--seed=1", teacher=False, status=1).err
    assert (tmp_path / "a/model.safetensors").read_bytes() == weights
    distill(*arguments, "--seed=1", teacher=False)
    assert config(tmp_path / "a")["training"]["seed"] == 1


@pytest.mark.parametrize("when", ["before", "after a failed run", "during the run"])
@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "held_out.png"])
def test_a_file_of_another_kind_is_never_replaced(tmp_path, name, when):
    contents = '{"model_type": "bert", "_name_or_path": "wayra-student"}'
    if when == "after a failed run":
        (tmp_path / ".wayra/distill").mkdir(parents=True)
    if when != "during the run":
        (tmp_path / name).write_text(contents)
    with pytest.raises(InputError, match=f"holds {name}"), folder.claimed(tmp_path, True):
        assert when == "during the run"
        (tmp_path / name).write_text(contents)
    assert (tmp_path / name).read_text() == contents


def test_a_run_that_was_stopped_while_it_moved_its_files_is_carried_on(tmp_path):
    (tmp_path / ".wayra/distill").mkdir(parents=True)
    (tmp_path / ".wayra/distill/config.json").write_text('{"model_type": "wayra-student"}')
    (tmp_path / "model.safetensors").write_text("old")
    with folder.claimed(tmp_path, False) as work:
        (work / "model.safetensors").write_text("new")
    assert (tmp_path / "model.safetensors").read_text() == "new"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the report of GNU's OpenMP")
def test_waiting_threads_do_not_spin(tmp_path):
    save(tmp_path / "raw.jsonl", [{"text": "a", "same": 1}])
    environment = os.environ | {"OMP_DISPLAY_ENV": "verbose"}
    del environment["OMP_WAIT_POLICY"]
    command = [*WAYRA, "distill", "raw.jsonl", "-oa", "--field=same"]
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "GOMP_SPINCOUNT = '0'" in ran.stderr


def test_the_sample_is_even_and_within_its_budget(tmp_path):
    for name, count, words in (("a", 6000, 20), ("b", 2000, 20), ("books", 2, 40_000)):
        texts = (" ".join(f"{name[0]}{n:04}{w:05}" for w in range(words)) for n in range(count))
        save(tmp_path / f"{name}.jsonl", [{"text": text, "file": name} for text in texts])
    found = sources.find([str(tmp_path)], None)

    def draw(seed):
        by = Field("file", "--by")
        return sampling.draw(found, ReadOptions((TEXT,)), TEXT, by, None, 600_000, seed, True)

    sizes = Counter()
    for example in draw(0):
        sizes[example.group] += len(example.text) / 600_000
    assert sizes == pytest.approx({"a": 3 / 6, "b": 1 / 6, "books": 2 / 6}, abs=0.05)
    assert sizes.total() == pytest.approx(1, abs=0.01)
    assert draw(0) == draw(0) != draw(1)


def test_duplicates_stay_on_one_side():
    texts = [f"Text {n} " + "and more " * 50 for n in range(400)]
    alike = [form for text in texts for form in (text, f" {text.upper()}", f"{text}\nShare this")]
    sides = sampling.split([Example(text.encode()) for text in alike])
    training, held_out = ({each.text.split()[1] for each in side} for side in sides)
    assert len(held_out) == 60 and len(training) == 340


@pytest.mark.parametrize("count", [2, 40])
def test_a_long_texts_pieces_stay_on_one_side_unless_there_are_few(tmp_path, count):
    books = [" ".join(f"{n}-{word}" for word in range(4000)) for n in range(count)]
    chats = [[{"role": "assistant", "content": text}] for text in books]
    save(tmp_path / "a.jsonl", [{"text": each, "book": n} for n, each in enumerate(chats)])
    found, by = sources.find([str(tmp_path)], None), Field("book", "--by")
    drawn = sampling.draw(found, ReadOptions((TEXT,)), TEXT, by, None, 10**6, 0, True)
    training, held_out = ({each.group for each in side} for side in sampling.split(drawn))
    assert held_out and training.isdisjoint(held_out) == (count == 40)


def test_figures():
    true = np.arange(10.0)
    swapped = figures.HeldOut("x", true, true[[0, 1, 3, 2, 4, 5, 6, 7, 8, 9]], [*"aaaaabbbbb"])
    found = swapped.figures()
    assert found["all"] == {
        "texts": 10,
        "spearman": pytest.approx(1 - 12 / 990, abs=1e-4),
        "mean_error": 0.2,
        "same_side_of_30": 0.8,
        "same_side_of_60": 1,
    }
    assert (found["by"]["a"]["spearman"], found["by"]["b"]["spearman"]) == (0.9, 1)
    truths = figures.HeldOut("x", np.array([1, 0, 1, 0], bool), np.array([2, 1, 1, -1.0]), None)
    assert truths.figures()["all"] == {"texts": 4, "auc": 0.875, "accuracy": 0.75}
