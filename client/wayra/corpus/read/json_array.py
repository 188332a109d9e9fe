"""A JSON array of rows, an item at a time.

Python's own decoder finds where each item ends, so that the item keeps its text. An event parser
such as ijson would refuse the NaN that Python writes, and change strings with half a surrogate.
"""

import io
import json
import re
from collections.abc import Iterator
from typing import IO

from wayra.corpus.read import lines as read_lines
from wayra.corpus.read.rows import JsonRows
from wayra.protocol.errors import InputError

_START = re.compile(r"\ufeff?\s*\[\s*([{\]]|$)")
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_INDENT = re.compile(r"[\r\n][ \t\r\n]*")  # never within a string, where line breaks are escaped
_LONGEST_TOKEN = 16
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)  # the values are not used


def begins(stream: io.BufferedReader, encoding: str | None) -> bool:
    return _START.match(stream.peek().decode(encoding or "utf-8", "ignore")) is not None


def read(stream: IO[bytes], label: str, encoding: str | None, after: int) -> Iterator[JsonRows]:
    items = enumerate(_items(_Text(stream, encoding), label), 1)
    remaining = (((place, item), len(item)) for place, item in items if place > after)
    for run in read_lines.runs(remaining):
        lines = [_INDENT.sub("", item).encode() for _, item in run]
        yield read_lines.parse(lines, [place for place, _ in run], "row")


class _Text:
    """A window on the file, which grows until it holds a whole value."""

    def __init__(self, stream: IO[bytes], encoding: str | None) -> None:
        self._file = io.TextIOWrapper(stream, encoding or "utf-8", newline="")
        self._text, self._at = "", 0

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._grow():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._at += found
        return found

    def value(self) -> str:
        self.peek()
        while True:
            try:
                end = _DECODER.raw_decode(self._text, self._at)[1]
                if not (self._is_near_end(end) and self._grow()):  # a number may go on
                    start, self._at = self._at, end
                    return self._text[start:end]
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if not (is_cut and self._grow()):
                    raise ValueError(f"broken JSON ({error.msg.removesuffix(' at')})") from None

    def _is_near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_TOKEN

    def _grow(self) -> bool:
        held, limit = len(self._text) - self._at, read_lines.LINE_LIMIT
        if held >= limit:
            raise ValueError(f"an item of over {limit:,} characters")
        if more := self._file.read(min(max(read_lines.BLOCK_BYTES, held), limit - held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _items(text: _Text, label: str) -> Iterator[str]:
    count = 0
    text.take("[")
    try:
        while not text.take("]"):
            if count and not text.take(","):
                raise ValueError("a comma is missing" if text.peek() else "the array is cut short")
            yield text.value()
            count += 1
    except UnicodeError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label}, row {count + 1}: {error}") from None
    if text.peek():
        raise InputError(f"{label} goes on after its JSON array; write one array, or JSON Lines")
