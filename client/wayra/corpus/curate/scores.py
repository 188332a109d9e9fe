"""Reading scores back from scored rows, group by group, and their exact distribution."""

import math
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wayra.corpus.read import json_text, readers
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol import MEASURES
from wayra.protocol.errors import InputError
from wayra.terminal import printable, progress_bar

if TYPE_CHECKING:  # DuckDB is slow to import
    from wayra.corpus.curate.where import Where

Floats: TypeAlias = NDArray[np.float64]

BUCKETS = ("head", "middle", "tail")
BUCKET_EDGES = (30, 60)
"""CCNet's percentiles."""
EVERYTHING, NO_GROUP = "all", "(none)"
_GROUP_LIMIT = 100_000
_NUMERIC = {float, int, type(None)}


@dataclass(frozen=True, slots=True)
class Scores:
    """The scores of a run of rows. NaN stands for a row with none."""

    values: Floats
    tokens: Floats
    groups: dict[str, NDArray[np.intp]]
    """Which rows are in each group."""
    failed: NDArray[np.intp]
    """The part of the condition that each row fails, or -1. A row that fails has no score."""


@dataclass(frozen=True, slots=True)
class Measure:
    """Which number is looked at, and what the rows are grouped by."""

    field: Field | None
    by: Field | None
    where: "Where | None" = None

    @property
    def tokens(self) -> Field:
        """The token count that was written together with the score, under the same prefix."""
        path = self.field.path if self.field else ""
        prefixes = (path.removesuffix(name) for name in MEASURES if path.endswith(name))
        prefix = min(prefixes, key=len, default="")
        return Field(f"{prefix}n_tokens", "", required=False)

    @property
    def fields(self) -> tuple[Field, ...]:
        named = self.field, self.tokens, self.by, *(self.where.fields if self.where else ())
        return tuple(filter(None, named))

    def scores(self, rows: Rows, source: Source) -> Scores:
        label = source.label
        for place, fault in rows.faults.items():
            raise InputError(f"{label}, {rows.unit} {place}: {fault.reason}")
        failed = self.where.failures(rows, source) if self.where else np.full(len(rows), -1)
        values = np.full(len(rows), np.nan)
        if self.field:
            values = np.where(failed < 0, _numbers(rows, self.field, label), values)
        tokens = _numbers(rows, self.tokens, label)
        groups = _groups(rows.values(self.by)) if self.by else {EVERYTHING: np.arange(len(rows))}
        return Scores(values, np.nan_to_num(tokens), groups, failed)


class Distribution:
    """One group's scores, at 16 bytes a row."""

    def __init__(self) -> None:
        self.unscored = 0
        self._buffer = bytearray()

    def add(self, values: Floats, tokens: Floats) -> None:
        scored = ~np.isnan(values)
        self.unscored += len(values) - int(scored.sum())
        self._buffer += np.stack([values[scored], tokens[scored]], axis=1).tobytes()

    def close(self) -> None:
        # As a complex number, a score and its tokens sort together, in place, with no index.
        pairs = np.frombuffer(self._buffer, np.complex128)
        pairs.sort()
        self.values, self.tokens = pairs.real, pairs.imag

    def __len__(self) -> int:
        return len(self._buffer) // 16

    def percentile(self, percent: float) -> float:
        """The lowest score that this share of the rows do not exceed."""
        rank = math.ceil(Fraction(str(percent)) * len(self) / 100)
        return float(self.values[rank - 1]) if rank else -math.inf

    def rank(self, value: float) -> int:
        """How many rows score no more than this."""
        return bisect_right(self.values, value)  # numpy's own search would copy the strided array

    def up_to(self, value: float) -> tuple[int, int]:
        """How many rows and tokens score no more than this."""
        rows = self.rank(value)
        return rows, int(self.tokens[:rows].sum())


def scan(
    sources: Sequence[Source], read_options: readers.ReadOptions, quiet: bool
) -> Iterator[tuple[Rows, Source]]:
    """Every run of rows with its source, under a progress bar."""
    with progress_bar([source.size for source in sources], quiet=quiet) as bar:
        for source in sources:
            done = 0.0
            for rows, offset in readers.read(source, read_options):
                yield rows, source
                bar.update(offset - done)
                done = offset


def distributions(
    sources: Sequence[Source], read_options: readers.ReadOptions, measure: Measure, quiet: bool
) -> dict[str, Distribution]:
    found: defaultdict[str, Distribution] = defaultdict(Distribution)
    for rows, source in scan(sources, replace(read_options, fields_only=True), quiet):
        scores = measure.scores(rows, source)
        for name, members in scores.groups.items():
            found[name].add(scores.values[members], scores.tokens[members])
        require_few(len(found))
    for each in found.values():
        each.close()
    return dict(found)


def require_few(groups: int) -> None:
    if groups > _GROUP_LIMIT:
        raise InputError(f"--by gives over {_GROUP_LIMIT:,} groups; name a field with fewer values")


def _numbers(rows: Rows, field: Field, label: str) -> Floats:
    values = rows.values(field)
    if not set(map(type, values)) <= _NUMERIC:
        for index, value in enumerate(values):
            if value is ABSENT and field.required:
                names = rows.pick(slice(index, index + 1)).names()
                raise field.missing(f"{label}, {rows.unit} {rows.row_numbers[index]},", names)
            try:
                values[index] = None if value in (None, ABSENT, "") else float(value)
            except (TypeError, ValueError):
                where = f"{label}, {rows.unit} {rows.row_numbers[index]}"
                raise InputError(
                    printable(f'{where}: "{field.path}" is {value!r:.40}, not a number like 1234.5')
                ) from None
    numbers = np.array(values, np.float64)
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def _groups(values: list[Any]) -> dict[str, NDArray[np.intp]]:
    if set(map(type, values)) != {str}:
        values = list(map(_group_name, values))
    # A row tagged "ES" would otherwise be alone in its group, and so its very best.
    names = {each: unicodedata.normalize("NFKC", each).strip().lower() for each in set(values)}
    members = defaultdict(list)
    for index, value in enumerate(values):
        members[names[value] or NO_GROUP].append(index)
    return {name: np.array(indices) for name, indices in members.items()}


def _group_name(value: Any) -> str:
    """Text, so that shards of different formats agree on it."""
    if value is None or value is ABSENT:
        return NO_GROUP
    return value if isinstance(value, str) else json_text.dumps(value).decode().strip('"')
