"""CSV and TSV as spreadsheets and people save them. Every cell stays text: 007 is not 7."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import pyarrow as pa

from wayra.corpus.read.fields import Field
from wayra.corpus.read.lines import LINE_LIMIT, runs
from wayra.corpus.read.rows import Fault, TableRows
from wayra.protocol.errors import InputError
from wayra.terminal import printable

_SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
_NO_SEPARATOR = "\uffff"  # a noncharacter, so that a single column takes the whole line
_HEADER_WITHIN = 20

Record = tuple[int, list[str]]


def read(
    lines: Iterator[str],
    label: str,
    kind: str,
    fields: Sequence[Field],
    quotes: bool | None,
    after: int,
) -> Iterator[TableRows]:
    csv.field_size_limit(LINE_LIMIT)
    top = list(islice(lines, _HEADER_WITHIN))
    if not any(map(str.strip, chain(top, lines))):
        return
    above, separator = _find_header(top, _SEPARATORS[kind], fields, label)
    records = _records(chain(top[above:], lines), separator, quotes, above, label)
    header = _trimmed(next(records)[1], 0)
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(header, 1)]
    require_distinct(names, label)
    repeated = header if len(header) > 1 else None  # as in files that were joined with cat
    remaining = (
        ((place, cells), sum(map(len, cells)) + max(len(cells), len(names)))  # empty ones take room
        for place, cells in records
        if place > after and cells != repeated and any(map(str.strip, cells))
    )
    empty = True
    for run in runs(remaining):
        empty = False
        yield _rows(run, names, separator)
    if empty:
        yield _rows([], names, separator)


def require_distinct(names: Sequence[str], label: str) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(printable(f'{label} has two columns named "{twice[0]}"; rename one'))


def _find_header(
    top: list[str], separators: str, fields: Sequence[Field], label: str
) -> tuple[int, str]:
    """The header names the job's fields, has only titles above it, and shows the separator."""
    required = [field for field in fields if field.required]
    likeliest: list[str] = []
    least = 0.0
    for index, line in enumerate(top):
        splits = {
            each: next(csv.reader([line], delimiter=each, skipinitialspace=True), [])
            for each in separators
        }
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            if _filled(cells) >= least and all(field.start(cells) for field in required):
                return index, separator if len(cells) > 1 else _NO_SEPARATOR
            if len(likeliest) < 2 and len(list(filter(None, cells))) > len(likeliest):
                likeliest = list(filter(None, cells))
        widest = max(splits.values(), key=_filled)
        # A title starts in the first cell and fills at most half as many as the header. A line
        # that does not is the header itself, and a match below it would be a row of data.
        is_indented = _filled(widest) and not widest[0].strip()
        least = math.inf if is_indented else max(least, 2 * _filled(widest))
    lacking = next((field for field in required if not field.start(likeliest)), required[0])
    raise lacking.missing(label, likeliest)


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _records(
    lines: Iterator[str], separator: str, quotes: bool | None, above: int, label: str
) -> Iterator[Record]:
    quoting = csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL
    header = next(lines)
    # A text may begin with a space, unless the header shows that spaces are only layout.
    spaced = header.count(f"{separator} ") == header.count(separator) > 0
    reader = csv.reader(
        chain([header], lines),
        delimiter=separator,
        quoting=quoting,  # type: ignore[arg-type]
        skipinitialspace=spaced,
        strict=True,
    )
    # Whatever quoted the header also quoted the cells.
    in_doubt = quotes is None and not header.startswith('"')
    place = above + 1
    try:
        for cells in reader:
            end = above + reader.line_num
            if in_doubt and end > place and _are_rows(cells, separator):
                raise InputError(
                    f"{label}, line {place}: a quotation mark joins lines {place} to {end} into "
                    "one row, yet each looks like a row of its own; add --no-quotes if quotation "
                    "marks are ordinary text in this file, or --quotes if it is one row"
                )
            yield place, cells
            place = end + 1
    except csv.Error as error:
        # Past a stray quote nobody can tell where rows begin, so this is no mere reject.
        raise InputError(
            f"{label}, line {place}: a quoted cell ends badly ({printable(str(error))}); "
            "if quotation marks are ordinary text in this file, add --no-quotes"
        ) from None


def _are_rows(cells: list[str], separator: str) -> bool:
    """Whether each line of one record has as many separators as the whole of it."""
    lines = [line for line in re.split("[\r\n]", separator.join(cells)) if line.strip()]
    # Before a space, a comma or semicolon is punctuation.
    pattern = re.compile(re.escape(separator) + ("" if separator == "\t" else "(?! )"))
    counts = {len(pattern.findall(line)) for line in lines}
    return len(lines) > 1 and len(cells) > 1 and counts == {len(cells) - 1}


def _rows(run: list[Record], names: list[str], separator: str) -> TableRows:
    width, faults = len(names), {}
    table: list[Sequence[str | None]] = []
    for place, cells in run:
        if len(cells) > width and len(cells := _trimmed(cells, width)) > width:
            reason = f"{len(cells)} cells under a header of {width}; quote any with {separator!r}"
            faults[place], cells = Fault(reason, separator.join(cells)), []
        table.append(cells if len(cells) == width else [*cells, *[None] * (width - len(cells))])
    columns = zip(*table, strict=True) if table else [()] * width
    data = pa.table([pa.array(column, pa.string()) for column in columns], names=names)
    return TableRows(row_numbers=[place for place, _ in run], data=data, faults=faults)


def _trimmed(cells: list[str], least: int) -> list[str]:
    """Spreadsheets pad every row to the widest one."""
    while len(cells) > least and not cells[-1].strip():
        cells.pop()
    return cells
