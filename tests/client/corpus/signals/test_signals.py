"""The cheap signals, alone and with a score."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from shards import column, load, save
from wayra.corpus.signals import columns, features, junk
from wayra.corpus.signals.columns import compute

GOOD = {
    "es": "Cuando el invierno llegó al valle, los arrieros guardaron sus mulas y se sentaron a esperar que bajara el río, porque ninguno quería cruzarlo de noche.",
    "pt": "A senhora não respondeu logo; olhou para a janela, onde a chuva batia devagar, e só depois disse que o irmão voltaria no domingo.",
    "de": "Die Stadt liegt am Ufer des Flusses und ist seit dem Mittelalter ein Ort des Handels. Im Sommer kommen viele Besucher, um die engen Gassen zu sehen.",
    "zh": "这座城市有三千多年的历史，每年都吸引许多游客前来参观。近年来交通和环境有了明显的改善，居民的生活也更加方便。",
    "th": "เมืองนี้มีแม่น้ำไหลผ่านกลางเมือง ทำให้ผู้คนใช้เรือเดินทางมาตั้งแต่อดีต และยังมีตลาดริมน้ำอยู่จนถึงทุกวันนี้",
    "hi": "यह शहर नदी के किनारे बसा है और सदियों से व्यापार का केंद्र रहा है। गर्मियों में बहुत से लोग यहाँ घूमने आते हैं।",
}  # fmt: skip
JUNK = [
    "Inicio | Tienda | Ofertas | Mi Cuenta | Carrito (0) | Aviso Legal | Política De Cookies | © 2024",
    "relojes baratos comprar relojes baratos online mejores relojes baratos venta " * 6,
    GOOD["pt"] * 10,
    " \n",
    "",
]


def signals(*texts):
    return columns.compute(list(texts), True).to_pylist()


def test_prose_in_any_script_is_kept_and_its_language_named():
    rows = signals(*GOOD.values())
    assert column(rows, "language") == list(GOOD)
    assert max(column(rows, "junk")) < 0.5 and not any(column(rows, "repetition"))
    assert column(signals(GOOD["es"].upper(), "", "12 + 3"), "language") == ["es", None, None]


def test_menus_keyword_spam_and_repeated_pages_are_junk():
    rows = signals(*JUNK)
    assert min(column(rows, "junk")) > 0.5
    assert rows[2]["repetition"] == pytest.approx(0.9)


def test_length_is_not_punished():
    rng = random.Random(0)
    words = ["".join(rng.choices("aeioulmnrst", k=rng.randint(2, 7))) for _ in range(3000)]
    text = " ".join(" ".join(rng.choices(words, k=14)).capitalize() + "." for _ in range(6000))
    short, long = signals(text[:3000], text)
    assert long["junk"] < short["junk"] + 0.02 and long["repetition"] == 0


pieces = st.sampled_from(["ab", "la casa del río ", "A B ", " | ", "x. ", "\0", "🌬" * 20])
texts = st.lists(pieces, max_size=40).map("".join)


@given(st.lists(texts | st.text(), max_size=5))
def test_repetition_is_as_defined_and_no_signal_depends_on_neighbours(texts):
    for text, row in zip(texts, signals(*texts), strict=True):
        repeat_starts = (at for at in range(len(text) - 31) if text.find(text[at : at + 32]) < at)
        covered = {position for at in repeat_starts for position in range(at, at + 32)}
        assert row["repetition"] == len(covered) / max(len(text), 1)
        assert row == signals(text)[0]


def test_the_shipped_model_is_what_the_script_fits(reference_data, tmp_path):
    script, out = Path(__file__).parents[4] / "scripts/fit_junk.py", tmp_path / junk.MODEL_FILE_NAME
    pages = reference_data / "data/web_pages.jsonl"
    printed = subprocess.check_output([sys.executable, script, pages, "--out", out], text=True)
    assert float(printed.split("mean AUC ")[1][:5]) >= 0.85
    for name, values in json.loads(out.read_text()).items():
        assert getattr(junk.JunkModel.shipped(), name) == pytest.approx(values, rel=2e-3)
    good = column(load(reference_data / "data/docs.jsonl"), "text")
    lengths = np.array([len(text) for text in good])
    predictions = junk.JunkModel.shipped().predict(features.count_features(good), lengths)
    assert (predictions >= 0.5).mean() < 0.05


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_the_command_gives_the_same_from_several_processes(wayra, monkeypatch, suffix):
    texts = [*GOOD.values(), None, *JUNK] * 300
    save(f"raw/a.{suffix}", [{"text": text} for text in texts])
    monkeypatch.setattr(columns, "_CHARACTERS_BEFORE_POOL", 1000)
    assert "rejected 300 rows" in wayra("signals", "raw", "-o", "out", status=3).err
    good = [text for text in texts if text is not None]
    expected = [{"text": text} | row for text, row in zip(good, signals(*good), strict=True)]
    assert load(f"out/a.{suffix}") == expected


def test_scoring_adds_them_in_the_same_pass(served, client):
    texts = [*tiny.CORPUS, tiny.CORPUS[0] * 5]
    rows = served("score", save("in.jsonl", [{"text": t} for t in texts]), "--signals").rows
    scores = client.score(texts, unrepeated=True)
    for row, expected, score in zip(rows, signals(*texts), scores, strict=True):
        assert row.items() >= expected.items()
        assert row["unrepeated_perplexity"] == pytest.approx(score.unrepeated_perplexity, rel=1e-4)
    assert "unrepeated_perplexity" not in served("score", "in.jsonl").rows[0]


def test_rows_that_have_a_language_keep_it(served):
    save("raw/a.parquet", [{"text": text, "language": "xx"} for text in tiny.CORPUS])
    for command in (["signals"], ["score", "--signals"]):
        error = served(*command, "raw", "-o", "out", status=1).err
        assert "--prefix" in error and "--no-language" in error
    served("score", "raw", "--signals", "--no-language", "-o", "out")
    rule = "--where=junk < 0.5", "--field=unrepeated_perplexity", "--by=language"
    kept = served("filter", "out", *rule, "--max-percentile=50")
    assert column(kept.rows, "language") == ["xx"] * 3 and "tokens" in kept.err


def test_no_language_is_suggested_only_if_it_would_help(wayra):
    file = save('"language".jsonl', [{"text": "a", "junk": 0}])
    error = wayra("signals", file, status=1).err
    assert "--prefix" in error and "--no-language" not in error


def _crash(texts, with_language):
    """Stand in for `compute`. The parent calls it with no texts, to learn the fields' names."""
    if texts:
        os._exit(1)
    return compute(texts, with_language)


def test_a_worker_that_dies(wayra, monkeypatch):
    monkeypatch.setattr(columns, "compute", _crash)
    monkeypatch.setattr(columns, "_CHARACTERS_BEFORE_POOL", 0)
    monkeypatch.setattr("wayra.cli.signals.cores", lambda: 2)
    result = wayra("signals", save("in.jsonl", [{"text": "a"}]), "-o", "out/", status=1)
    assert "killed or crashed" in result.err
