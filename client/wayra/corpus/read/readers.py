"""Reading any source as a series of small runs of rows, from any place on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from wayra.corpus.read import compression
from wayra.corpus.read import delimited as read_csv
from wayra.corpus.read import json_array as read_array
from wayra.corpus.read import lines as read_lines
from wayra.corpus.read import tables as read_tables
from wayra.corpus.read import wet as read_wet
from wayra.corpus.read.fields import Field
from wayra.corpus.read.formats import codec_of
from wayra.corpus.read.lines import LINE_LIMIT
from wayra.corpus.read.locations import open_file
from wayra.corpus.read.rows import Fault, Rows, TableRows
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError, WayraError
from wayra.terminal import note, printable


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to read, and the fields that the job will ask for. Plain text fills the first."""

    fields: tuple[Field, ...]
    encoding: str | None = None
    quotes: bool | None = None
    """Whether quotation marks enclose cells. None is yes, but to stop where that is in doubt."""
    whole_files: bool = False
    fields_only: bool = False
    """Whether other columns may be left unread."""
    skipped: dict[str, str] | None = None
    """If given, a bad file ends where it goes wrong, and the reason is put here by its label."""


def read(source: Source, read_options: ReadOptions, after: int = 0) -> Iterator[tuple[Rows, float]]:
    """The rows past place `after`, each run with the offset of its end in the source."""
    if read_options.skipped is None:
        yield from _checked(source, read_options, after)
        return
    earlier = read_options.skipped.pop(source.label, None)
    try:
        for rows, offset in _checked(source, read_options, after):
            after = rows.row_numbers[-1] if rows else after
            yield rows, offset
    except WayraError as error:
        read_options.skipped[source.label] = str(error)
        if earlier is None:
            note(f"skipped {'the rest of ' if after else ''}a bad file: {error}")


def _checked(source: Source, read_options: ReadOptions, after: int) -> Iterator[tuple[Rows, float]]:
    checked = bool(after) or read_options.whole_files
    try:
        for rows, offset in _runs(source, read_options, after):
            rows = replace(rows, asked=read_options.fields) if isinstance(rows, TableRows) else rows
            rows = rows.with_partition(source.partition) if source.partition else rows
            if not checked:
                _require_fields(rows, read_options, source.label)
                checked = True
            yield rows, offset
    except UnicodeError as error:
        reason = read_lines.undecodable(error, read_options.encoding)
        raise InputError(f"{source.label} is {reason}") from None
    except (OSError, pa.ArrowException) as error:
        message = f"can't read {source.label} as {source.format}: {str(error).strip()}"
        raise WayraError(printable(message)) from None


def _runs(source: Source, read_options: ReadOptions, after: int) -> Iterator[tuple[Rows, float]]:
    kind, label, encoding = source.format.kind, source.label, read_options.encoding
    if read_options.whole_files:
        yield from _whole_files(source, read_options.fields[0].path, encoding, after)
        return
    given = dict(source.partition)
    fields = [replace(f, required=False) if f.start(given) else f for f in read_options.fields]
    with source.open() as raw:
        if kind == "parquet":
            if source.size is None:
                raise InputError(f"Parquet can't be read from a pipe; save {label} to a file")
            only = fields if read_options.fields_only else None
            for table, share in read_tables.parquet(raw, label, only, after):
                yield table, source.size * share
            return
        stream = compression.reader(raw, None if source.size == 0 else source.format.codec)
        runs: Iterator[Rows]
        if kind == "jsonl" and read_array.begins(stream, encoding):
            runs = read_array.read(stream, label, encoding, after)
        elif kind == "jsonl":
            runs = read_lines.json_lines(stream, label, encoding, after)
        elif kind == "txt":
            runs = read_lines.text_lines(stream, label, encoding, after, fields[0].path)
        elif kind == "wet":
            runs = read_wet.read(stream, label, encoding, after)
        elif kind == "arrow":
            runs = read_tables.arrow(stream, label, after)
        else:
            lines = read_lines.decoded(stream, label, encoding)
            runs = read_csv.read(lines, label, kind, fields, read_options.quotes, after)
        for rows in runs:
            # A decompressor closes what it reads once it is done.
            known = source.size is not None and not raw.closed
            yield rows, raw.tell() if known else source.size or 0


def _require_fields(rows: Rows, read_options: ReadOptions, label: str) -> None:
    """A first run without a single usable row means a wrong option, not a few bad rows."""
    if rows and len(rows.faults) == len(rows):
        place = rows.row_numbers[0]
        raise InputError(printable(f"{label}, {rows.unit} {place}: {rows.faults[place].reason}"))
    for field in read_options.fields:
        if field.required and not rows.has(field):
            raise field.missing(label, rows.names())


def _whole_files(
    source: Source, column: str, encoding: str | None, after: int
) -> Iterator[tuple[Rows, float]]:
    files: list[Any] = list(source.files) or [None]
    for place, file in enumerate(files[after:], after + 1):
        path = source.label if file is None else file.url
        path, text, reason = path.encode(errors="backslashreplace").decode(), None, None
        try:
            with source.open() if file is None else open_file(file) as raw:
                stream = compression.reader(raw, source.format.codec or codec_of(path))
                text = _text(stream.read(LINE_LIMIT + 1), encoding)
        except UnicodeError as error:
            reason = f"{path} is {read_lines.undecodable(error, encoding)}"
        except (OSError, InputError) as error:
            reason = f"can't read {path}: {error}"
        data = pa.table({"path": [path], column: pa.array([text], pa.string())})
        faults = {place: Fault(reason, path)} if reason else {}
        offset = (source.size or 0) * place / len(files)
        yield TableRows(row_numbers=[place], unit="row", data=data, faults=faults), offset


def _text(content: bytes, encoding: str | None) -> str:
    if len(content) > LINE_LIMIT:
        raise InputError(f"it is over {LINE_LIMIT:,} bytes, too long for one text")
    text = content.decode(encoding or "utf-8")
    if "\0" in text:
        raise InputError("it holds NUL, so it is not text, or needs --encoding utf-16")
    return text.removeprefix("\ufeff").replace("\r\n", "\n")
