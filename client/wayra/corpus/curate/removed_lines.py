"""Finding a few pages that cleaning changed, so that `wayra report` can show what they lost.

A cleaned shard holds only the lines that stayed. So its record is followed back to the input of the
job that cleaned it, and the same pages are found there and cleaned again. Nothing that was removed
is stored with a corpus, and only rows that the report counts are shown.

*Cleaning* removes lines such as menus from a text, here called a *page*. A *shard* is an output
file, and the *record* beside it names the input and the settings that it was made from.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np

from wayra.corpus.cleaning import pages
from wayra.corpus.cleaning.step import FIELD_NAME
from wayra.corpus.curate.scores import ScoreReader, row_location
from wayra.corpus.read import formats, readers
from wayra.corpus.read import sources as source_finder
from wayra.corpus.read.fields import Field
from wayra.corpus.read.sources import Source
from wayra.corpus.write import mixing
from wayra.corpus.write.record import CLEANING_VERSION_KEY, Record
from wayra.protocol.errors import WayraError

_PAGES = 4
_MAX_SHARDS = 4
_MAX_EARLIER_JOBS = 8
_MAX_SEARCHED_CHARACTERS = 100_000_000
"""The search of one input stops after this much, which a sample's first rows seldom lie beyond."""
_SHOWN_LINES_AT_EACH_END = 6
"""Of a longer run of lines that all stayed, or all went, the middle is only counted."""
_MAX_RUNS = 40
_MAX_LINE_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class LineRun:
    """Neighbouring lines that all stayed, or were all removed."""

    is_kept: bool
    first_lines: list[str]
    hidden_count: int
    """The number of lines between `first_lines` and `last_lines`, which are not shown."""
    last_lines: list[str]


@dataclass(frozen=True, slots=True)
class MarkedPage:
    """A page as it was before cleaning."""

    location: str
    """Where its cleaned row is, such as "a.jsonl, line 12"."""
    removed: float
    """The share of the page's characters that cleaning removed."""
    runs: list[LineRun]
    """The page's lines in order, without the blank ones."""
    hidden_runs: int
    """The number of further runs, which are not shown."""


@dataclass(frozen=True, slots=True)
class _CleanedRow:
    location: str
    removed: float


def find_marked_pages(
    sources: Sequence[Source], read_options: readers.ReadOptions, score_reader: ScoreReader
) -> list[MarkedPage]:
    """Return the first few pages that lost lines, if their inputs are still unchanged."""
    found: list[MarkedPage] = []
    for source in sources[:_MAX_SHARDS]:
        try:
            if cleaning_job := _find_cleaning_job(source):
                original, settings = cleaning_job
                wanted = _first_cleaned_rows(source, settings, read_options, score_reader)
                found += islice(_mark_originals(original, settings, wanted), _PAGES - len(found))
        except WayraError:
            continue  # The inputs may be gone, and the report is of use without these pages.
        if len(found) == _PAGES:
            break
    return found


def _find_cleaning_job(source: Source) -> tuple[Source, dict[str, Any]] | None:
    """Return the input and the settings of the job that cleaned a shard's rows, if one did."""
    for _ in range(_MAX_EARLIER_JOBS):
        record = mixing.record_of_source(source)
        earlier = _unchanged_input(record, source) if record else None
        if record is None or earlier is None:
            return None
        if record.settings.get(CLEANING_VERSION_KEY) == pages.VERSION:
            return earlier, record.settings
        source = earlier
    return None


def _unchanged_input(record: Record, shard: Source) -> Source | None:
    """Return the file that a shard was made from, if it is still as it was.

    A record may come from anyone, so it can't send the report to a store that was not named.
    """
    if record.origin is None or record.settings.get("--whole-files"):
        return None
    if "://" in record.origin and _store(record.origin) != _store(shard.origin or ""):
        return None
    found = source_finder.find([record.origin], formats.parse(record.settings["--format"]))
    return found[0] if found[0].stamp == record.input_stamp else None


def _store(url: str) -> list[str]:
    """Return a URL's scheme and its host or bucket."""
    return url.split("/")[:3]


def _first_cleaned_rows(
    source: Source,
    settings: dict[str, Any],
    read_options: readers.ReadOptions,
    score_reader: ScoreReader,
) -> dict[str, _CleanedRow]:
    """Return the scored rows of a shard's first batch that lost lines, by their texts."""
    text_field = Field(settings["--text-field"], "--text-field")
    removed_field = Field((settings.get("--prefix") or "") + FIELD_NAME, "--prefix")
    wanted = {}
    for rows, _ in islice(readers.read(source, read_options), 1):
        has_score = ~np.isnan(score_reader.read(rows, source).values)
        texts, shares = rows.values(text_field), rows.values(removed_field)
        for index in np.flatnonzero(has_score).tolist():
            if isinstance(texts[index], str) and isinstance(shares[index], str | float):
                removed = float(shares[index] or 0)  # a CSV cell is text
                if 0 < removed < 1:
                    wanted[texts[index]] = _CleanedRow(row_location(rows, index, source), removed)
    return wanted


def _mark_originals(
    original: Source, settings: dict[str, Any], wanted: dict[str, _CleanedRow]
) -> Iterator[MarkedPage]:
    """Yield the pages of an input that cleaning turns into one of the wanted texts."""
    field = Field(settings["--text-field"], "--text-field")
    quotes = False if settings.get("--no-quotes") else None
    read_options = readers.ReadOptions((field,), settings.get("--encoding"), quotes)
    # A row's `removed` tells how long its page was, which rules out most pages without cleaning.
    lengths = {round(len(text) / (1 - row.removed)) for text, row in wanted.items()}
    searched_characters = 0
    for rows, _ in readers.read(original, read_options):
        if not wanted or searched_characters > _MAX_SEARCHED_CHARACTERS:
            return
        texts = [text for text in rows.values(field) if isinstance(text, str)]
        searched_characters += sum(map(len, texts))
        for text in texts:
            if len(text) in lengths and (row := wanted.pop(pages.clean_texts([text])[0], None)):
                runs = _line_runs(text)
                yield MarkedPage(row.location, row.removed, runs[:_MAX_RUNS], len(runs[_MAX_RUNS:]))


def _line_runs(text: str) -> list[LineRun]:
    (marks,) = pages.mark_lines([text])
    filled = [pair for pair in zip(text.split("\n"), marks, strict=True) if pair[0].strip()]
    runs = []
    for is_kept, pairs in groupby(filled, lambda pair: pair[1]):
        lines = [_shorten(line) for line, _ in pairs]
        shown = _SHOWN_LINES_AT_EACH_END
        if len(lines) > 3 * shown:
            runs.append(LineRun(is_kept, lines[:shown], len(lines) - 2 * shown, lines[-shown:]))
        else:
            runs.append(LineRun(is_kept, lines, 0, []))
    return runs


def _shorten(line: str) -> str:
    return line if len(line) <= _MAX_LINE_CHARACTERS else line[:_MAX_LINE_CHARACTERS] + " …"
