"""Taking the rows that can't be scored out of a block, into its rejects."""

from collections.abc import Mapping, Sequence

from wayra.corpus.read import json_text
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.run.job import RowBatch


def reject(block: RowBatch, reasons: Mapping[int, str], fields: Sequence[Field]) -> None:
    """`reasons` are by index in the block."""
    if not reasons:
        return
    rows, lines = block.rows, []
    for index, reason in sorted(reasons.items()):
        row = rows.pick(slice(index, index + 1))
        fault, reason = row.faults.get(row.row_numbers[0]), why(row, reason, fields)
        content = fault.content if fault else row.json_lines().decode().rstrip("\n")
        where = {"file": block.output.source.label, row.unit: row.row_numbers[0]}
        lines.append(json_text.dumps({**where, "reason": reason, "content": content}) + b"\n")
    block.rejects = b"".join(lines)
    block.rows = rows.pick([index for index in range(len(rows)) if index not in reasons])


def why(row: Rows, reason: str, fields: Sequence[Field]) -> str:
    """The given reason, unless it is of a mere stand-in for a broken row or an absent field."""
    if fault := row.faults.get(row.row_numbers[0]):
        return fault.reason
    for field in fields:
        if (value := row.values(field)[0]) is ABSENT and field.required:
            return f'no field "{field.path}"'
        if isinstance(value, bytes):
            return f'"{field.path}" holds bytes that are not UTF-8 text'
    return reason
