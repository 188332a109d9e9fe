"""Which lines cleaning removes, and which it spares."""

import gzip
import json
import re
import subprocess
import sys
import time
import unicodedata
from collections import defaultdict
from itertools import compress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fitting.articles import label_lines, precision_recall_f1
from pages import ARTICLE, FOOTER, HEADER, PARAGRAPHS, PASSAGES, SMALL_PAGES, page
from shards import column, load
from wayra.corpus import clean
from wayra.corpus.cleaning.choosing import choose_lines
from wayra.corpus.cleaning.lines import describe


def test_a_page_keeps_its_article():
    cleaned = clean(page())
    assert cleaned.text == ARTICLE
    assert cleaned.removed == pytest.approx(1 - len(ARTICLE) / len(page()))
    assert clean(f"Inicio\nNoticias\nContacto\n{ARTICLE}\nAviso legal\n© 2024").text == ARTICLE


@pytest.mark.parametrize("language", SMALL_PAGES)
def test_a_short_article_loses_its_menus_in_any_script(language):
    above, article, below = SMALL_PAGES[language]
    assert clean(f"{above}\n{article}\n{below}").text == article
    assert clean(article).text == article


@pytest.mark.parametrize("article", [*PARAGRAPHS, SMALL_PAGES["english"][1], ARTICLE])
def test_the_example_of_the_python_reference(article):
    assert clean("Home\nNews\nSport\n" + article + "\nContact\nPrivacy Policy").text == article


@pytest.mark.parametrize("layout", ["verse", "dialogue", "narrowly wrapped"])
def test_a_small_page_keeps_short_lines_that_are_its_main_text(layout):
    main_text = PASSAGES[layout].removeprefix("Canción del río\n\n")
    assert clean(page(main_text)).text == main_text


def test_the_paragraphs_below_the_headline_stay_although_the_model_doubts_them():
    title = "Reforma del puente viejo aprobada"
    texts = [title, *HEADER.split("\n"), title, *PARAGRAPHS[:2], "Comentarios", PARAGRAPHS[2]]
    without_headline = ["Diario", *texts[1:]]
    described = describe([texts, without_headline, texts])
    is_kept = choose_lines(described, np.full(3 * len(texts), 0.1))
    assert list(compress(texts * 3, is_kept)) == PARAGRAPHS[:2] * 2


def test_a_page_of_menus_is_emptied():
    cleaned = clean(f"{HEADER}\n{FOOTER}")
    assert (cleaned.text, cleaned.removed) == ("", 1)


@pytest.mark.parametrize("layout", PASSAGES)
def test_a_clean_text_is_spared(layout):
    assert clean(PASSAGES[layout]).text == PASSAGES[layout]


@pytest.mark.parametrize("layout", PASSAGES)
def test_a_passage_within_an_article_is_spared(layout):
    article = f"{PARAGRAPHS[2]}\n{PASSAGES[layout]}\n{PARAGRAPHS[3]}"
    cleaned = clean(page(article)).text
    assert article in cleaned and "Deportes" not in cleaned and "Contacto" not in cleaned


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n \n"),
        lambda text: "\t" + text.replace("\n", "\xa0\n    "),
        lambda text: unicodedata.normalize("NFD", text),
    ],
)
def test_line_ends_margins_and_blank_lines_change_no_verdict(change):
    assert clean(change(page())).text.strip() == change(ARTICLE).strip()


@pytest.mark.parametrize("line_end", ["\r\n", "\r\r\n"])
def test_no_half_of_a_line_end_is_left(line_end):
    def convert(text):
        return text.replace("\n", line_end)

    for text in (page(), page(ARTICLE + "\n"), f"{HEADER}\n{ARTICLE}\n"):
        assert clean(convert(text)).text == convert(clean(text).text)


lines = st.sampled_from([*page().split("\n"), "", " ", "\r", "\0", "桥", "…"]) | st.text()
texts = st.lists(lines, max_size=40).map("\n".join)


@given(st.lists(texts, max_size=4))
def test_only_whole_lines_go_and_no_text_depends_on_its_neighbours(texts):
    for text, cleaned in zip(texts, clean(texts), strict=True):
        assert cleaned == clean(text)
        remaining = iter(text.split("\n"))
        *earlier, last = cleaned.text.split("\n")
        assert all(line in remaining for line in earlier)
        assert not cleaned.text or any(last in (line, line.rstrip("\r")) for line in remaining)


def test_a_text_of_very_many_lines_takes_linear_time():
    started = time.process_time()
    assert len(clean("A\n" * 300_000).text) <= 600_000
    assert time.process_time() - started < 5


def test_edited_documents_are_spared(reference_data):
    documents = load(reference_data / "data/docs.jsonl")
    before, after = defaultdict(int), defaultdict(int)
    for document, cleaned in zip(documents, clean(column(documents, "text")), strict=True):
        before[document["source"]] += len(document["text"])
        after[document["source"]] += len(cleaned.text)
    assert sum(after.values()) >= 0.98 * sum(before.values())
    assert all(after[source] >= 0.95 * before[source] for source in before)


def test_a_book_between_menus_keeps_its_chapters(reference_data):
    documents = load(reference_data / "data/docs.jsonl")
    chapters = [document["text"] for document in documents if document["source"] == "eltec"]
    book = "\n".join(f"CAPÍTULO {number}\n{text}" for number, text in enumerate(chapters[:10]))
    assert len(clean(page(book)).text) >= 0.95 * len(book)


def test_the_measure_and_the_labels():
    assert precision_recall_f1(["a b c d e"], ["a b c d"]) == pytest.approx((1 / 2, 1, 2 / 3))
    teased = f"{PARAGRAPHS[1]}\n{page()}"
    main_lines = [index for index, line in enumerate(label_lines(teased, ARTICLE)) if line.is_main]
    assert main_lines == [11, 12, 13, 14]


@pytest.mark.slow
def test_the_script_fits_a_model_that_finds_the_articles_of_other_sites(reference_data, tmp_path):
    with gzip.open(reference_data / "data/whole_pages.jsonl.gz") as file:
        whole_pages = list(map(json.loads, file))
    texts = [cleaned.text for cleaned in clean(column(whole_pages, "text"))]
    assert precision_recall_f1(texts, column(whole_pages, "main_text"))[2] >= 0.9

    # The real five folds take a minute, so this only shows that the script learns.
    sample = tmp_path / "pages.jsonl"
    sample.write_text("\n".join(map(json.dumps, whole_pages[:30])))
    script = Path(__file__).parents[4] / "scripts/fit_cleaning.py"
    printed = subprocess.check_output([sys.executable, script, sample, "--folds=2"], text=True)
    f1 = dict(re.findall(r"(.+): precision .+ F1 (.+)", printed))
    for kind in ("whole pages", "short articles", "small pages"):
        assert float(f1[f"{kind}, cleaned"]) > float(f1[f"{kind}, uncleaned"]) + 0.05
