"""The geometry of the histograms in `wayra report`.

The report draws one histogram of scores for each group of rows, such as each language. Its
template asks an `Axis` for the ticks and the bars, and draws them as SVG. Positions and sizes are
in percent of the plot's width or height.
"""

import math
import sys
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from wayra.corpus.curate.distribution import Distribution

_BIN_COUNT = 72
_MAX_TICKS = 9
_MAX_EXPONENT = 308
"""A higher power of ten overflows a float."""
_MIN_EXPONENT = -300
"""A much lower power of ten loses precision, and then rounds to zero."""


@dataclass(frozen=True, slots=True)
class Bar:
    """One bar of a histogram: where it is drawn, and which rows it stands for."""

    left: float
    width: float
    height: float
    row_count: int
    lowest_score: float
    highest_score: float

    @property
    def middle_score(self) -> float:
        return self.lowest_score / 2 + self.highest_score / 2  # their sum might overflow


class Axis:
    """The score axis. All groups share it, so that the shapes of their histograms compare.

    It is logarithmic if every score is positive, and linear otherwise. It spans each group's
    0.1th to 99.9th percentile, and the rare scores beyond that join the bars at its ends.
    """

    def __init__(self, distributions: Sequence[Distribution]) -> None:
        """Each distribution holds one group's sorted scores, and must not be empty."""
        self.logarithmic = all(group.values[0] > 0 for group in distributions)
        lowest = min(group.percentile(0.1) for group in distributions)
        highest = max(group.percentile(99.9) for group in distributions)
        # A linear axis is measured in this unit, so that its length can't overflow or vanish.
        self._unit = max(abs(lowest), abs(highest), 10.0**_MIN_EXPONENT) if lowest or highest else 1
        low = self._to_scale(lowest)
        high = self._to_scale(highest)
        margin = (high - low) / 50
        if margin == 0:  # the scores are all the same, but the axis still needs a length
            margin = 0.5
        self._start = low - margin
        self._length = high - low + 2 * margin

    def position(self, score: float) -> float:
        """Return how far along the axis a score lies, from 0 to 100."""
        percent = 100 * (self._to_scale(score) - self._start) / self._length
        return min(100, max(0, percent))

    def ticks(self) -> list[float]:
        """Return the round scores at which the axis is labelled."""
        low = self._score_at(0)
        high = self._score_at(1)
        if self.logarithmic and high / low > 10:
            return _logarithmic_ticks(low, high)
        return _linear_ticks(low, high)

    def bars(self, distribution: Distribution) -> list[Bar]:
        """Return a bar for each bin that has any of a group's rows. The tallest fills the plot."""
        scores = distribution.values
        inner_edges = [self._score_at(index / _BIN_COUNT) for index in range(1, _BIN_COUNT)]
        # The scores are sorted, so each bin is the slice between two of these offsets.
        offsets = [0, *(bisect_left(scores, edge) for edge in inner_edges), len(scores)]
        max_row_count = max(end - start for start, end in pairwise(offsets))
        bars = []
        for index, (start, end) in enumerate(pairwise(offsets)):
            row_count = end - start
            if row_count == 0:
                continue
            bars.append(
                Bar(
                    left=100 * index / _BIN_COUNT,
                    width=100 / _BIN_COUNT,
                    height=max(1, 100 * row_count / max_row_count),  # so that one row is visible
                    row_count=row_count,
                    lowest_score=float(scores[start]),
                    highest_score=float(scores[end - 1]),
                )
            )
        return bars

    def _to_scale(self, score: float) -> float:
        """Convert a score to the unit in which the axis is evenly spaced."""
        return math.log10(score) if self.logarithmic else score / self._unit

    def _score_at(self, fraction: float) -> float:
        """Return the score that lies this fraction of the way along the axis."""
        scaled = self._start + fraction * self._length
        if self.logarithmic:
            return math.pow(10, max(_MIN_EXPONENT, min(scaled, _MAX_EXPONENT)))
        return max(-sys.float_info.max, min(scaled * self._unit, sys.float_info.max))


def _logarithmic_ticks(low: float, high: float) -> list[float]:
    """Return ticks such as 1, 2, 5, 10, 20, with fewer to a decade the wider the range is."""
    first_exponent = math.floor(math.log10(low))
    end_exponent = min(_MAX_EXPONENT, math.ceil(math.log10(high)) + 1)
    for multiples in ((1, 2, 5), (1, 3), (1,)):
        candidates = []
        for exponent in range(first_exponent, end_exponent):
            candidates += [multiple * 10.0**exponent for multiple in multiples]
        ticks = [tick for tick in candidates if low <= tick <= high]
        if len(ticks) <= _MAX_TICKS:
            break
    # If even one tick to a decade is too many, some decades are skipped.
    return ticks[:: math.ceil(len(ticks) / _MAX_TICKS) or 1]


def _linear_ticks(low: float, high: float) -> list[float]:
    """Return evenly spaced ticks, at the smallest round step that does not give too many."""
    tenth = high / 10 - low / 10  # the whole range might overflow
    if tenth < 10.0**_MIN_EXPONENT:
        return [low]
    unit = 10.0 ** math.floor(math.log10(tenth))
    round_steps = [unit * multiple for multiple in (1, 2, 5, 10, 20)]
    step = next(step for step in round_steps if tenth / step * 10 < _MAX_TICKS)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
