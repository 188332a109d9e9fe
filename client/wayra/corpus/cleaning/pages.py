"""Cleaning texts: cutting them into lines, and choosing the lines that stay."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from wayra.corpus.cleaning.choosing import MIN_MENU_LINES, choose_lines
from wayra.corpus.cleaning.lines import describe
from wayra.corpus.cleaning.model import LineModel

VERSION = 2
"""Raise this when other lines would be removed, so that no job is resumed across the change."""

_MAX_PART_LINES = 20_000
"""A longer text is judged in parts, which bounds the memory that it takes."""
_TARGET_BATCH_CHARACTERS = 2**19
"""Texts are judged together up to this size, which repays the cost of each call to numpy."""


def clean_texts(texts: Sequence[str], model: LineModel | None = None) -> list[str]:
    """Return each text with only its main lines. The default model is the shipped one."""
    return list(map(_join_kept_lines, texts, mark_lines(texts, model)))


def _join_kept_lines(text: str, is_kept: Sequence[bool]) -> str:
    """Return what is left of a text, given the marks that `mark_lines` gave its lines."""
    if all(is_kept):
        return text
    kept = "\n".join(compress(text.split("\n"), is_kept))
    # The line that is now the last loses its line break, and with CRLF that has two characters.
    return kept if is_kept[-1] else kept.rstrip("\r")


def removed_share(text: str, cleaned: str) -> float:
    """Return the share of a text's characters that cleaning took out."""
    return (len(text) - len(cleaned)) / len(text) if text else 0.0


def mark_lines(texts: Sequence[str], model: LineModel | None = None) -> list[list[bool]]:
    r"""Say for each line of each text, as `text.split("\n")` gives them, whether it stays."""
    model = model or LineModel.shipped()
    stripped_texts = [list(map(str.strip, text.split("\n"))) for text in texts]
    filled_texts = [list(filter(None, lines)) for lines in stripped_texts]

    verdicts: list[bool] = []
    for pages in _batch_pages(filled_texts):
        lines = describe(pages)
        verdicts += choose_lines(lines, model.predict(lines)).tolist()

    marks = []
    start = 0
    for stripped, filled in zip(stripped_texts, filled_texts, strict=True):
        if len(filled) < MIN_MENU_LINES:
            marks.append([True] * len(stripped))
        else:
            marks.append(_mark_blank_lines(stripped, verdicts[start : start + len(filled)]))
            start += len(filled)
    return marks


def _batch_pages(texts: list[list[str]]) -> Iterator[list[list[str]]]:
    """Yield batches of the texts that have enough lines to lose any, with long ones in parts."""
    batch: list[list[str]] = []
    batch_characters = 0
    for lines in texts:
        if len(lines) < MIN_MENU_LINES:
            continue
        for start in range(0, len(lines), _MAX_PART_LINES):
            batch.append(lines[start : start + _MAX_PART_LINES])
            batch_characters += sum(map(len, batch[-1]))
            if batch_characters >= _TARGET_BATCH_CHARACTERS:
                yield batch
                batch = []
                batch_characters = 0
    if batch:
        yield batch


def _mark_blank_lines(lines: list[str], verdicts: list[bool]) -> list[bool]:
    """Extend the verdicts on the filled lines to all. A blank line goes with the line above it."""
    if len(verdicts) == len(lines):
        return verdicts
    filled_so_far = np.fromiter(map(bool, lines), bool, len(lines)).cumsum()
    marks: list[bool] = np.array(verdicts)[np.maximum(filled_so_far - 1, 0)].tolist()
    return marks
