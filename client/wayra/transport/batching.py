"""Checking what callers pass, and cutting it into requests."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, TypeVar

from wayra.protocol.errors import InputError

T = TypeVar("T")
Row = tuple[bytes, ...]

_ROWS_A_REQUEST = 2048
_ROW_OVERHEAD = 8  # special tokens cost as much as a few bytes of text
_LONG_PREMISE = 2000
_PASSAGE_FACTOR = 12  # passages overlap, and each one repeats the hypothesis
_ABSENT = object()


@dataclass(slots=True)
class Batch:
    """Items `start` to `start + size` of a call: a row for each good one, an error for the rest."""

    start: int
    width: int
    values: list[bytes] = field(default_factory=list)
    """The rows end to end. A tuple for each would keep the garbage collector busy."""
    errors: dict[int, InputError] = field(default_factory=dict)
    cost: int = 0
    alone: bool = False
    """Whether this is the whole call."""

    @property
    def rows(self) -> int:
        return len(self.values) // self.width

    @property
    def columns(self) -> list[list[bytes]]:
        return [self.values[column :: self.width] for column in range(self.width)]

    @property
    def size(self) -> int:
        return self.rows + len(self.errors)

    def reject(self, row: int, reason: str) -> None:
        """Turn a row that the server refused into an error."""
        indices = range(self.start, self.start + self.size)
        index = [index for index in indices if index not in self.errors][row]
        self.errors[index] = InputError(reason, index)
        del self.values[row * self.width : (row + 1) * self.width]


@dataclass(frozen=True, slots=True)
class Shape:
    """What each item of a call is: one text, or a pair. `names` are the server's inputs."""

    names: tuple[str, ...]
    passages: bool = False

    def batches(self, items: Iterable[Any], budget: int, text_limit: int) -> Iterator[Batch]:
        """Cut items into batches of about `budget` bytes, reading at most one item ahead."""
        batch = Batch(0, len(self.names))
        single, splits = len(self.names) == 1, self.names[0] == "premise"
        long_premise = -1 if self.passages else _LONG_PREMISE
        encode, count = str.encode, 0
        failures: list[Exception] = []
        for index, item in enumerate(until_failure(items, failures)):
            row: Row | None
            try:
                if single:
                    row = (encode(item),)
                    cost = len(row[0])
                else:
                    # A text or a dict of two would unpack too, into characters or keys.
                    first, second = [] if isinstance(item, (str, dict, set)) else item
                    row = (encode(first), encode(second))
                    cost = len(row[0]) + len(row[1])
                    if splits and len(row[0]) > long_premise:
                        cost *= _PASSAGE_FACTOR
                if cost > text_limit and max(map(len, row)) > text_limit:
                    row, cost = None, 0
            except (TypeError, ValueError):
                row, cost = None, 0
            if count and (batch.cost + cost > budget or count == _ROWS_A_REQUEST):
                yield batch
                batch, count = Batch(index, batch.width), 0
            count += 1
            if row is None:
                batch.errors[index] = InputError(self._fault(item, text_limit), index)
            else:
                batch.values += row
                batch.cost += cost + _ROW_OVERHEAD
        if count:
            batch.alone = batch.start == 0
            yield batch
        if failures:
            raise failures[0]

    def _fault(self, item: Any, text_limit: int) -> str:
        values = [item]
        if len(self.names) > 1:
            is_row = isinstance(item, Iterable) and not isinstance(
                item, str | bytes | Mapping | Set
            )
            values = list(item) if is_row else []
            if len(values) != len(self.names):
                found = f"{len(values)} values" if is_row else type(item).__name__
                return f"expected a ({', '.join(self.names)}) pair, got {found}"
        faults = (text_fault(*named, text_limit) for named in zip(self.names, values, strict=True))
        return next(filter(None, faults))


def until_failure(items: Iterable[T], failures: list[Exception]) -> Iterator[T]:
    """Hold back what an iterable raises, so that the items before it still get their results."""
    try:
        # Not `yield from`, which would close the caller's generator along with this one.
        for item in items:  # noqa: UP028
            yield item
    except Exception as error:
        failures.append(error)


def text_fault(name: str, value: Any, limit: int | None = None) -> str | None:
    """Why a value can't be sent as a text, if it can't."""
    if not isinstance(value, str):
        found = repr(value) if value is None or isinstance(value, float) else type(value).__name__
        return f"the {name} must be a str, not {found}"
    try:
        size = len(value.encode())
    except UnicodeEncodeError as error:
        return f"the {name} is not valid Unicode: a lone surrogate at character {error.start}"
    if limit is not None and size > limit:
        return f"the {name} has {size:,} bytes; the limit is {limit:,}"
    return None


def ordered(name: str, items: Any) -> Iterable[Any]:
    """Refuse what can be iterated, but not into the items that the caller means."""
    if hasattr(items, "columns") or hasattr(items, "column_names"):
        raise InputError(f"{name} is a table; pass one column, or zip() two of them into pairs")
    scalar = not hasattr(items, "__iter__") or getattr(items, "ndim", None) == 0
    if scalar or isinstance(items, str | bytes | Mapping | Set):
        raise InputError(
            f"{name} must be a list or other ordered iterable, not {type(items).__name__}"
        )
    return items  # type: ignore[no-any-return]


def with_contexts(texts: Iterable[Any], contexts: Any) -> Iterator[tuple[Any, Any]]:
    """Pair each text with its own context, or with the one that all share."""
    if isinstance(contexts, str):
        yield from ((text, contexts) for text in texts)
        return
    pairs = zip_longest(texts, ordered("contexts", contexts), fillvalue=_ABSENT)
    for index, (text, context) in enumerate(pairs):
        if text is _ABSENT or context is _ABSENT:
            shorter = "texts" if text is _ABSENT else "contexts"
            raise InputError(f"texts and contexts differ in number: {shorter} end after {index}")
        yield text, context


def positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 < value < 2**63:
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
    return operator.index(value)
