"""Moving the rows that can't be scored out of a batch, and into the batch's rejects.

A job's transform calls `reject`, so that one bad row does not stop the job. Each reject is a line
of JSON that says where the row was, why it was rejected, and what it held:

    {"file": "a.jsonl", "line": 4, "reason": "...", "content": "..."}

An input whose rows are not lines has "row" in place of "line".
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

from wayra.corpus.read import json_text
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.write.base import RowBatch
from wayra.protocol import chat
from wayra.protocol.constants import MAX_TEXT_BYTES
from wayra.protocol.validation import text_fault


def reject(batch: RowBatch, reasons: Mapping[int, str], fields: Sequence[Field]) -> None:
    """Remove some rows from `batch.rows`, and describe them in `batch.rejects`.

    `reasons` maps the index of each such row in the batch to why it could not be scored. `fields`
    are those that the job read from the rows.
    """
    if not reasons:
        return
    rows = batch.rows
    lines = []
    for index, reason in sorted(reasons.items()):
        row = rows.pick(slice(index, index + 1))
        row_number = row.row_numbers[0]
        fault = row.faults.get(row_number)  # A row that could not be parsed keeps its text here.
        entry = {
            "file": batch.output.source.label,
            row.unit: row_number,
            "reason": explain(row, reason, fields),
            "content": fault.content if fault else row.json_lines().decode().rstrip("\n"),
        }
        lines.append(json_text.dumps(entry) + b"\n")
    batch.rejects = b"".join(lines)
    is_usable = [index not in reasons for index in range(len(rows))]
    batch.rows = rows.pick(list(compress(range(len(rows)), is_usable)))
    if batch.added is not None:
        batch.added = batch.added.filter(is_usable)


def reject_rows_without_text(batches: Iterator[RowBatch], field: Field) -> Iterator[RowBatch]:
    """Reject each row whose text could not be scored, and count the rows.

    This is for jobs that have no model. In the others, the scorer does both.
    """
    for batch in batches:
        reasons = {}
        for index, value in enumerate(batch.rows.values(field)):
            reason = text_fault("text", chat.prose(value), MAX_TEXT_BYTES)
            if reason:
                reasons[index] = reason
        reject(batch, reasons, [field])
        batch.counts = {"rows": len(batch.rows), "rejects": len(reasons)}
        yield batch


def explain(row: Rows, reason: str, fields: Sequence[Field]) -> str:
    """Return the most useful explanation of why a single row could not be scored.

    If the row could not be parsed, or lacks a field, the scorer saw only a placeholder, and its
    `reason` is about that. The real cause is then returned, as it is for bytes that are not text.
    """
    fault = row.faults.get(row.row_numbers[0])
    if fault:
        return fault.reason
    for field in fields:
        value = row.values(field)[0]
        if value is ABSENT and field.required:
            return f'no field "{field.path}"'
        if isinstance(value, bytes):
            return f'"{field.path}" holds bytes that are not UTF-8 text'
    return reason
