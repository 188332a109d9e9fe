"""The geometry of the report's histograms, in percent of their width and height."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from wayra.corpus.curate.scores import Distribution

_BINS = 72
_MOST_TICKS = 9


@dataclass(frozen=True, slots=True)
class Bar:
    left: float
    width: float
    height: float
    rows: int
    low: float
    high: float


class Axis:
    """Shared by all groups, so that their shapes compare. The rarest scores join the end bars."""

    def __init__(self, groups: Sequence[Distribution]) -> None:
        low = min(group.percentile(0.1) for group in groups)
        high = max(group.percentile(99.9) for group in groups)
        self.logarithmic = min(group.values[0] for group in groups) > 0
        low, high = self._scaled(low), self._scaled(high)
        margin = (high - low) / 50 or max(abs(low) / 10, 0.5)
        self._low, self._span = low - margin, high - low + 2 * margin

    def position(self, value: float) -> float:
        return min(100, max(0, 100 * (self._scaled(value) - self._low) / self._span))

    def ticks(self) -> list[float]:
        low, high = self._value(0), self._value(1)
        if self.logarithmic and high / low > 10:
            powers = range(math.floor(math.log10(low)), min(308, math.ceil(math.log10(high)) + 1))
            for steps in ((1, 2, 5), (1, 3), (1,)):
                values = [step * 10.0**power for power in powers for step in steps]
                ticks = [value for value in values if low <= value <= high]
                if len(ticks) <= _MOST_TICKS:
                    break
            return ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
        unit = 10.0 ** math.floor(math.log10(high - low) - 1)
        step = next(unit * n for n in (1, 2, 5, 10, 20) if (high - low) / (unit * n) < _MOST_TICKS)
        return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]

    def bars(self, group: Distribution) -> list[Bar]:
        inner = [self._value(index / _BINS) for index in range(1, _BINS)]
        ends = [0, *(bisect_left(group.values, edge) for edge in inner), len(group)]
        tallest = max(end - start for start, end in pairwise(ends))
        bars = []
        for index, (start, end) in enumerate(pairwise(ends)):
            if rows := end - start:
                box = 100 * index / _BINS, 100 / _BINS, max(1, 100 * rows / tallest)
                bars.append(Bar(*box, rows, *group.values[[start, end - 1]].tolist()))
        return bars

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.logarithmic else value

    def _value(self, share: float) -> float:
        scaled = self._low + share * self._span
        return 10.0 ** min(scaled, 308) if self.logarithmic else scaled
