"""The commands that a closing hint prints keep the rows that it says, when a shell runs them."""

import re
import subprocess

import pytest

import students
import tiny
from shards import column, load, save
from wayra import WayraClient
from wayra.cli.hints import Hints

TEXTS = [f"{tiny.CORPUS[n % 3][n:]} {n}" for n in range(20)]


def shell_words(line):
    """Split a command as a real shell does."""
    printed = subprocess.run(["sh", "-c", rf"printf '%s\0' {line}"], capture_output=True, text=True)
    return printed.stdout.split("\0")[:-1]


@pytest.fixture
def follow(command, tmp_path):
    """A function that runs each hint in a command's log, and returns the texts that each keeps."""

    def run(log):
        kept = {}
        for words, arguments in re.findall(r"to keep (.*): wayra (filter .*)", log):
            command(*shell_words(arguments), "--overwrite")
            (shard,) = (tmp_path / "kept").glob("[!.]*")
            kept[words] = set(column(load(shard), "text"))
        return kept

    save(tmp_path / "raw.jsonl", [{"text": text} for text in TEXTS])
    return run


def highest(scores):
    """Return the 30% of the texts that have the highest scores."""
    return {text for _, text in sorted(zip(scores, TEXTS, strict=True))[-6:]}


@pytest.mark.parametrize(
    ("output", "options"),
    [("my out.jsonl", []), ("out.csv", ["--scores"]), ("out.parquet", ["--prefix=is-"])],
)
def test_after_a_student_of_true_and_false(command, follow, tmp_path, output, options):
    folder = students.student("truth", tmp_path / "student")
    students.center(folder, TEXTS)
    log = command("classify", "raw.jsonl", "--model", folder, "-o", output, *options).err
    odds = [students.value(folder, text) for text in TEXTS]
    labelled_true = {text for text, value in zip(TEXTS, odds, strict=True) if value > 0}
    assert len(labelled_true) == 10
    assert follow(log) == {
        "the rows labelled true": labelled_true,
        "the 30% likeliest to be true": highest(odds),
    }


def test_after_a_student_of_numbers(command, follow, student_folders):
    folder = student_folders["number"]
    log = command("classify", "raw.jsonl", "--model", folder, "-o", "scored/").err
    expected = highest([students.value(folder, text) for text in TEXTS])
    assert follow(log) == {"the 30% with the highest scores": expected}


def test_after_a_like_student(command, follow, word_student_folders):
    folder = word_student_folders["like"]
    log = command("classify", "raw.jsonl", "--model", folder, "-o", "scored/").err
    (batch,) = WayraClient.in_process(classify=folder).iter_batches("classify", TEXTS)
    assert follow(log) == {"the 30% most like the target": highest(batch.outputs["logits"][:, 0])}


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("model", ["mood", "tags"])
def test_after_a_classifier(command, follow, several, several_unexported, model, output):
    flags = ("--repository", several_unexported, "--model", model, "--in-process", "--scores")
    log = command("classify", "raw.jsonl", *flags, "-o", output).err
    label = several.model_info("classify", model).labels[-1]
    results = several.classify(TEXTS, model=model)
    assert follow(log) == {
        f"the rows labelled {label}": {
            text for text, result in zip(TEXTS, results, strict=True) if result.label == label
        },
        f"the 30% likeliest to be {label}": highest([each.scores[label] for each in results]),
    }


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("label", ["order", 'it\'s "so" $HOME `good`/~. Yes!'])
def test_after_zero_shot_with_any_label(command, follow, client, repository, label, output):
    quoted = '"' + label.replace('"', '""') + '"'
    flags = ("--repository", repository, "--in-process", f"--labels={quoted},other")
    kept = follow(command("zero-shot", "raw.jsonl", *flags, "-o", output).err)
    scores = [each[label] for each in client.zero_shot(TEXTS, [label, "other"])]
    assert kept == {
        f"the rows labelled {label}": {
            text for text, score in zip(TEXTS, scores, strict=True) if score >= 0.5
        },
        f"the 30% likeliest to be {label}": highest(scores),
    }


def test_rows_on_standard_output_get_no_hint(command, follow, student_folders):
    assert not follow(command("classify", "raw.jsonl", "--model", student_folders["truth"]).err)


def test_a_label_cannot_control_the_terminal():
    (hint,) = Hints("out/", "", False).for_label("a\x1b[2Jb", has_scores=False, is_one_of_two=False)
    assert "\x1b" not in hint
