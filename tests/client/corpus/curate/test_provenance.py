"""Saved cut-offs suit only rows whose fields were computed as the sample's were."""

import json
import shutil
from pathlib import Path

import pytest

from pages import page
from shards import load, save
from wayra import InputError, WayraClient
from wayra.corpus import Cutoffs
from wayra.corpus.read.locations import Location
from wayra.corpus.write.record import Record
from word_students import KNOWN

SAVE = "--save-cutoffs=c.json"
APPLY = "--cutoffs=c.json"


@pytest.fixture
def models(repository, word_student_folders):
    """The options that choose each of two models of perplexity."""
    student = f"--model={word_student_folders['perplexity']}"
    return {"large": ("--in-process", f"--repository={repository}"), "small": (student,)}


@pytest.fixture
def score(wayra, models):
    save("raw/a.jsonl", [{"text": text} for text in KNOWN])
    return lambda source, model, output, *flags: wayra(
        "score", source, *models[model], "-o", f"{output}/", *flags
    )


@pytest.fixture
def two_models(score):
    """Make `both/` and `swapped/`, which have each other's models under the same names."""
    score("raw", "large", "large")
    score("raw", "small", "small")
    score("large", "small", "both", "--prefix=s_")
    score("small", "large", "swapped", "--prefix=s_")


def edit_json(path, edit):
    stored = json.loads(Path(path).read_text())
    edit(stored)
    Path(path).write_text(json.dumps(stored))


def forget_input_fields(folder):
    """Make a folder's record like one from before the records knew each field's origin."""
    edit_json(
        f"{folder}/.wayra/a.jsonl.record",
        lambda record: [record.pop(key) for key in ("input_fields", "input_cleaned")],
    )


def as_format_2(folder):
    """Make c.json list all the models that scored a folder, as formats 1 and 2 do."""
    models = json.loads(Path(f"{folder}/.wayra/a.jsonl.record").read_text())["models"]
    edit_json("c.json", lambda stored: stored.update(format=2, models=models, fields=None))


@pytest.mark.parametrize(
    "rule",
    [
        ["--max-percentile=50"],
        ["--field=ln(Perplexity) + 1", "--max-percentile=50"],
        ["--where=perplexity < 1e9"],
        ["--field=length(text)", "--by=n_tokens", "--lowest=1"],
    ],
)
def test_the_model_that_wrote_each_field_must_match(wayra, two_models, rule):
    wayra("filter", "both", "--where=true", "-o", "passed_on/")
    expected = wayra("filter", "passed_on", *rule).rows
    wayra("filter", "passed_on", *rule, SAVE)
    assert wayra("filter", "both", APPLY).rows == expected
    accepted = wayra("filter", "large", APPLY)
    assert len(accepted.rows) == len(expected) and "can't tell" not in accepted.err
    for other in ("small", "swapped"):
        assert "was chosen on scores of" in wayra("filter", other, APPLY, status=1).err


def test_a_model_whose_fields_are_not_read_does_not_matter(wayra, score):
    score("raw", "large", "large", "--signals")
    score("raw", "small", "small", "--signals")
    wayra("filter", "large", "--field=junk", "--max=1", SAVE)
    assert len(wayra("filter", "small", APPLY).rows) == len(KNOWN)


def test_a_name_that_looks_like_sql_is_followed_as_a_name(wayra, score):
    score("raw", "large", "large", "--prefix=lm-")
    score("raw", "small", "small", "--prefix=lm-")
    wayra("filter", "large", "--field=lm-perplexity", "--max=1e9", SAVE)
    assert '"lm-perplexity"' in wayra("filter", "small", APPLY, status=1).err


def test_one_model_with_other_options_is_another_origin(wayra, score):
    score("raw", "large", "whole")
    score("whole", "large", "both", "--prefix=cut_", "--max-tokens=4")
    score("raw", "large", "cut", "--max-tokens=4")
    score("raw", "large", "after_context", "--context-field=text")
    wayra("filter", "both", "--max-percentile=50", SAVE)
    assert "--max-tokens 4" in wayra("filter", "cut", APPLY, status=1).err
    assert "--context-field" in wayra("filter", "after_context", APPLY, status=1).err


def test_check_compares_the_model_of_each_field(wayra, two_models, client, word_student_folders):
    with WayraClient.in_process(perplexity=word_student_folders["perplexity"]) as student:
        wayra("filter", "both", "--max-percentile=50", SAVE)
        Cutoffs.load("c.json").check(client)
        with pytest.raises(InputError, match=r'was chosen on scores of .* in "perplexity"'):
            Cutoffs.load("c.json").check(student)

        wayra("filter", "both", "--field=s_perplexity / perplexity", "--max=9", SAVE)
        ratio = Cutoffs.load("c.json")
        ratio.check(student, field="s_perplexity")
        ratio.check(client, field="perplexity")
        for arguments in ({}, {"field": "perplexity"}):
            with pytest.raises(InputError, match="was chosen on scores of"):
                ratio.check(student, **arguments)
        with pytest.raises(InputError, match='and not "ppl"'):
            ratio.check(student, field="ppl")


def test_earlier_records_are_followed_as_far_as_they_allow(wayra, two_models):
    wayra("filter", "both", "--where=true", "-o", "kept/")
    for folder in ("both", "kept", "small"):
        forget_input_fields(folder)
    # The last job's own fields are known, which leaves one model for the others.
    wayra("filter", "both", "--max-percentile=50", SAVE)
    wayra("filter", "small", APPLY, status=1)
    assert "can't tell" in wayra("filter", "kept", APPLY).err


def test_earlier_cutoffs_keep_their_rows_and_are_checked_by_field(wayra, two_models):
    expected = wayra("filter", "both", "--max-percentile=50").rows
    wayra("filter", "both", "--max-percentile=50", SAVE)
    as_format_2("both")
    applied = wayra("filter", "both", APPLY)
    assert applied.rows == expected and 'several models for "perplexity"' in applied.err
    as_format_2("large")
    assert wayra("filter", "both", APPLY).rows == expected
    wayra("filter", "swapped", APPLY, status=1)


def test_check_of_earlier_cutoffs_passes_over_the_rows_own_score(wayra, score, client):
    save("raw/a.jsonl", [{"text": text, "int_score": 3} for text in KNOWN])
    score("raw", "large", "large")
    wayra("filter", "large", "--where=int_score > 2", "--max=1e9", SAVE)
    as_format_2("large")
    Cutoffs.load("c.json").check(client)


def test_cleaned_and_whole_texts_are_kept_apart(wayra, score):
    save("raw/a.jsonl", [{"text": page()}])
    score("raw", "small", "whole")
    wayra("clean", "whole", "-o", "cleaned_too_late/")
    score("raw", "small", "in_one_step", "--clean")
    wayra("clean", "raw", "-o", "cleaned/")
    wayra("filter", "cleaned", "--where=true", "-o", "kept/")
    score("kept", "small", "in_steps")
    shutil.rmtree("cleaned/.wayra")  # as after a pipe
    score("cleaned", "small", "unrecorded")

    cleaned, whole = ("in_one_step", "in_steps", "unrecorded"), ("whole", "cleaned_too_late")
    for sample in (*cleaned, *whole):
        wayra("filter", sample, "--max=1e9", SAVE)
        for corpus in (*cleaned, *whole):
            differs = (sample in cleaned) != (corpus in cleaned)
            result = wayra("filter", corpus, APPLY, status=int(differs))
            assert ("were not cleaned" in result.err) == differs


@pytest.mark.parametrize(
    "job",
    [
        ["score"],
        ["score", "--signals", "--ifd", "--context-field=text"],
        ["score", "--signals", "--no-language", "--clean"],
        ["classify"],
        ["classify", "--scores"],
        ["nli", "--premise-field=text", "--hypothesis-field=text"],
        ["zero-shot", "--labels=a,b"],
        ["ground", "--answer-field=text", "--sources-field=text", "--supported-share"],
        ["ground", "--answer-field=text", "--sources-field=text", "--unsupported-claims"],
    ],
)
def test_a_record_knows_every_field_that_its_model_wrote(wayra, several_built, job):
    save("in.jsonl", [{"text": KNOWN[0]}])
    model = "--in-process", f"--repository={several_built}"
    wayra(job[0], "in.jsonl", *job[1:], *model, "--prefix=p_", "-o", "out.jsonl")
    record = Record.read(Location.parse(".wayra/out.jsonl.record"))
    written = load("out.jsonl")[0].keys() - {"text", "p_language", "p_removed"}
    assert record.lineage().fields.keys() == written


def test_a_classifier_needs_a_prefix_on_scored_rows(wayra, score, word_student_folders):
    score("raw", "small", "scored")
    classify = "classify", "scored", f"--model={word_student_folders['number']}", "-o", "both/"
    assert "such as --prefix" in wayra(*classify, status=1).err
    wayra(*classify, "--prefix=quality_")
    wayra("filter", "both", "--field=quality_score", "--min=-1e9", SAVE)
    with WayraClient.in_process(classify=word_student_folders["number"]) as same:
        Cutoffs.load("c.json").check(same)
    with (
        WayraClient.in_process(classify=word_student_folders["truth"]) as other,
        pytest.raises(InputError, match="quality_score"),
    ):
        Cutoffs.load("c.json").check(other)
