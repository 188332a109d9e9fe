"""Common Crawl's WET files: a row for the text of each page."""

import io
from collections.abc import Iterator

import pyarrow as pa
from warcio.archiveiterator import WARCIterator
from warcio.exceptions import ArchiveLoadFailed

from wayra.corpus.read import lines as read_lines
from wayra.corpus.read.rows import Fault, TableRows
from wayra.protocol.errors import InputError

_HEADERS = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "content_language": "WARC-Identified-Content-Language",
}
_SCHEMA = pa.schema((name, pa.string()) for name in (*_HEADERS, "text"))

Page = tuple[dict[str, str | None], bytes]


def read(
    stream: io.BufferedReader, label: str, encoding: str | None, after: int
) -> Iterator[TableRows]:
    pages = enumerate(_pages(stream, label), 1)
    remaining = (((place, page), len(page[1])) for place, page in pages if place > after)
    for run in read_lines.runs(remaining):
        rows, faults = [], {}
        for place, (row, body) in run:
            try:
                row["text"] = body.decode(encoding or "utf-8")
            except UnicodeError as error:
                reason = f"{row['url']} is {read_lines.undecodable(error, encoding)}"
                faults[place] = Fault(reason, body.decode(errors="backslashreplace"))
            rows.append(row)
        data = pa.Table.from_pylist(rows, _SCHEMA)
        yield TableRows(
            row_numbers=[place for place, _ in run], unit="row", data=data, faults=faults
        )


def _pages(stream: io.BufferedReader, label: str) -> Iterator[Page]:
    if not b"WARC/".startswith(stream.peek()[:5]):
        raise InputError(f"{label} is not a WET file, which begins with WARC/")
    records, count, limit = WARCIterator(stream, no_record_parse=True), 0, read_lines.LINE_LIMIT
    try:
        for count, record in enumerate(records, 1):
            where = f"{label}, record {count}"
            if record.rec_type == "response":
                raise InputError(f"{where} is a page as it was fetched; read the crawl's WET file")
            if (record.length or 0) > limit:
                raise InputError(f"{where} is over {limit:,} bytes, too long for one text")
            body = record.raw_stream.read(record.length or 0)
            records.read_to_end()
            if len(body) != record.length or records.err_count:
                raise InputError(f"{where} is cut short, or its Content-Length is wrong")
            if record.rec_type == "conversion":
                yield {name: record.rec_headers.get(key) for name, key in _HEADERS.items()}, body
    except ArchiveLoadFailed:
        raise InputError(f"{label}, record {count + 1} does not begin with WARC/") from None
