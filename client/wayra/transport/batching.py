"""Checking what callers pass, and cutting it into requests."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeVar

from wayra.protocol import names
from wayra.protocol.constants import BYTES_A_TOKEN
from wayra.protocol.errors import InputError
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Schema
from wayra.transport.buffers import Buffer

T = TypeVar("T")
Row = tuple[bytes, ...]

_ROWS_A_REQUEST = 2048
_ROW_OVERHEAD = 8  # special tokens cost as much as a few bytes of text
_PASSAGE_FACTOR = 12  # passages overlap, and each one repeats the other text
_MOST_BYTES_A_TOKEN = 5  # of prose, so that a longer context is unlikely to fit the window
_SHARED_FACTOR = 4  # what the model reads once must still be tokenized each time
_UNREAD_FACTOR = 8  # what the model never reads must still travel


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
    buffer: Buffer | None = None
    """In place of `values`, where the texts came as one."""

    @property
    def rows(self) -> int:
        return len(self.values) // self.width if self.buffer is None else len(self.buffer)

    @property
    def columns(self) -> list[list[bytes]]:
        return [self.values[column :: self.width] for column in range(self.width)]

    @property
    def size(self) -> int:
        return self.rows + len(self.errors)

    def reject(self, rows: list[int], reason: str, kind: type[InputError] = InputError) -> None:
        """Turn the rows that the server refused into errors."""
        if self.buffer:
            self.values, self.buffer = self.buffer.texts(), None
        indices = [n for n in range(self.start, self.start + self.size) if n not in self.errors]
        for row in sorted(rows, reverse=True):
            self.errors[indices[row]] = kind(reason, indices[row])
            del self.values[row * self.width : (row + 1) * self.width]


class Job:
    """Items for a task: each is one text, or a tuple of the inputs named in `texts`, or its error.

    For a student, a `Buffer` among the items stands for all its texts.
    """

    def __init__(
        self,
        schema: Schema,
        items: Iterable[Any],
        options: Mapping[str, Any],
        texts: tuple[str, ...] = (),
        outputs: Sequence[str] = (),
        model: str | None = None,
    ) -> None:
        if model is not None and not isinstance(model, str):
            raise InputError(f"model must be the name of a served model, not {model!r}")
        self.schema, self.items, self.texts = schema, items, texts or schema.required
        self.model, self.served_as = model, names.served_as(schema.name, model)
        self.options: dict[str, float] = {}
        for each in schema.options:
            value = options.get(each.name)
            if each.dtype == "bool" and value:
                self.options[each.name] = True
            elif each.dtype != "bool" and value is not None:
                check = positive if each.dtype == "int64" else _share
                self.options[each.name] = check(each.name, value)
        asked = (
            detail for name, detail in schema.details_by_option.items() if name in self.options
        )
        self.outputs = [*(outputs or (each.name for each in schema.results)), *asked]
        self.plain = not self.options and self.texts == schema.required
        """Whether a direct model may answer it."""

    def batches(self, model: ModelInfo, text_limit: int) -> Iterator[Batch]:
        """Cut the items into batches of about `batch_bytes`, reading at most one item ahead."""
        budget, read = model.batch_bytes, text_limit
        if truncates := self.schema.truncates and not model.student:
            read = BYTES_A_TOKEN * int(self.schema.most_tokens(self.options, model.window))
        batch, single = Batch(0, len(self.texts)), len(self.texts) == 1
        wide = len(self.texts) > 2
        split_above, encode, count = self.schema.split_above(self.options), str.encode, 0
        shares = model.shares_contexts and self.texts[1:] == (self.schema.shared,)
        shared_below = _MOST_BYTES_A_TOKEN * model.window * shares
        failures: list[Exception] = []
        for item in until_failure(self.items, failures):
            row: Row | None
            spared = 0
            try:
                if single:
                    row = (encode(item),)
                    cost = len(row[0])
                elif wide:
                    row = tuple(map(encode, item))
                    cost = sum(map(len, row))
                else:
                    first, second = item if type(item) is tuple or _is_sequence(item) else []
                    row = (encode(first), encode(second))
                    cost = len(row[0]) + len(row[1])
                    if len(row[1]) < shared_below and [row[1]] == batch.values[-1:]:
                        spared = len(row[1]) - len(row[1]) // _SHARED_FACTOR
                    if len(row[0]) > split_above:
                        cost *= _PASSAGE_FACTOR
                if cost > read:
                    if max(map(len, row)) > text_limit:
                        row, cost = None, 0
                    elif truncates:
                        cost = max(read, cost // _UNREAD_FACTOR)
            except (TypeError, ValueError):
                row, cost = None, 0
                if isinstance(item, Buffer):
                    if count:
                        yield batch
                    start = batch.start + count
                    for part in item.cut(budget, _ROWS_A_REQUEST):
                        yield Batch(start, 1, cost=len(part.data), buffer=part)
                        start += len(part)
                    batch, count = Batch(start, 1), 0
                    continue
            index = batch.start + count
            room = budget + 2 * shared_below if spared else budget  # to keep them together
            if count and (batch.cost + cost - spared > room or count == _ROWS_A_REQUEST):
                yield batch
                batch, count, spared = Batch(index, batch.width), 0, 0
            count += 1
            if row is None:
                batch.errors[index] = InputError(self._fault(item, text_limit), index)
            else:
                batch.values += row
                batch.cost += cost - spared + _ROW_OVERHEAD
        if count:
            batch.alone = batch.start == 0
            yield batch
        if failures:
            raise failures[0]

    def _fault(self, item: Any, text_limit: int) -> str:
        if isinstance(item, InputError):
            return item.reason
        values = [item]
        if len(self.texts) > 1:
            values = list(item) if _is_sequence(item) else []
            if len(values) != len(self.texts):
                found = f"{len(values)} values" if _is_sequence(item) else type(item).__name__
                return f"expected a ({', '.join(self.texts)}) pair, got {found}"
        faults = (text_fault(*named, text_limit) for named in zip(self.texts, values, strict=True))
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
    if _is_table(items):
        raise InputError(f"{name} is a table; pass one column, or zip() two of them into pairs")
    if not _is_sequence(items):
        raise InputError(
            f"{name} must be a list or other ordered iterable, not {type(items).__name__}"
        )
    return items  # type: ignore[no-any-return]


def _is_table(value: Any) -> bool:
    return hasattr(value, "columns") or hasattr(value, "column_names")


def _is_sequence(value: Any) -> bool:
    """Whether it iterates into its values in order: not into characters, keys or column names."""
    if type(value) in (list, tuple):
        return True
    scalar = not hasattr(value, "__iter__") or getattr(value, "ndim", None) == 0
    return not (scalar or isinstance(value, str | bytes | Mapping | Set) or _is_table(value))


def _share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 < value < 2**63:
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
    return operator.index(value)
