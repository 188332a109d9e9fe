"""Reading an input of any format as a series of small batches of rows.

Every command reads its inputs through `read`. It chooses the format's reader, adds the fields
that `name=value` folders give, checks that the job's fields exist, and turns low-level errors
into messages that name the file.

Each row has a row number, from 1: its line in a text format, and otherwise its position. A job
resumes by passing the last row number that it finished as `after_row`.
"""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from wayra.corpus.read import (
    compression,
    delimited,
    json_array,
    json_lines,
    plain_text,
    tables,
    wet,
)
from wayra.corpus.read.fields import Field
from wayra.corpus.read.json_lines import UnparsedRows
from wayra.corpus.read.lines import decode_lines, explain_decode_error
from wayra.corpus.read.rows import Rows, TableRows
from wayra.corpus.read.sources import Source
from wayra.corpus.read.stores import StoreError
from wayra.protocol.errors import InputError, WayraError
from wayra.terminal import note, printable


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How a job reads all of its inputs."""

    fields: tuple[Field, ...]
    """The fields that the job will ask the rows for. Plain text is read into the first one."""
    encoding: str | None = None
    """The encoding of the text formats. None means UTF-8."""
    quotes: bool | None = None
    """Whether quotation marks enclose CSV cells. None means yes, with an error where in doubt."""
    whole_files: bool = False
    """Whether each file is a single text, which becomes one row."""
    fields_only: bool = False
    """Whether the columns that hold none of `fields` may be left unread."""
    skipped: dict[str, str] | None = None
    """If this is None, a bad file is an error. Otherwise its rows end where it goes wrong, and
    `read` stores the reason here, under the source's label."""
    parquet_threads: int = 1
    """How many row groups of a local Parquet file are decoded at once."""


def read(
    source: Source, read_options: ReadOptions, after_row: int = 0
) -> Iterator[tuple[Rows, float]]:
    """Yield batches of the rows after `after_row`, each with the source's bytes read so far.

    The count of bytes is an estimate for progress bars. An unreadable source raises WayraError,
    unless `read_options.skipped` collects such errors.
    """
    for rows, bytes_read in read_unparsed(source, read_options, after_row):
        if not isinstance(rows, UnparsedRows):
            yield rows, bytes_read
        elif parsed := rows.parse():
            yield parsed, bytes_read


def read_unparsed(
    source: Source, read_options: ReadOptions, after_row: int = 0
) -> Iterator[tuple[Rows | UnparsedRows, float]]:
    """Do what `read` does, but leave it to the caller to parse rows of JSON."""
    skipped = read_options.skipped
    if skipped is None:
        yield from _read_and_check(source, read_options, after_row)
        return
    # A command may read its inputs twice, and should name a bad file only once.
    already_reported = skipped.pop(source.label, None) is not None
    has_rows = after_row > 0
    try:
        for rows, bytes_read in _read_and_check(source, read_options, after_row):
            if rows.row_numbers:
                has_rows = True
            yield rows, bytes_read
    except WayraError as error:
        skipped[source.label] = str(error)
        if not already_reported:
            note(f"skipped {'the rest of ' if has_rows else ''}a bad file: {error}")


def _read_and_check(
    source: Source, read_options: ReadOptions, after_row: int
) -> Iterator[tuple[Rows | UnparsedRows, float]]:
    """Add the partition's fields to each batch, check the first batch, and explain any error."""
    needs_check = after_row == 0 and not read_options.whole_files
    try:
        for rows, bytes_read in _read_source(source, read_options, after_row):
            if isinstance(rows, TableRows):
                rows = replace(rows, job_fields=read_options.fields)
            if source.partition:
                rows = rows.with_partition(source.partition)
            if needs_check:
                parsed = rows.parse() if isinstance(rows, UnparsedRows) else rows
                if isinstance(rows, UnparsedRows) and not parsed:
                    continue  # Its lines were blank.
                _check_first_batch(parsed, read_options.fields, source.label)
                needs_check = False
            yield rows, bytes_read
    except UnicodeError as error:
        reason = explain_decode_error(error, read_options.encoding)
        raise InputError(f"{source.label} is {reason}") from None
    except StoreError as error:
        raise WayraError(str(error)) from None
    except (OSError, pa.ArrowException) as error:
        message = f"can't read {source.label} as {source.format}: {str(error).strip()}"
        raise WayraError(printable(message)) from None


def _check_first_batch(rows: Rows, fields: Sequence[Field], label: str) -> None:
    """Raise InputError if no row is usable, which points to a wrong option and not to bad rows."""
    if rows and len(rows.faults) == len(rows):
        row_number = rows.row_numbers[0]
        reason = rows.faults[row_number].reason
        raise InputError(printable(f"{label}, {rows.unit} {row_number}: {reason}"))
    for field in fields:
        if field.required and not rows.has(field):
            raise field.missing(label, rows.names())


def _read_source(
    source: Source, read_options: ReadOptions, after_row: int
) -> Iterator[tuple[Rows | UnparsedRows, float]]:
    if read_options.whole_files:
        column = read_options.fields[0].path
        return plain_text.read_whole_files(source, read_options.encoding, after_row, column)
    if source.format.kind == "parquet":
        return _read_parquet(source, read_options, after_row)
    return _read_stream(source, read_options, after_row)


def _read_parquet(
    source: Source, read_options: ReadOptions, after_row: int
) -> Iterator[tuple[Rows, float]]:
    only_fields = _fields_in_file(source, read_options) if read_options.fields_only else None
    with source.open() as file:
        if source.size is None:
            raise InputError(f"Parquet can't be read from a pipe; save {source.label} to a file")
        is_local = source.files and source.files[0].is_local
        threads = read_options.parquet_threads if is_local else 1
        batches = tables.read_parquet(file, source.label, only_fields, after_row, threads)
        for rows, share_read in batches:
            yield rows, source.size * share_read


def _read_stream(
    source: Source, read_options: ReadOptions, after_row: int
) -> Iterator[tuple[Rows | UnparsedRows, float]]:
    """Read any format but Parquet, from a stream that may be compressed."""
    # A file of no bytes is not valid in any codec, but is taken as a file with no rows.
    codec = None if source.size == 0 else source.format.codec
    with source.open() as file:
        stream = compression.open_reader(file, codec)
        for rows in _parse_stream(stream, source, read_options, after_row):
            if source.size is None:
                yield rows, 0
            elif file.closed:  # A decompressor closes its file once it has read all of it.
                yield rows, source.size
            else:
                yield rows, file.tell()


def _parse_stream(
    stream: io.BufferedReader, source: Source, read_options: ReadOptions, after_row: int
) -> Iterator[Rows | UnparsedRows]:
    """Hand the decompressed stream to the reader of the source's format."""
    kind = source.format.kind
    label = source.label
    encoding = read_options.encoding
    if kind == "jsonl" and json_array.is_array(stream, encoding):
        return json_array.read(stream, label, encoding, after_row)
    if kind == "jsonl":
        return json_lines.read(stream, label, encoding, after_row)
    if kind == "txt":
        column = read_options.fields[0].path
        return plain_text.read_lines(stream, label, encoding, after_row, column)
    if kind == "wet":
        return wet.read(stream, label, encoding, after_row)
    if kind == "arrow":
        return tables.read_arrow(stream, label, after_row)
    return delimited.read(
        decode_lines(stream, label, encoding),
        label,
        kind=kind,
        fields=_fields_in_file(source, read_options),
        quotes=read_options.quotes,
        after_row=after_row,
    )


def _fields_in_file(source: Source, read_options: ReadOptions) -> list[Field]:
    """Return the job's fields, with those that the source's folders supply made optional."""
    partition_names = [name for name, _ in source.partition]
    return [
        replace(field, required=False) if field.split_path(partition_names) else field
        for field in read_options.fields
    ]
