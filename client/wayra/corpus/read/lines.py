"""The formats with one row a line: JSON Lines and plain text."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import IO, Any, TypeVar

import orjson
import pyarrow as pa

from wayra.corpus.read.rows import Fault, JsonRows, TableRows
from wayra.protocol.errors import InputError

T = TypeVar("T")

BLOCK_BYTES = 512 << 10
BLOCK_ROWS = 4096
LINE_LIMIT = 128 << 20
"""Room for the longest text that a server takes with every character escaped."""


def json_lines(
    stream: IO[bytes], label: str, encoding: str | None, after: int
) -> Iterator[JsonRows]:
    if encoding is None:
        blocks = _blocks(stream, label)
    else:
        blocks = runs((line.encode(), len(line)) for line in decoded(stream, label, encoding))
    seen = 0
    for block in blocks:
        first, seen = max(seen, after), seen + len(block)
        if seen <= after:
            continue
        lines = list(map(bytes.strip, block[first - seen :]))
        row_numbers: Sequence[int] = range(first + 1, seen + 1)
        if not all(lines):
            row_numbers, lines = list(compress(row_numbers, lines)), list(filter(None, lines))
        if rows := parse(lines, row_numbers):
            yield rows


def text_lines(
    stream: IO[bytes], label: str, encoding: str | None, after: int, column: str
) -> Iterator[TableRows]:
    numbered = enumerate(decoded(stream, label, encoding), 1)
    remaining = (
        ((place, line.rstrip("\r\n")), len(line))
        for place, line in numbered
        if place > after and not line.isspace() and line
    )
    for run in runs(remaining):
        row_numbers, texts = zip(*run, strict=True)
        yield TableRows(
            row_numbers=row_numbers, data=pa.table({column: pa.array(texts, pa.string())})
        )


def decoded(stream: IO[bytes], label: str, encoding: str | None) -> Iterator[str]:
    """Each line, with its ending and without a byte-order mark."""
    text = io.TextIOWrapper(stream, encoding or "utf-8", newline="")
    while line := text.readline(LINE_LIMIT):
        if len(line) == LINE_LIMIT:
            raise _too_long(label)
        yield line.removeprefix("\ufeff")


def runs(sized: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Items, given with their sizes, in lists of one block's worth."""
    run: list[T] = []
    total = 0
    for item, size in sized:
        run.append(item)
        total += size
        if total >= BLOCK_BYTES or len(run) == BLOCK_ROWS:
            yield run
            run, total = [], 0
    if run:
        yield run


def undecodable(error: UnicodeError, encoding: str | None) -> str:
    return (
        f"not {encoding or 'UTF-8'} text ({getattr(error, 'reason', error)}); "
        "name the encoding with --encoding, such as cp1252 or utf-16"
    )


def _blocks(stream: IO[bytes], label: str) -> Iterator[list[bytes]]:
    while data := stream.read(BLOCK_BYTES):
        rest = stream.readline(LINE_LIMIT)
        if len(rest) == LINE_LIMIT:
            raise _too_long(label)
        yield (data + rest).splitlines()


def _too_long(label: str) -> InputError:
    return InputError(f"{label} has a line of over {LINE_LIMIT:,} bytes; put each row on its own")


def parse(lines: list[bytes], row_numbers: Sequence[int], unit: str = "line") -> JsonRows:
    try:
        objects = list(map(orjson.loads, lines))
        if set(map(type, objects)) == {dict}:
            return JsonRows(row_numbers=row_numbers, unit=unit, lines=lines, objects=objects)
    except orjson.JSONDecodeError:
        pass
    lines = [line.removeprefix(codecs.BOM_UTF8).strip() for line in lines]
    row_numbers, lines = list(compress(row_numbers, lines)), list(filter(None, lines))
    objects, faults = [], {}
    for place, line in zip(row_numbers, lines, strict=True):
        found = _object(line)
        if isinstance(found, str):
            faults[place] = Fault(found, line.decode(errors="backslashreplace"))
        objects.append({} if isinstance(found, str) else found)
    return JsonRows(
        row_numbers=row_numbers,
        unit=unit,
        lines=lines,
        objects=objects,
        faults=faults,
        lenient=True,
    )


def _object(line: bytes) -> dict[str, Any] | str:
    """The line's object, or why it has none. This parser takes the NaN that Python writes."""
    advice = "JSON Lines has one object a line, and plain text needs --format txt"
    try:
        found = json.loads(line.decode())
    except UnicodeError as error:
        return undecodable(error, None)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}: column {error.colno}" if hasattr(error, "colno") else str(error)  # type: ignore[union-attr]
        return f"broken JSON ({cause})" + ("" if line.startswith(b'{"') else f"; {advice}")
    return found if isinstance(found, dict) else f"not a JSON object; {advice}"
