"""Reading plain text, with either a row for each line or, under --whole-files, for each file.

Plain text has no field names, so the caller names the `column` that receives the text. An
`encoding` of None means UTF-8. Rows up to the row number `after_row` are skipped.
"""

from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa

from wayra.corpus.read import compression
from wayra.corpus.read.batching import group_by_size
from wayra.corpus.read.formats import codec_of
from wayra.corpus.read.lines import (
    BYTE_ORDER_MARK,
    MAX_LINE_BYTES,
    decode_lines,
    explain_decode_error,
)
from wayra.corpus.read.locations import Location
from wayra.corpus.read.rows import Fault, TableRows
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError


def read_lines(
    stream: IO[bytes], label: str, encoding: str | None, after_row: int, column: str
) -> Iterator[TableRows]:
    """Yield batches of the lines that are not blank. A row's number is its line's, from 1."""
    lines = (line.removeprefix(BYTE_ORDER_MARK) for line in decode_lines(stream, label, encoding))
    sized_lines = (
        ((row_number, line.rstrip("\r\n")), len(line))
        for row_number, line in enumerate(lines, 1)
        if row_number > after_row and line and not line.isspace()
    )
    for batch in group_by_size(sized_lines):
        row_numbers, texts = zip(*batch, strict=True)
        data = pa.table({column: pa.array(texts, pa.string())})
        yield TableRows(row_numbers=row_numbers, data=data)


def read_whole_files(
    source: Source, encoding: str | None, after_row: int, column: str
) -> Iterator[tuple[TableRows, float]]:
    """Yield one row for each of the source's files, with an estimate of the bytes read so far.

    The row has the fields "path" and `column`. A file that can't be read as text gives a row
    with a `Fault`, so that the job rejects that row and goes on.
    """
    # A pipe has no files, and is read as a single one.
    files: Sequence[Location | None] = source.files or (None,)
    for row_number, file in enumerate(files[after_row:], after_row + 1):
        path = source.label if file is None else file.url
        path = path.encode(errors="backslashreplace").decode()  # It may not be valid UTF-8.
        text = None
        faults = {}
        try:
            with source.open() if file is None else file.open() as raw:
                stream = compression.open_reader(raw, source.format.codec or codec_of(path))
                text = _decode_file(stream.read(MAX_LINE_BYTES + 1), encoding)
        except UnicodeError as error:
            faults[row_number] = Fault(f"{path} is {explain_decode_error(error, encoding)}", path)
        except (OSError, InputError) as error:
            faults[row_number] = Fault(f"can't read {path}: {error}", path)
        data = pa.table({"path": [path], column: pa.array([text], pa.string())})
        bytes_read = (source.size or 0) * row_number / len(files)
        yield TableRows(row_numbers=[row_number], unit="row", data=data, faults=faults), bytes_read


def _decode_file(content: bytes, encoding: str | None) -> str:
    """Return a file's text, with Unix line endings and without a byte-order mark."""
    if len(content) > MAX_LINE_BYTES:
        raise InputError(f"it is over {MAX_LINE_BYTES:,} bytes, too long for one text")
    text = content.decode(encoding or "utf-8")
    if "\0" in text:
        raise InputError("it holds NUL, so it is not text, or needs --encoding utf-16")
    return text.removeprefix(BYTE_ORDER_MARK).replace("\r\n", "\n")
