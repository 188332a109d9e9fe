"""Students through the real server: from the client, from stock clients and from files."""

import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import students
import tiny
from servers import wayra
from shards import column, corpus, load, save
from wayra import InputError
from wayra.corpus.read.rows import TableRows

pytestmark = pytest.mark.slow

TEXTS = [*tiny.CORPUS, "", "a", " ".join(tiny.CORPUS) * 40]


def assert_scores(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def test_scores_and_their_fields(pupil, student_folders):
    scores, folder = pupil.score(TEXTS, unrepeated=True), student_folders["perplexity"]
    for name, unrepeated in (("perplexity", False), ("unrepeated_perplexity", True)):
        expected = [students.log_perplexity(folder, text, unrepeated) for text in TEXTS]
        assert_scores(np.log([getattr(each, name) for each in scores]), expected)
    for text, score in zip(TEXTS, scores, strict=True):
        assert not score.truncated and (score.n_tokens > 0) == bool(text)
        if text:
            assert score.n_tokens == pytest.approx(students.sums(folder, text)[1], 0.01, 1)
            assert math.exp(-score.log_likelihood / score.n_tokens) == pytest.approx(
                score.perplexity
            )
            bits = -score.log_likelihood / math.log(2) / len(text.encode())
            assert score.bits_per_byte == pytest.approx(bits)
    models = pupil.info().models
    assert models["perplexity"].student and not models["perplexity-teacher"].student
    assert len({each.fingerprint for each in models.values()}) == 4


def test_a_text_of_any_length_among_any_others(pupil):
    window = (" ".join(tiny.CORPUS).encode("ascii", "replace").decode() * 40)[:16384]
    alone = np.log(pupil.perplexity(window))
    found = pupil.perplexity([*TEXTS, window, window * 300, *TEXTS * 30, window])
    assert_scores(np.log(found[[len(TEXTS), len(TEXTS) + 1, -1]]), [alone] * 3)


def test_repetition_leaves_the_unrepeated_perplexity(pupil):
    twice, often = pupil.score([tiny.CORPUS[0] * n for n in (3, 150)], unrepeated=True)
    assert twice.unrepeated_perplexity == pytest.approx(often.unrepeated_perplexity, rel=0.25)


def test_a_field(pupil, student_folders):
    texts = list(filter(None, TEXTS))
    numbers, truths = pupil.classify(texts), pupil.classify(texts, model="good")
    expected = np.array([students.value(student_folders["number"], text) for text in texts])
    assert_scores([each.score for each in numbers], expected)
    assert_scores([each.scores["true"] for each in truths], 1 / (1 + np.exp(-expected)))
    assert [each.label == "true" for each in truths] == list(expected > 0)
    assert {(each.label, each.truncated) for each in numbers} == {(None, False)}
    with pytest.raises(InputError, match="index 1: the text is empty"):
        pupil.classify(["a", ""])


@pytest.mark.parametrize(
    ("call", "options", "name"),
    [
        ("score", {"contexts": "b"}, "context"),
        ("score", {"stride": 8}, "stride"),
        ("score", {"max_tokens": 8}, "max_tokens"),
        ("score", {"tokens": True}, "tokens"),
        ("classify", {"pairs": "b"}, "text_pair"),
        ("classify", {"max_tokens": 8}, "max_tokens"),
    ],
)
def test_options_are_refused_by_name(pupil, call, options, name):
    with pytest.raises(InputError, match=f"^{name} does not apply to .* a student"):
        getattr(pupil, call)("a", **options)


@pytest.fixture
def infer(school):
    def call(model="perplexity", **inputs):
        tensors = [
            triton.InferInput(name, each.shape, np_to_triton_dtype(each.dtype))
            for name, each in inputs.items()
        ]
        filled = list(map(triton.InferInput.set_data_from_numpy, tensors, inputs.values()))
        return stock.infer(model, filled).as_numpy("perplexity")

    with triton.InferenceServerClient(school.url) as stock:
        yield call


def buffer(data, *offsets):
    return {
        "text_bytes": np.frombuffer(data, np.uint8),
        "text_offsets": np.array(offsets, np.int64),
    }


@pytest.mark.parametrize("model", ["perplexity", "perplexity_sliced"])
def test_stock_clients_send_either_form(pupil, infer, model):
    expected = np.log(pupil.perplexity(["el río", "", "não"]))
    as_texts = infer(model, text=np.array(["el río", "", "não"], object))
    assert_scores(np.log(as_texts), expected)
    assert_scores(np.log(infer(model, **buffer("el ríonão".encode(), 0, 7, 7, 11))), expected)
    assert np.isnan(infer(model, **buffer(b"", 0, 0))).all()


@pytest.mark.parametrize("model", ["perplexity", "perplexity_sliced"])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"unrepeated": np.array([True])}, "give either text, or text_bytes and text_offsets"),
        ({"text_offsets": np.array([0, 1])}, "give either"),
        ({"text": np.array(["a"], object), **buffer(b"a", 0, 1)}, "give either"),
        (buffer(b"abc", 0, 2), "must rise from 0 to 3"),
        (buffer(b"abc", 1, 3), "must rise"),
        (buffer(b"abc", 0, 9, 3), "must rise"),
        (buffer(b"abc"), "must rise"),
        (buffer(b"ab\xff", 0, 2, 3), "index 1: the text is not valid UTF-8"),
        (buffer("aéb".encode(), 0, 2, 4), "index 0: the text is not valid UTF-8"),
        (buffer(b"", *[0] * 20_000), "19,999 texts"),
        (buffer(b"a" * (2**24 + 2), 0, 1, 2**24 + 2), "index 1: the text has 16,777,217 bytes"),
    ],
)
def test_bad_buffers(infer, model, inputs, message):
    with pytest.raises(InferenceServerException, match=message):
        infer(model, **inputs)


def test_an_arrow_column_needs_no_objects(school, pupil, tmp_path, monkeypatch):
    from wayra.cli import main

    texts = column(corpus(9000), "text")
    pq.write_table(pa.table({"text": texts}), tmp_path / "raw.parquet", row_group_size=5000)
    values, made = TableRows.values, []
    monkeypatch.setattr(TableRows, "values", lambda *a: made.append(len(a[0])) or values(*a))
    out = tmp_path / "out.parquet"
    assert main(["score", str(tmp_path / "raw.parquet"), f"--url={school.url}", f"-o{out}"]) == 0
    assert sum(made) < 50
    assert_scores(np.log(column(load(out), "perplexity")), np.log(pupil.perplexity(texts)))


def test_rejects_from_a_buffer_and_from_nulls(school, tmp_path):
    table = pa.table({"text": ["a", "", "b", "c", None, "d", "e", "f"]})
    pq.write_table(table, tmp_path / "raw.parquet", row_group_size=3)
    ran = wayra("classify", "raw.parquet", "--url", school.url, "-o", "out.jsonl", cwd=tmp_path)
    assert ran.returncode == 3
    assert "".join(column(load(tmp_path / "out.jsonl"), "text")) == "abcdef"
    assert column(load(tmp_path / "out.jsonl.rejects"), "row") == [2, 5]


def test_processes_share_the_shards(school, tmp_path):
    for number in range(5):
        rows = [*corpus(40 * number, number), {"text": None}, {"text": "a", f"f{number}": 1}]
        save(tmp_path / f"raw/{number}.jsonl", rows)

    def score(out, *options, status=3):
        arguments = ("raw", "--signals", "--output-format=parquet", "-o", out, *options)
        ran = wayra("score", *arguments, "--url", school.url, cwd=tmp_path)
        assert ran.returncode == status, ran.stderr
        return ran.stderr

    score("one/", "--processes=1")
    assert "scored 405 rows" in (said := score("three/", "--processes=3"))
    assert "rejected 5 rows" in said
    for number in range(5):
        one, three = (load(tmp_path / f"{out}/{number}.parquet") for out in ("one", "three"))
        for name in ("text", "junk", "language", "f4"):
            assert column(three, name) == column(one, name)
        assert column(three, "perplexity") == pytest.approx(column(one, "perplexity"), rel=2e-2)
    (tmp_path / "three/2.parquet").unlink()
    (tmp_path / "three/3.parquet").unlink()
    assert "203 rows came from an earlier run" in score("three/", "--processes=3")
    (tmp_path / "raw/3.jsonl").write_text(json.dumps({"body": "a"}))
    assert 'error: raw/3.jsonl has no field "text"' in score("bad/", "--processes=2", status=1)
