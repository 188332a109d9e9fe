"""Turning the model's probabilities into a verdict on each line.

The model has seen only news and blog pages, and a lost paragraph costs more than a stray label. So
every rule here keeps lines that the model alone would remove.
"""

import numpy as np

from wayra.corpus.cleaning.lines import Lines
from wayra.protocol.schema import Array

_THRESHOLD = 0.5

_CONTINUING_THRESHOLD = 0.25
_INNER_THRESHOLD = 0.03
_MAX_INNER_LINES = 12

_OPENING_THRESHOLD = 0.02
_MIN_OPENING_CHARACTERS = 150
_MAX_LINES_BELOW_HEADLINE = 12

_LONG_PASSAGE_CHARACTERS = 3000
_MAX_LABEL_CHARACTERS = 50
_NOT_IN_LABELS = (
    "ends a sentence", "ends in a comma", "ends in a colon", "begins in lower case", "code",
)  # fmt: skip

_MAX_TERSE_WORDS = 2
_MAX_TERSE_CHARACTERS = 25
"""In a script with no spaces, such as Thai, a whole sentence counts as one word."""
MIN_MENU_LINES = 3
_MIN_MENU_SHARE = 0.1
_SURE_MENU_LINES = 10
_END_LINES = 30


def choose_lines(lines: Lines, is_main: Array) -> Array:
    """Return a mask of the lines that stay, given the probability that each is main text."""
    is_label = _is_label(lines)
    is_kept: Array = is_main >= _THRESHOLD
    is_kept |= _is_in_opening(lines, is_main >= _OPENING_THRESHOLD)
    is_kept |= _is_in_long_passage(lines, is_label)
    is_plausible = is_main >= _CONTINUING_THRESHOLD
    is_kept |= _continues_kept_text(lines, is_kept, is_plausible & ~is_label)
    is_kept |= _is_in_short_gap(lines, is_kept) & (is_main >= _INNER_THRESHOLD)
    is_kept |= ~_has_menus(lines, is_label & _is_terse(lines) & ~is_kept)
    return is_kept


def _is_label(lines: Lines) -> Array:
    """Mark the lines that are a label, or a row of labels, and neither prose nor code."""
    features = lines.features
    is_label: Array = (lines.length <= _MAX_LABEL_CHARACTERS) | (features["capitals"] > 0.4)
    for name in _NOT_IN_LABELS:
        is_label &= features[name] == 0
    return is_label


def _is_terse(lines: Lines) -> Array:
    """Mark the lines that are worded as a menu's items are, and as few verses are."""
    is_terse: Array = (lines.words <= _MAX_TERSE_WORDS) & (lines.length <= _MAX_TERSE_CHARACTERS)
    is_terse |= (lines.features["capitals"] > 0) | (lines.features["digits"] > 0)
    return is_terse


def _is_in_opening(lines: Lines, may_open: Array) -> Array:
    """Mark each page's first run of paragraphs that begins soon after a headline.

    So a short article stays, although the model takes its page's comments or teasers for the main
    text, since they are longer.
    """
    is_paragraph = lines.length >= _MIN_OPENING_CHARACTERS
    is_paragraph &= lines.features["ends a sentence"] > 0
    index = np.arange(len(lines.page))
    last_headline = np.maximum.accumulate(np.where(lines.features["is headline"] > 0, index, -1))
    is_below = last_headline >= np.maximum(index - _MAX_LINES_BELOW_HEADLINE, lines.page_start)

    candidates = np.flatnonzero(is_paragraph & is_below & may_open)
    _, first_of_each_page = np.unique(lines.page[candidates], return_index=True)
    run = np.cumsum(~is_paragraph | lines.is_first)
    in_opening: Array = is_paragraph & np.isin(run, run[candidates[first_of_each_page]])
    return in_opening


def _is_in_long_passage(lines: Lines, is_label: Array) -> Array:
    """Mark the passages that run on, with no label between their lines, for longer than a teaser.

    So the chapters of a book stay, although the model expects a page to have only one article.
    """
    passage = np.cumsum(is_label | lines.is_first)
    is_long: Array = np.bincount(passage, lines.length * ~is_label) >= _LONG_PASSAGE_CHARACTERS
    in_passage: Array = is_long[passage] & ~is_label & (lines.features["is repeated"] == 0)
    return in_passage


def _continues_kept_text(lines: Lines, is_kept: Array, may_continue: Array) -> Array:
    """Mark the runs of lines that may continue a text, if they touch a line that stays."""
    is_text = is_kept | may_continue
    run = np.cumsum(~is_text | lines.is_first)
    continues: Array = is_text & (np.bincount(run, is_kept) > 0)[run]
    return continues


def _is_in_short_gap(lines: Lines, is_kept: Array) -> Array:
    """Mark the short runs of lines between two kept ones, which may be headings or a list."""
    index = np.arange(len(is_kept))
    kept_before = np.maximum.accumulate(np.where(is_kept, index, -1))
    kept_after = np.minimum.accumulate(np.where(is_kept, index, len(index))[::-1])[::-1]
    is_inner: Array = (kept_before >= lines.page_start) & (kept_after < lines.page_end)
    is_inner &= kept_after - kept_before - 1 <= _MAX_INNER_LINES
    return is_inner


def _has_menus(lines: Lines, is_doubted_label: Array) -> Array:
    """Mark the lines of the texts that are whole pages, which are the only ones to be cleaned.

    In any other, what the model doubts is a title, a note or a signature. The labels of a whole
    page are a good share of its lines, or else many of them stand together at its ends.
    """
    least = np.maximum(MIN_MENU_LINES, _MIN_MENU_SHARE * np.bincount(lines.page))
    has_menus: Array = np.bincount(lines.page, is_doubted_label) >= least

    is_amid_labels = is_doubted_label & np.roll(is_doubted_label, 1) & np.roll(is_doubted_label, -1)
    is_amid_labels &= ~lines.is_first & ~np.roll(lines.is_first, -1)
    index = np.arange(len(lines.page))
    is_amid_labels &= np.minimum(index - lines.page_start, lines.page_end - index) <= _END_LINES
    has_menus |= np.bincount(lines.page, is_amid_labels) >= _SURE_MENU_LINES
    return has_menus.take(lines.page)
