"""The exact distribution of scores in each group of a corpus.

A group is the rows that share a value of the `--by` field, or all rows if there is no `--by`.
`wayra filter` uses the distributions to turn percentiles into scores, and `wayra report` draws
them. Every score is held in memory with its token count, which takes 16 bytes a row.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Self

import numpy as np

from wayra.corpus.curate.groups import check_group_count
from wayra.corpus.curate.scan import scan
from wayra.corpus.curate.scores import Floats, ScoreReader
from wayra.corpus.read import readers
from wayra.corpus.read.sources import Source

BUCKETS = ("head", "middle", "tail")
"""These are CCNet's names for the rows with low, middling and high scores."""
BUCKET_PERCENTILES = (30, 60)
"""The head ends at the first of these percentiles and the middle at the second, as in CCNet."""

_BYTES_PER_ROW = 16


class Distribution:
    """The scores of one group. Call `add` for each batch, then `sort` once, and then query it.

    Its length is the number of rows that have a score.
    """

    values: Floats
    """The scores in ascending order. `sort` sets this."""
    tokens: Floats
    """The token count of the row behind each of `values`. `sort` sets this."""

    def __init__(self) -> None:
        self.unscored_rows = 0
        self.spellings: set[str] = set()
        """The ways in which the rows spell the group's name, such as "2020" and "2020.0"."""
        self._pairs = bytearray()  # a score and a token count for each row, both as float64

    @classmethod
    def pooled(cls, distributions: Iterable[Self]) -> Self:
        """Return the sorted distribution of several groups' rows together."""
        pooled = cls()
        for distribution in distributions:
            pooled._pairs += distribution._pairs
        pooled.sort()
        return pooled

    def __len__(self) -> int:
        return len(self._pairs) // _BYTES_PER_ROW

    def add(self, values: Floats, tokens: Floats) -> None:
        """Add some rows' scores and token counts. A row whose score is NaN is only counted."""
        is_scored = ~np.isnan(values)
        self.unscored_rows += len(values) - int(is_scored.sum())
        self._pairs += np.stack([values[is_scored], tokens[is_scored]], axis=1).tobytes()

    def sort(self) -> None:
        """Sort the rows by score. No row can be added afterwards."""
        # Viewed as one complex number, a score and its token count sort together and in place,
        # which saves the memory of an index array and of a copy.
        pairs = np.frombuffer(self._pairs, np.complex128)
        pairs.sort()
        self.values = pairs.real
        self.tokens = pairs.imag

    def percentile(self, percent: float) -> float:
        """Return the lowest score that `percent` percent of the rows do not exceed.

        This is the nearest-rank method. The 0th percentile is -inf, as is any of an empty group.
        """
        # The arithmetic is exact, because a rounding error could move the rank up by one.
        rank = math.ceil(Fraction(str(percent)) * len(self) / 100)
        if rank == 0:
            return -math.inf
        return float(self.values[rank - 1])

    def rows_up_to(self, score: float) -> int:
        """Count the rows whose score is `score` or lower."""
        return bisect_right(self.values, score)  # np.searchsorted would copy the strided array

    def tokens_up_to(self, score: float) -> int:
        """Count the tokens of the rows whose score is `score` or lower."""
        return int(self.tokens[: self.rows_up_to(score)].sum())


def read_distributions(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    score_reader: ScoreReader,
    quiet: bool,
) -> dict[str, Distribution]:
    """Read the whole corpus once, and return each group's sorted distribution by its name."""
    distributions: defaultdict[str, Distribution] = defaultdict(Distribution)
    search = score_reader.field_search()
    for rows, source in scan(sources, replace(read_options, fields_only=True), quiet):
        search.add(rows, source)
        scores = score_reader.read(rows, source)
        for name, members in scores.groups.items():
            distributions[name].add(scores.values[members], scores.tokens[members])
        for spelling, name in scores.spellings.items():
            distributions[name].spellings.add(spelling)
        check_group_count(len(distributions))
    search.finish()
    for distribution in distributions.values():
        distribution.sort()
    return dict(distributions)
