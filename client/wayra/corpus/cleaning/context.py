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
    "title words",
)
_OF_THE_PAGE = ("is short", "is long", "capitals", "code", "ends a sentence", "is repeated")
_NEARBY_LINES = 4
_MAIN_TEXT_REACHES = (1, 3, 10, 30)
_LIKELY = 0.25
_BLOCK_GAP_LINES = 3
_SUM_STEP = np.float32(1 / 32)
"""Values are rounded to this before they are summed. The sums are then exact, so that those of one
page do not depend on the pages before it."""


class _NeighbourSums:
    """Sums a value that is never negative over the lines before or after each line, on its page."""

    def __init__(self, lines: Lines, values: Array) -> None:
        self._running = np.zeros(len(values) + 1, np.int32)
        np.cumsum(np.rint(values / _SUM_STEP).astype(np.int32), out=self._running[1:])
        self._before = self._running[:-1] - self._running.take(lines.page_start)
        self._after = self._running.take(lines.page_end) - self._running[1:]

    def before(self, reach: int | None = None) -> Array:
        """Sum over this many lines before each, or over all of them."""
        sums = self._before.copy()
        if reach:
            in_reach = self._running[reach:-1] - self._running[: -reach - 1]
            np.minimum(sums[reach:], in_reach, out=sums[reach:])
        return sums.astype(np.float32) * _SUM_STEP

    def after(self, reach: int | None = None) -> Array:
        """Sum over this many lines after each, or over all of them."""
        sums = self._after.copy()
        if reach:
            in_reach = self._running[reach + 1 :] - self._running[1:-reach]
            np.minimum(sums[:-reach], in_reach, out=sums[:-reach])
        return sums.astype(np.float32) * _SUM_STEP


def form_features(lines: Lines) -> dict[str, Array]:
    """Return the form of each line, of the lines around it, and of its page as a whole."""
    is_first, is_last = lines.is_first, np.roll(lines.is_first, -1)
    features = dict(lines.features)
    for name in _OF_ADJACENT_LINES:
        values = lines.features[name]
        features[f"line above: {name}"] = np.roll(values, 1) * ~is_first
        features[f"line below: {name}"] = np.roll(values, -1) * ~is_last

    for name in _OF_NEARBY_LINES:
        sums = _NeighbourSums(lines, lines.features[name])
        nearby = sums.before(_NEARBY_LINES) + sums.after(_NEARBY_LINES)
        features[f"nearby: {name}"] = nearby / (2 * _NEARBY_LINES)

    page_size = (lines.page_end - lines.page_start).astype(np.float32)
    for name in _OF_THE_PAGE:
        page_sums = np.bincount(lines.page, lines.features[name])
        features[f"page: {name}"] = page_sums[lines.page] / page_size
    features["page: lines"] = np.log(page_size) / 5
    return features | _headline_features(lines)


def _headline_features(lines: Lines) -> dict[str, Array]:
    """Say whether each line comes before all of its page's headlines, or how soon after one."""
    index = np.arange(len(lines.page))
    is_headline = lines.features["is headline"] > 0
    last_headline = np.maximum.accumulate(np.where(is_headline, index, -1))
    is_after = last_headline >= lines.page_start
    is_before = ~is_after & (np.bincount(lines.page, is_headline) > 0)[lines.page]
    distance = index - last_headline
    return {
        "before the headline": is_before,
        "after a headline": is_after,
        "soon after a headline": is_after * 20 / (20 + distance),
    }


def position_features(lines: Lines, is_main: Array) -> dict[str, Array]:
    """Say where each line stands, given a guess from 0 to 1 of which lines are main text."""
    main_length = is_main * lines.length
    main_characters = _NeighbourSums(lines, main_length)
    features = {"guess": is_main}
    for reach in _MAIN_TEXT_REACHES:
        features[f"main text {reach} above"] = np.log(1 + main_characters.before(reach) / 50) / 3
        features[f"main text {reach} below"] = np.log(1 + main_characters.after(reach) / 50) / 3

    before, after = main_characters.before(), main_characters.after()
    total = before + main_length + after + 1
    nearby = main_characters.before(10) + main_length + main_characters.after(10)
    features["share of main text above"] = before / total
    features["share of main text nearby"] = nearby / total
    features["depth in main text"] = np.sqrt(np.minimum(before, after) / total)

    # A page has many lines that are not main text on both sides of its article. A clean text has
    # next to none, and comments come after a gap of them.
    other_lines = _NeighbourSums(lines, 1 - is_main)
    others_before = other_lines.before()
    weights = main_length + 1e-3
    page_starts = np.flatnonzero(lines.is_first)
    centres = np.add.reduceat(weights * others_before, page_starts)
    centres /= np.add.reduceat(weights, page_starts)
    gap = others_before - centres.take(lines.page)
    return {
        **features,
        "page: main text": np.log(total) / 8,
        "other lines above": np.log(1 + others_before) / 4,
        "other lines below": np.log(1 + other_lines.after()) / 4,
        "gap after main text": np.log(1 + np.maximum(gap, 0)) / 3,
        "gap before main text": np.log(1 + np.maximum(-gap, 0)) / 3,
        **_block_features(lines, is_main),
    }


def _block_features(lines: Lines, is_main: Array) -> dict[str, Array]:
    """Compare each line's block with the others of its page.

    A block is a stretch of likely main text that no run of other lines interrupts. An article is
    usually the largest block, or the first, and each teaser or comment is a small one.
    """
    index = np.arange(len(lines.page))
    is_likely = is_main >= _LIKELY
    starts = np.maximum(index - _BLOCK_GAP_LINES, lines.page_start)
    last_likely = np.maximum.accumulate(np.where(is_likely, index, -1))
    begins_block = lines.is_first | (is_likely & (np.roll(last_likely, 1) < starts))
    in_block = last_likely >= starts
    block = begins_block.cumsum() - 1

    weights = is_main * lines.length * is_likely
    sizes = np.bincount(block, weights)
    first_blocks = block[lines.is_first]
    largest = np.maximum.reduceat(sizes, first_blocks)[lines.page[begins_block]]
    title_words = np.bincount(block, weights * lines.features["title words"]) / (sizes + 1)
    rank = np.arange(len(sizes)) - block[lines.page_start[begins_block]]
    of_blocks = {
        "block: size": np.log1p(sizes / 50) / 4,
        "block: share of the largest": sizes / (largest + 1),
        "block: title words": title_words,
        "block: earliness": 1 / (rank + 1),
    }
    return {
        name: values.astype(np.float32).take(block) * in_block for name, values in of_blocks.items()
    }
