"""Reading JSON Lines: a file with one JSON object on each line.

A row's number is the number of its line, from 1. Blank lines are counted, but give no row. A line
that is not a JSON object gives a row with no fields and a `Fault`, which the job later rejects.
"""

import codecs
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import IO, Any, Self

import msgspec
import pyarrow as pa

from wayra.corpus.read.batching import group_by_size
from wayra.corpus.read.lines import count_lines, decode_lines, explain_decode_error, line_blocks
from wayra.corpus.read.partitions import Partition
from wayra.corpus.read.rows import Fault, JsonRows

_FORMAT_ADVICE = "JSON Lines has one object a line, and plain text needs --format txt"
_decode = msgspec.json.Decoder().decode


@dataclass(frozen=True, slots=True)
class UnparsedRows:
    """Rows of JSON as their file has them. Parsing is slow, so another process may do it."""

    block: pa.Buffer
    """The UTF-8 bytes of some whole lines. Unlike `bytes`, a buffer is sent on with no copy."""
    row_numbers: range
    """The numbers of the block's last lines, blank ones too. Any before those are not wanted."""
    unit: str = "line"
    """What messages say that the row numbers count."""
    partition: Partition = ()

    def with_partition(self, partition: Partition) -> Self:
        """Have `parse` add the (name, value) pairs of a Hive partition to the rows."""
        return replace(self, partition=partition)

    def parse(self) -> JsonRows:
        """Return the rows with their values, and with a `Fault` for each that has none."""
        lines = list(
            map(bytes.strip, self.block.to_pybytes().splitlines()[-len(self.row_numbers) :])
        )
        row_numbers: Sequence[int] = self.row_numbers
        if not all(lines):
            lines, row_numbers = _drop_empty(lines, row_numbers)
        rows = _parse(lines, row_numbers, self.unit)
        return rows.with_partition(self.partition) if self.partition else rows


def read(
    stream: IO[bytes], label: str, encoding: str | None, after_row: int
) -> Iterator[UnparsedRows]:
    """Yield the rows after line `after_row` in batches. Messages call the file `label`.

    An `encoding` of None means UTF-8, whose bytes go to the parser without being decoded.
    """
    if encoding is None:
        blocks = line_blocks(stream, label)
    else:
        decoded = decode_lines(stream, label, encoding)
        blocks = map(b"".join, group_by_size((line.encode(), len(line)) for line in decoded))
    lines_read = 0
    for block in blocks:
        first_wanted = max(lines_read, after_row) + 1
        lines_read += count_lines(block)
        if first_wanted <= lines_read:
            yield UnparsedRows(pa.py_buffer(block), range(first_wanted, lines_read + 1))


def _parse(lines: list[bytes], row_numbers: Sequence[int], unit: str) -> JsonRows:
    """Parse a batch of UTF-8 lines.

    msgspec is fast but strict. If it fails on any line, the batch is parsed again with Python's
    parser, which accepts NaN and half a surrogate pair.
    """
    try:
        objects = list(map(_decode, lines))
    except (ValueError, RecursionError):
        return _parse_leniently(lines, row_numbers, unit)
    if set(map(type, objects)) != {dict}:
        return _parse_leniently(lines, row_numbers, unit)
    return JsonRows(row_numbers=row_numbers, unit=unit, lines=lines, objects=objects)


def _parse_leniently(lines: list[bytes], row_numbers: Sequence[int], unit: str) -> JsonRows:
    lines = [line.removeprefix(codecs.BOM_UTF8).strip() for line in lines]
    lines, row_numbers = _drop_empty(lines, row_numbers)
    objects = []
    faults = {}
    for row_number, line in zip(row_numbers, lines, strict=True):
        try:
            objects.append(_parse_object(line))
        except ValueError as error:
            objects.append({})
            faults[row_number] = Fault(str(error), line.decode(errors="backslashreplace"))
    return JsonRows(
        row_numbers=row_numbers,
        unit=unit,
        lines=lines,
        objects=objects,
        faults=faults,
        parsed_leniently=True,
    )


def _parse_object(line: bytes) -> dict[str, Any]:
    """Return the line's object, or raise a ValueError that tells the user why it has none."""
    try:
        value = json.loads(line.decode())
    except UnicodeError as error:
        raise ValueError(explain_decode_error(error, None)) from None
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError):
            reason = f"broken JSON ({error.msg}: column {error.colno})"
        else:
            reason = f"broken JSON ({error})"
        if not line.startswith(b'{"'):
            reason += f"; {_FORMAT_ADVICE}"
        raise ValueError(reason) from None
    if not isinstance(value, dict):
        raise ValueError(f"not a JSON object; {_FORMAT_ADVICE}")
    return value


def _drop_empty(lines: list[bytes], row_numbers: Sequence[int]) -> tuple[list[bytes], list[int]]:
    """Return the lines that are not empty, and their row numbers."""
    return list(filter(None, lines)), list(compress(row_numbers, lines))
