"""Comparing a page's text with its marked article, by their runs of four words.

This is the measure of Scrapinghub's article extraction benchmark.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

_RUN_WORDS = 4
_WORD = re.compile(r"\w+")


class Line(NamedTuple):
    """A line of a page, with its label."""

    text: str
    is_main: bool


def label_lines(text: str, article: str) -> list[Line]:
    """Return a page's filled lines. One is main text if most of its words lie in the article."""
    lines = list(filter(None, map(str.strip, text.split("\n"))))
    words_by_line = [_WORD.findall(line) for line in lines]
    words = [word for line_words in words_by_line for word in line_words]
    runs = _runs(words)
    unclaimed = Counter(_runs(_WORD.findall(article)))

    # A teaser may repeat a sentence of the article, so the longest matches claim their runs first.
    groups = groupby(range(len(runs)), lambda start: runs[start] in unclaimed)
    matches = [list(starts) for is_match, starts in groups if is_match]
    in_article = [False] * (len(words) + _RUN_WORDS)
    for match in sorted(matches, key=len, reverse=True):
        for start in match:
            if unclaimed[runs[start]] > 0:
                unclaimed[runs[start]] -= 1
                in_article[start : start + _RUN_WORDS] = [True] * _RUN_WORDS

    labelled = []
    start = 0
    for line, line_words in zip(lines, words_by_line, strict=True):
        # A line with no words is main text if the words on both sides of it are.
        if line_words:
            is_main = fmean(in_article[start : start + len(line_words)]) > 0.5
        else:
            is_main = in_article[start - 1] and in_article[start]
        labelled.append(Line(line, is_main))
        start += len(line_words)
    return labelled


def precision_recall_f1(found: Sequence[str], articles: Sequence[str]) -> tuple[float, ...]:
    """Return the mean precision and the mean recall of some pages, and the F1 of those two."""
    precisions, recalls = [], []
    for text, article in zip(found, articles, strict=True):
        found_runs = Counter(_runs(_WORD.findall(text)))
        article_runs = Counter(_runs(_WORD.findall(article)))
        shared = (found_runs & article_runs).total()
        precisions.append(shared / max(found_runs.total(), 1))
        recalls.append(shared / max(article_runs.total(), 1))
    precision, recall = fmean(precisions), fmean(recalls)
    return precision, recall, 2 * precision * recall / (precision + recall)


def _runs(words: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(words[offset:] for offset in range(_RUN_WORDS)), strict=False))
