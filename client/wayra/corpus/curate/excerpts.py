"""Finding example texts for `wayra report`, at fixed percentiles of each group's scores.

A group is the rows that share a value of the `--by` field. The report's first pass over the corpus
keeps only scores. This second pass looks for rows that have the score of each wanted percentile,
and keeps the start of their texts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wayra.corpus.curate.distribution import Distribution
from wayra.corpus.curate.scan import scan
from wayra.corpus.curate.scores import ScoreReader
from wayra.corpus.read import readers
from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol import chat

_PERCENTILES = (1, 5, 15, 25, 33, 42, 51, 58, 70, 85, 95, 99)
"""There are four in each of the report's buckets, which are cut at the 30th and the 60th."""
_MAX_EXCERPT_CHARACTERS = 600


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The start of one row's text, with what the report shows beside it."""

    score: float
    text: str
    full_length: int
    """The number of characters in the whole text."""
    question: str
    """The start of the user's first turn, if the text is the replies of a chat."""
    location: str
    """Where the row is, such as "a.jsonl, line 1,024"."""


def read_excerpt(
    rows: Rows, index: int, source: Source, text_field: Field, score: float
) -> Excerpt | None:
    """Return an excerpt of one row in a batch, or None if that row has no text.

    The text of a chat is the assistant's turns.
    """
    (value,) = rows.pick(slice(index, index + 1)).values(text_field)
    text = chat.prose(value)
    if not isinstance(text, str):
        return None
    question = chat.question(value)
    if len(question) > _MAX_EXCERPT_CHARACTERS:
        question = f"{question[:_MAX_EXCERPT_CHARACTERS]}…"
    return Excerpt(
        score=score,
        text=text[:_MAX_EXCERPT_CHARACTERS],
        full_length=len(text),
        question=question,
        location=f"{source.label}, {rows.unit} {rows.row_numbers[index]:,}",
    )


def find_percentile_excerpts(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    *,
    score_reader: ScoreReader,
    text_field: Field,
    distributions: Mapping[str, Distribution],
    quiet: bool,
) -> dict[str, list[Excerpt]]:
    """Return the excerpts of each group in `distributions`, lowest score first.

    Of rows with equal scores, the first that has a text is taken, so the same corpus always gives
    the same excerpts. Reading stops as soon as all are found.
    """
    wanted_scores: dict[str, set[float]] = {}
    excerpts: dict[str, list[Excerpt]] = {}
    for name, distribution in distributions.items():
        wanted_scores[name] = {distribution.percentile(percent) for percent in _PERCENTILES}
        excerpts[name] = []

    fields = (*read_options.fields, text_field)
    for rows, source in scan(
        sources, replace(read_options, fields=fields, fields_only=True), quiet
    ):
        scores = score_reader.read(rows, source)
        for name in scores.groups.keys() & wanted_scores.keys():
            wanted = wanted_scores[name]
            members = scores.groups[name]
            matches = members[np.isin(scores.values[members], list(wanted))]
            for index in matches.tolist():
                score = float(scores.values[index])
                if score not in wanted:  # an earlier row of this batch had the same score
                    continue
                excerpt = read_excerpt(rows, index, source, text_field, score)
                if excerpt is not None:
                    wanted.remove(score)
                    excerpts[name].append(excerpt)
        if not any(wanted_scores.values()):
            break

    for group_excerpts in excerpts.values():
        group_excerpts.sort(key=lambda excerpt: excerpt.score)
    return excerpts
