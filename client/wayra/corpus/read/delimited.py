"""Reading CSV and TSV files as spreadsheets and people save them.

Such a file may have title lines above its header, any of four separators, padded rows and stray
quotation marks. The header is recognized by the fields that the job needs, and it shows which
separator the file uses. Every cell stays text, so that the id 007 does not become 7.

A record is one parsed row. It spans several lines if a quoted cell holds a line break, and its row
number is the number of the line on which it begins, from 1.
"""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from wayra.corpus.read import spreadsheet
from wayra.corpus.read.batching import group_by_size
from wayra.corpus.read.fields import Field, require_distinct
from wayra.corpus.read.lines import BYTE_ORDER_MARK, MAX_LINE_BYTES
from wayra.corpus.read.rows import Fault, TableRows
from wayra.protocol.errors import InputError
from wayra.terminal import printable

_SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
"""The separators to try for each kind of file. The earlier one wins a tie."""
_NO_SEPARATOR = "\uffff"
"""A Unicode noncharacter. As the separator, it lets a single column take the whole line."""
_HEADER_SEARCH_LINES = 20

_Record: TypeAlias = tuple[int, list[str]]
"""A record's row number and its cells."""


def read(
    lines: Iterator[str],
    label: str,
    *,
    kind: str,
    fields: Sequence[Field],
    quotes: bool | None,
    after_row: int,
) -> Iterator[TableRows]:
    """Yield the file's rows in batches. A header with no rows gives one empty batch.

    Args:
        lines: The file's lines, with their endings.
        label: What messages call the file.
        kind: "csv" or "tsv".
        fields: The job's fields. The header is the line that names all the required ones.
        quotes: Whether quotation marks enclose cells. None means that they do, but that a record
            which looks like several rows joined by a stray quotation mark is an error.
        after_row: Rows up to this row number are skipped.
    """
    csv.field_size_limit(MAX_LINE_BYTES)
    first_lines = list(islice(lines, _HEADER_SEARCH_LINES))
    if not any(line.removeprefix(BYTE_ORDER_MARK).strip() for line in chain(first_lines, lines)):
        return
    header_index, separator = _find_header(first_lines, _SEPARATORS[kind], fields, label)
    records = _parse_records(
        chain(first_lines[header_index:], lines),
        label,
        separator=separator,
        quotes=quotes,
        lines_above=header_index,
    )
    _, header = next(records)
    header = _strip_padding(header, min_cells=0)
    names = [
        spreadsheet.restore(cell).strip() or f"column_{number}"
        for number, cell in enumerate(header, 1)
    ]
    require_distinct(names, label)

    # Files that were joined with cat repeat their header. With one column, it could be a text.
    repeated_header = header if len(header) > 1 else None
    # A blank row is only layout, unless it is a quoted text in a file that has nothing but texts.
    quotes_all = first_lines[header_index].removeprefix(BYTE_ORDER_MARK).startswith('"')
    keeps_blanks = len(header) == 1 and quotes_all

    def is_row(cells: list[str]) -> bool:
        if keeps_blanks and len(cells) == 1:
            return True
        return cells != repeated_header and any(map(str.strip, cells))

    # Empty and missing cells take room in a table too, so each cell adds one to a record's size.
    sized_records = (
        ((row_number, cells), sum(map(len, cells)) + max(len(cells), len(names)))
        for row_number, cells in records
        if row_number > after_row and is_row(cells)
    )
    has_rows = False
    for batch in group_by_size(sized_records):
        has_rows = True
        yield _to_rows(batch, names, separator)
    if not has_rows:
        yield _to_rows([], names, separator)


def _find_header(
    first_lines: list[str], separators: str, fields: Sequence[Field], label: str
) -> tuple[int, str]:
    """Return the index of the header among the file's first lines, and the separator.

    The header is the first line that names every required field and has only titles above it.
    A title starts in the first cell, and fills at most half as many cells as the header. A line
    that breaks this rule is itself the header, so a match below it would be a row of data.
    """
    required = [field for field in fields if field.required]
    likely_names: list[str] = []  # for the error message, if no line is the header
    min_filled_cells = 0.0
    for index, line in enumerate(first_lines):
        cells_by_separator = {separator: _split_line(line, separator) for separator in separators}
        most_cells_first = sorted(cells_by_separator.items(), key=lambda item: -len(item[1]))
        for separator, cells in most_cells_first:
            is_wide_enough = _count_filled(cells) >= min_filled_cells
            if is_wide_enough and all(field.split_path(cells) for field in required):
                return index, separator if len(cells) > 1 else _NO_SEPARATOR
            names = [cell for cell in cells if cell]
            if len(likely_names) < 2 and len(names) > len(likely_names):
                likely_names = names

        widest = max(cells_by_separator.values(), key=_count_filled)
        if _count_filled(widest) and not widest[0].strip():
            min_filled_cells = math.inf  # This line is no title, so no header can follow.
        else:
            min_filled_cells = max(min_filled_cells, 2 * _count_filled(widest))

    absent = [field for field in required if not field.split_path(likely_names)]
    culprit = absent[0] if absent else required[0]
    raise culprit.missing(label, likely_names)


def _split_line(line: str, separator: str) -> list[str]:
    reader = csv.reader(
        [line.removeprefix(BYTE_ORDER_MARK)], delimiter=separator, skipinitialspace=True
    )
    return list(map(spreadsheet.restore, next(reader, [])))


def _count_filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _parse_records(
    lines: Iterator[str], label: str, *, separator: str, quotes: bool | None, lines_above: int
) -> Iterator[_Record]:
    """Yield every record, the header first. `lines` begins `lines_above` lines into the file."""
    header = next(lines).removeprefix(BYTE_ORDER_MARK)
    first_line = lines_above + 1

    def remaining_lines() -> Iterator[str]:
        """Files that were joined have more byte-order marks. Within a cell, one is only text."""
        for line_number, line in enumerate(lines, lines_above + 2):
            yield line.removeprefix(BYTE_ORDER_MARK) if line_number == first_line else line

    # A text may begin with a space, unless the header shows that such spaces are only layout.
    spaces_are_layout = header.count(f"{separator} ") == header.count(separator) > 0
    reader = csv.reader(
        chain([header], remaining_lines()),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL,
        skipinitialspace=spaces_are_layout,
        strict=True,
    )
    # A program that quoted the header also quoted the cells, and left no stray quotation marks.
    suspect_stray_quotes = quotes is None and not header.startswith('"')
    try:
        for cells in reader:
            last_line = lines_above + reader.line_num
            if suspect_stray_quotes and last_line > first_line and _joins_rows(cells, separator):
                raise InputError(
                    f"{label}, line {first_line}: a quotation mark joins lines {first_line} to "
                    f"{last_line} into one row, yet each looks like a row of its own; add "
                    "--no-quotes if quotation marks are ordinary text in this file, or --quotes "
                    "if it is one row"
                )
            yield first_line, cells
            first_line = last_line + 1
    except csv.Error as error:
        # After a stray quotation mark nobody can tell where rows begin, so the whole file fails.
        raise InputError(
            f"{label}, line {first_line}: a quoted cell ends badly ({printable(str(error))}); "
            "if quotation marks are ordinary text in this file, add --no-quotes"
        ) from None


def _joins_rows(cells: list[str], separator: str) -> bool:
    """Return whether each line of a record has enough separators to be a whole row by itself."""
    lines = [line for line in re.split("[\r\n]", separator.join(cells)) if line.strip()]
    pattern = re.escape(separator)
    if separator != "\t":
        pattern += "(?! )"  # Before a space, a comma or a semicolon is only punctuation.
    find_separators = re.compile(pattern).findall
    separator_counts = {len(find_separators(line)) for line in lines}
    return len(lines) > 1 and len(cells) > 1 and separator_counts == {len(cells) - 1}


def _to_rows(records: list[_Record], names: list[str], separator: str) -> TableRows:
    """Build a batch. A short record is filled with nulls, and one that is too long is a fault."""
    width = len(names)
    faults = {}
    table: list[Sequence[str | None]] = []
    for row_number, cells in records:
        if len(cells) > width:
            cells = _strip_padding(cells, min_cells=width)
        if len(cells) == width:
            table.append(cells)
        elif len(cells) < width:
            table.append([*cells, *[None] * (width - len(cells))])
        else:
            reason = f"{len(cells)} cells under a header of {width}; quote any with {separator!r}"
            faults[row_number] = Fault(reason, separator.join(cells))
            table.append([None] * width)
    columns = zip(*table, strict=True) if table else [()] * width
    data = pa.table(list(map(_to_column, columns)), names=names)
    row_numbers = [row_number for row_number, _ in records]
    return TableRows(row_numbers=row_numbers, data=data, faults=faults)


def _to_column(cells: Sequence[str | None]) -> pa.Array:
    """Return a column's texts, without the apostrophes that protect spreadsheets."""
    column = pa.array(cells, pa.string())
    if not pc.any(pc.starts_with(column, "'")).as_py():
        return column
    return pa.array([cell and spreadsheet.restore(cell) for cell in cells], pa.string())


def _strip_padding(cells: list[str], min_cells: int) -> list[str]:
    """Drop, in place, the trailing blank cells with which spreadsheets pad rows to one width."""
    while len(cells) > min_cells and not cells[-1].strip():
        cells.pop()
    return cells
