"""Describing what surrounds each line: its neighbours, its page, and where the main text lies.

A short line may be a heading or a menu's item, and a sentence may be the article's or a notice's.
Only their surroundings tell them apart. No feature looks beyond the line's own page.
"""

import numpy as np

from wayra.corpus.cleaning.lines import Lines
from wayra.protocol.schema import Array

_OF_ADJACENT_LINES = ("length", "ends a sentence", "ends in a colon", "begins in lower case")
_OF_NEARBY_LINES = (
    "is short",
    "capitals",
    "digits",
    "code",
    "bars",
    "begins in lower case",
    "begins with a dash",
    "ends a sentence",
    "ends in an ellipsis",
    "ends in a comma",
    "is repeated",
    "shared words",
)
_OF_THE_PAGE = ("is short", "is long", "capitals", "code", "ends a sentence", "is repeated")
_NEARBY_LINES = 4
_MAIN_TEXT_REACHES = (1, 3, 10, 30)
_SUM_STEP = 2.0**-12
"""Values are rounded to this before they are summed. The sums are then exact, so that those of one
page do not depend on the pages before it."""


class _RangeSums:
    """Sums one value over any ranges of lines, in constant time for each range."""

    def __init__(self, values: Array) -> None:
        self._running = np.zeros(len(values) + 1)
        np.cumsum(np.rint(values / _SUM_STEP), dtype=np.float64, out=self._running[1:])

    def between(self, starts: Array, ends: Array) -> Array:
        sums: Array = (self._running.take(ends) - self._running.take(starts)).astype(np.float32)
        return sums * np.float32(_SUM_STEP)


def form_features(lines: Lines) -> list[Array]:
    """Return the form of each line, of the lines around it, and of its page as a whole."""
    index = np.arange(len(lines.page))
    is_first, is_last = index == lines.page_start, index + 1 == lines.page_end
    features = list(lines.features.values())
    for name in _OF_ADJACENT_LINES:
        values = lines.features[name]
        features += [np.roll(values, 1) * ~is_first, np.roll(values, -1) * ~is_last]

    starts, ends = _window(lines, _NEARBY_LINES)
    window_size = (ends - starts).astype(np.float32)
    for name in _OF_NEARBY_LINES:
        features.append(_RangeSums(lines.features[name]).between(starts, ends) / window_size)

    page_size = (lines.page_end - lines.page_start).astype(np.float32)
    for name in _OF_THE_PAGE:
        features.append(np.bincount(lines.page, lines.features[name])[lines.page] / page_size)
    return [*features, np.log(page_size) / 5]


def position_features(lines: Lines, is_main: Array) -> list[Array]:
    """Say where each line stands, given a guess from 0 to 1 of which lines are main text."""
    index = np.arange(len(lines.page))
    main_characters = _RangeSums(is_main * lines.length)
    main_lines = _RangeSums(is_main)
    features = [is_main]
    for reach in _MAIN_TEXT_REACHES:
        starts, ends = _window(lines, reach)
        features.append(np.log1p(main_characters.between(starts, index) / 50) / 3)
        features.append(np.log1p(main_characters.between(index + 1, ends) / 50) / 3)

    total = main_characters.between(lines.page_start, lines.page_end) + 1
    share_before = main_characters.between(lines.page_start, index) / total
    share_after = main_characters.between(index + 1, lines.page_end) / total
    share_nearby = main_characters.between(*_window(lines, 10)) / total
    features += [share_before, share_nearby, np.sqrt(np.minimum(share_before, share_after))]

    # A page has many lines that are not main text on both sides of its article. A clean text has
    # next to none, and comments come after a gap of them.
    others_before = index - lines.page_start - main_lines.between(lines.page_start, index)
    others_after = lines.page_end - index - 1 - main_lines.between(index + 1, lines.page_end)
    others_before, others_after = others_before.astype(np.float32), others_after.astype(np.float32)
    weights = np.rint(is_main * lines.length) + 1e-3
    centre = np.bincount(lines.page, weights * others_before) / np.bincount(lines.page, weights)
    gap = (others_before - centre[lines.page]).astype(np.float32)
    return [
        *features,
        np.log(total) / 8,
        np.log1p(np.maximum(others_before, 0)) / 4,
        np.log1p(np.maximum(others_after, 0)) / 4,
        np.log1p(np.maximum(gap, 0)) / 3,
        np.log1p(np.maximum(-gap, 0)) / 3,
    ]


def _window(lines: Lines, reach: int) -> tuple[Array, Array]:
    """Return the range of the lines within `reach` of each line, on its own page."""
    index = np.arange(len(lines.page))
    starts = np.maximum(index - reach, lines.page_start)
    return starts, np.minimum(index + reach + 1, lines.page_end)
