"""Release 1's client, with a server that has names and tasks which it never knew."""

import json

import pytest

import tiny


def test_it_checks_the_defaults(release_1, several):
    checked = release_1.wayra("verify", "--url", several.url).stdout.splitlines()
    assert [line.split()[0] for line in checked] == ["perplexity", "nli"]


def test_it_is_answered_by_a_default_that_has_a_name(release_1, several, tmp_path):
    texts = [tiny.CORPUS[0], tiny.CORPUS[1] * 2000]  # the second is sliced
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    rows = release_1.wayra("score", tmp_path / "in.jsonl", "--url", several.url).stdout.splitlines()
    expected = pytest.approx(several.perplexity(texts, model="en"), rel=1e-4)
    assert [json.loads(row)["perplexity"] for row in rows] == expected
