"""Reading Common Crawl's WET files, with a row for the text of each page.

A WET file is a series of WARC records. Each record of the type "conversion" holds the text that
was extracted from one page. A row's number is its position among those records, from 1. In every
function, `label` is what messages call the file.
"""

import io
from collections.abc import Iterator
from typing import TypeAlias

import pyarrow as pa
from warcio.archiveiterator import WARCIterator
from warcio.exceptions import ArchiveLoadFailed

from wayra.corpus.read.batching import group_by_size
from wayra.corpus.read.lines import MAX_LINE_BYTES, explain_decode_error
from wayra.corpus.read.rows import Fault, TableRows
from wayra.protocol.errors import InputError

_HEADER_BY_FIELD = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "content_language": "WARC-Identified-Content-Language",
}
_SCHEMA = pa.schema((name, pa.string()) for name in (*_HEADER_BY_FIELD, "text"))
_MAGIC = b"WARC/"

_Page: TypeAlias = tuple[dict[str, str | None], bytes]
"""The fields that come from a record's headers, and the page's text before it is decoded."""


def read(
    stream: io.BufferedReader, label: str, encoding: str | None, after_row: int
) -> Iterator[TableRows]:
    """Yield the pages after number `after_row` in batches. An undecodable page is a `Fault`."""
    sized_pages = (
        ((row_number, row, body), len(body))
        for row_number, (row, body) in enumerate(_read_pages(stream, label), 1)
        if row_number > after_row
    )
    for batch in group_by_size(sized_pages):
        row_numbers = []
        rows = []
        faults = {}
        for row_number, row, body in batch:
            try:
                row["text"] = body.decode(encoding or "utf-8")
            except UnicodeError as error:
                reason = f"{row['url']} is {explain_decode_error(error, encoding)}"
                faults[row_number] = Fault(reason, body.decode(errors="backslashreplace"))
            row_numbers.append(row_number)
            rows.append(row)
        data = pa.Table.from_pylist(rows, _SCHEMA)
        yield TableRows(row_numbers=row_numbers, unit="row", data=data, faults=faults)


def _read_pages(stream: io.BufferedReader, label: str) -> Iterator[_Page]:
    """Yield each page, and raise InputError at a record that is damaged or holds raw HTML."""
    # The file may be empty, and a pipe may have fewer bytes ready than the magic number has.
    if not _MAGIC.startswith(stream.peek()[: len(_MAGIC)]):
        raise InputError(
            f"{label} is not a WET file, which begins with WARC/; if it is compressed, end its "
            "name in .wet.gz, or add --format wet.gz"
        )
    records = WARCIterator(stream, no_record_parse=True)
    record_number = 0
    try:
        for record_number, record in enumerate(records, 1):
            where = f"{label}, record {record_number}"
            if record.rec_type == "response":
                raise InputError(f"{where} is a page as it was fetched; read the crawl's WET file")
            length = record.length or 0
            if length > MAX_LINE_BYTES:
                raise InputError(f"{where} is over {MAX_LINE_BYTES:,} bytes, too long for one text")
            body = record.raw_stream.read(length)
            records.read_to_end()
            if len(body) != record.length or records.err_count:
                raise InputError(f"{where} is cut short, or its Content-Length is wrong")
            if record.rec_type == "conversion":
                headers = record.rec_headers
                yield {name: headers.get(key) for name, key in _HEADER_BY_FIELD.items()}, body
    except ArchiveLoadFailed:
        raise InputError(f"{label}, record {record_number + 1} does not begin with WARC/") from None
