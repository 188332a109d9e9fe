"""Junk against the score: how many rows lie where, and texts to read from each corner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wayra.corpus.curate.samples import Sample, read
from wayra.corpus.curate.scores import Distribution, Measure, scan
from wayra.corpus.read import readers
from wayra.corpus.read.fields import Field
from wayra.corpus.read.sources import Source
from wayra.protocol.schema import Array

BINS = 10
_SAMPLES = 3
_ENDS = 2
"""Tenths at each end of the scores that count as a corner."""


@dataclass
class Corners:
    grid: Array = field(default_factory=lambda: np.zeros((BINS, BINS), np.int64))
    """Rows by tenth of junk, and by tenth of their group's scores."""
    samples: dict[tuple[bool, bool], list[tuple[float, float, Sample]]] = field(
        default_factory=dict
    )
    """By whether junk and the score are high: a lot, the junk, and the text."""


def find(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    measure: Measure,
    text: Field,
    groups: Mapping[str, Distribution],
    quiet: bool,
) -> Corners | None:
    """None if the rows have no junk. Scores are ranked within their group, so that all compare."""
    junk = Field(measure.tokens.path.removesuffix("n_tokens") + "junk", "", required=False)
    read_options = replace(
        read_options, fields=(*read_options.fields, text, junk), fields_only=True
    )
    found, chance, edges = Corners(), np.random.default_rng(0), dict[str, list[float]]()
    for rows, source in scan(sources, read_options, quiet):
        if not rows.has(junk):
            if rows and not found.grid.any():
                return None
            continue
        scores, tenth = measure.scores(rows, source), np.zeros(len(rows), int)
        junks = Measure(junk, None).scores(rows, source).values
        for name in scores.groups.keys() & groups.keys():
            if name not in edges:
                edges[name] = [groups[name].percentile(n * 100 / BINS) for n in range(1, BINS)]
            members = scores.groups[name]
            tenth[members] = np.searchsorted(edges[name], scores.values[members])
        known = ~np.isnan(scores.values + junks)
        level = np.clip(np.nan_to_num(junks) * BINS, 0, BINS - 1).astype(int)
        np.add.at(found.grid, (level[known], tenth[known]), 1)
        lots = chance.random(len(rows))
        for corner in ((False, False), (False, True), (True, False), (True, True)):
            side = tenth >= BINS - _ENDS if corner[1] else tenth < _ENDS
            inside = np.flatnonzero(known & side & ((junks >= 0.5) == corner[0]))
            drawn = found.samples.setdefault(corner, [])
            for index in inside[lots[inside].argsort()[:_SAMPLES]].tolist():
                if sample := read(rows, source, index, text, scores.values[index]):
                    drawn.append((lots[index], junks[index], sample))
            drawn[:] = sorted(drawn, key=lambda each: each[0])[:_SAMPLES]
    return found if found.grid.any() else None
