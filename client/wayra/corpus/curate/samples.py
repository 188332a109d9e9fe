"""Finding the texts that stand at given percentiles of each group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wayra.corpus.curate.scores import Distribution, Measure, scan
from wayra.corpus.read import readers
from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol import chat

_PERCENTILES = (1, 5, 15, 25, 33, 42, 51, 58, 70, 85, 95, 99)
_EXCERPT = 600


@dataclass(frozen=True, slots=True)
class Sample:
    score: float
    excerpt: str
    length: int
    place: str


def read(rows: Rows, source: Source, index: int, text: Field, score: float) -> Sample | None:
    """None if that row holds no text."""
    (content,) = map(chat.prose, rows.pick(slice(index, index + 1)).values(text))
    if not isinstance(content, str):
        return None
    place = f"{source.label}, {rows.unit} {rows.row_numbers[index]:,}"
    return Sample(score, content[:_EXCERPT], len(content), place)


def find(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    measure: Measure,
    text: Field,
    groups: Mapping[str, Distribution],
    quiet: bool,
) -> dict[str, list[Sample]]:
    """Each group's samples, lowest score first. The same corpus always gives the same ones."""
    missing = {name: set(map(group.percentile, _PERCENTILES)) for name, group in groups.items()}
    found: dict[str, list[Sample]] = {name: [] for name in groups}
    read_options = replace(read_options, fields=(*read_options.fields, text), fields_only=True)
    for rows, source in scan(sources, read_options, quiet):
        scores = measure.scores(rows, source)
        for name in scores.groups.keys() & missing.keys():
            members = scores.groups[name]
            for index in members[np.isin(scores.values[members], list(missing[name]))].tolist():
                if (score := float(scores.values[index])) not in missing[name]:
                    continue
                if sample := read(rows, source, index, text, score):
                    missing[name].remove(score)
                    found[name].append(sample)
        if not any(missing.values()):
            break
    return {name: sorted(each, key=lambda sample: sample.score) for name, each in found.items()}
