"""The section of `wayra report` that sets each row's `junk` signal against its score.

`junk` is a number from 0 to 1 that `wayra signals` adds to a row. The section has a 10 by 10 grid
that counts rows by their junk and by the decile of their score. Deciles are taken within each
group of `--by`, such as a language, so that rows of all groups compare.

It also shows a few random texts from each of the grid's four corners: junk or clean, with a low
or a high score. To draw them in one pass, every row gets a random key, and each corner keeps the
rows with the lowest keys.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wayra.corpus.curate.distribution import Distribution
from wayra.corpus.curate.excerpts import Excerpt, read_excerpt
from wayra.corpus.curate.scan import scan
from wayra.corpus.curate.scores import BatchScores, ScoreReader
from wayra.corpus.read import readers
from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol.schema import Array

_GRID_SIZE = 10
_EXAMPLES_PER_CORNER = 3
_DECILES_PER_CORNER = 2
"""A corner covers this many deciles at the low or the high end of the scores."""
_JUNK_THRESHOLD = 0.5


class Corner(NamedTuple):
    """One of the four corners of the grid."""

    is_junk: bool
    has_high_score: bool

    def contains(self, junk: Array, score_deciles: Array) -> Array:
        """Return a mask of the rows that lie in this corner."""
        if self.has_high_score:
            is_at_end = score_deciles >= _GRID_SIZE - _DECILES_PER_CORNER
        else:
            is_at_end = score_deciles < _DECILES_PER_CORNER
        mask: Array = is_at_end & ((junk >= _JUNK_THRESHOLD) == self.is_junk)
        return mask


@dataclass(frozen=True, slots=True)
class Example:
    """A text that is shown for a corner."""

    random_key: float
    junk: float
    excerpt: Excerpt


class JunkGrid:
    """The grid's counts and its corners' examples, which grow as batches of rows are added."""

    def __init__(self, distributions: Mapping[str, Distribution], text_field: Field) -> None:
        """`distributions` has the scores of each group, from an earlier pass over the corpus."""
        self.counts = np.zeros((_GRID_SIZE, _GRID_SIZE), np.int64)
        """`counts[i, j]` is the number of rows with junk in the i-th tenth and score decile j."""
        self.examples: dict[Corner, list[Example]] = {
            Corner(is_junk=False, has_high_score=False): [],
            Corner(is_junk=False, has_high_score=True): [],
            Corner(is_junk=True, has_high_score=False): [],
            Corner(is_junk=True, has_high_score=True): [],
        }
        self._distributions = distributions
        self._text_field = text_field
        self._decile_edges: dict[str, list[float]] = {}
        self._rng = np.random.default_rng(0)  # the same corpus always gives the same report

    @property
    def is_empty(self) -> bool:
        return not self.counts.any()

    def add(self, rows: Rows, source: Source, scores: BatchScores, junk: Array) -> None:
        """Add a batch of rows. A row whose score or junk is NaN is left out."""
        has_both = ~np.isnan(scores.values) & ~np.isnan(junk)
        deciles = self._score_deciles(scores)
        junk_bins = (
            (np.nan_to_num(junk).clip(0, 1) * _GRID_SIZE).astype(int).clip(max=_GRID_SIZE - 1)
        )
        np.add.at(self.counts, (junk_bins[has_both], deciles[has_both]), 1)

        keys = self._rng.random(len(rows))
        for corner, examples in self.examples.items():
            members = np.flatnonzero(has_both & corner.contains(junk, deciles))
            candidates = members[keys[members].argsort()[:_EXAMPLES_PER_CORNER]]
            for index in candidates.tolist():
                excerpt = read_excerpt(rows, index, source, self._text_field, scores.values[index])
                if excerpt is not None:
                    examples.append(Example(keys[index], junk[index], excerpt))
            examples.sort(key=lambda example: example.random_key)
            del examples[_EXAMPLES_PER_CORNER:]

    def _score_deciles(self, scores: BatchScores) -> Array:
        """Return the decile of each row's score within its group, from 0 to 9."""
        deciles = np.zeros(len(scores.values), int)
        for name in scores.groups.keys() & self._distributions.keys():
            if name not in self._decile_edges:
                distribution = self._distributions[name]
                self._decile_edges[name] = [
                    distribution.percentile(edge * 100 / _GRID_SIZE)
                    for edge in range(1, _GRID_SIZE)
                ]
            members = scores.groups[name]
            deciles[members] = np.searchsorted(self._decile_edges[name], scores.values[members])
        return deciles


def build_junk_grid(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    *,
    score_reader: ScoreReader,
    text_field: Field,
    distributions: Mapping[str, Distribution],
    quiet: bool,
) -> JunkGrid | None:
    """Read the corpus and return its grid, or None if the rows have no `junk` field."""
    junk_field = score_reader.sibling_field("junk")
    junk_reader = ScoreReader(junk_field, group_field=None)
    fields = (*read_options.fields, text_field, junk_field)
    grid = JunkGrid(distributions, text_field)
    for rows, source in scan(
        sources, replace(read_options, fields=fields, fields_only=True), quiet
    ):
        if rows.has(junk_field):
            scores = score_reader.read(rows, source)
            grid.add(rows, source, scores, junk_reader.read(rows, source).values)
        elif rows and grid.is_empty:
            return None  # the first rows have no junk, so the rest is not worth reading
    return None if grid.is_empty else grid
