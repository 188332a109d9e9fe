"""A text that has been edited for a model to read, and the way back to the caller's own text.

Grounding takes a reasoning block out of an answer, and puts a title before a source. Every span
that it reports must still point into the text as the caller gave it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from wayra.protocol.schema import Span


class Edit(NamedTuple):
    """Replaces the original's characters from `start` to `end`."""

    start: int
    end: int
    replacement: str


class EditedText:
    """An original text after some edits. An edit that overlaps an earlier one is ignored."""

    def __init__(self, original: str, edits: Iterable[Edit]) -> None:
        self.original = original
        self._edits: list[Edit] = []
        self._new_starts: list[int] = []
        """Where each edit's replacement begins in `text`."""
        pieces = []
        position = 0
        length = 0
        for edit in sorted(edits, key=lambda edit: edit.start):
            if edit.start < position:
                continue
            pieces += [original[position : edit.start], edit.replacement]
            length += edit.start - position
            self._edits.append(edit)
            self._new_starts.append(length)
            length += len(edit.replacement)
            position = edit.end
        self.text = "".join([*pieces, original[position:]])

    def original_span(self, span: Span) -> Span:
        """Map a span of `text` back. Any part of a replacement stands for all that it replaced."""
        start, end = span
        index = bisect_right(self._new_starts, start) - 1
        if index >= 0:
            past_edit = self._distance_past(index, start)
            edit = self._edits[index]
            start = edit.start if past_edit < 0 else edit.end + past_edit
        index = bisect_left(self._new_starts, end) - 1
        if index >= 0:
            end = self._edits[index].end + max(self._distance_past(index, end), 0)
        return start, max(start, end)

    def _distance_past(self, index: int, position: int) -> int:
        """Say how far a position lies after an edit's replacement. Within it, this is negative."""
        return position - self._new_starts[index] - len(self._edits[index].replacement)
