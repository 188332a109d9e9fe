"""Reading a file that is one JSON array of objects, an item at a time, in bounded memory.

Each item becomes one line of JSON Lines, and its row number is its position in the array, from 1.
Python's own decoder finds where an item ends, so that the item keeps its original text. An event
parser such as ijson would refuse the NaN that Python writes, and would change strings that hold
half a surrogate pair.
"""

import io
import json
import re
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from wayra.corpus.read import batching
from wayra.corpus.read.json_lines import UnparsedRows
from wayra.corpus.read.lines import MAX_LINE_BYTES
from wayra.protocol.errors import InputError

_ARRAY_START = re.compile(r"\ufeff?\s*\[\s*([{\]]|$)")
_WHITESPACE = re.compile(r"[ \t\r\n\ufeff]*")
# This never matches within a string, where line breaks are escaped.
_LINE_BREAK_AND_INDENT = re.compile(r"[\r\n][ \t\r\n]*")
_MAX_TOKEN_CHARS = 16
"""Within this distance of the buffer's end, a token such as -Infinity may have been cut off."""
# Only the end of each value is needed, so `len` saves the work of converting numbers.
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)


def is_array(stream: io.BufferedReader, encoding: str | None) -> bool:
    """Return whether the stream begins like an array of objects, without consuming any of it."""
    first_text = stream.peek().decode(encoding or "utf-8", "ignore")
    return _ARRAY_START.match(first_text) is not None


def read(
    stream: IO[bytes], label: str, encoding: str | None, after_row: int
) -> Iterator[UnparsedRows]:
    """Yield the items after number `after_row` in batches. Messages call the file `label`."""
    items = _array_items(_Scanner(stream, encoding), label)
    sized_items = (
        ((row_number, item), len(item))
        for row_number, item in enumerate(items, 1)
        if row_number > after_row
    )
    for batch in batching.group_by_size(sized_items):
        lines = [_LINE_BREAK_AND_INDENT.sub("", item).encode() for _, item in batch]
        row_numbers = range(batch[0][0], batch[-1][0] + 1)
        yield UnparsedRows(pa.py_buffer(b"\n".join([*lines, b""])), row_numbers, unit="row")


class _Scanner:
    """A cursor over a file's text, with a buffer that grows until it holds a whole JSON value."""

    def __init__(self, stream: IO[bytes], encoding: str | None) -> None:
        self._file = io.TextIOWrapper(stream, encoding or "utf-8", newline="")
        self._buffer = ""
        self._position = 0

    def peek(self) -> str:
        """Skip whitespace and return the next character, or "" at the end of the file."""
        while True:
            whitespace = _WHITESPACE.match(self._buffer, self._position)
            assert whitespace is not None  # The pattern matches the empty string.
            self._position = whitespace.end()
            if self._position < len(self._buffer) or not self._read_more():
                return self._buffer[self._position : self._position + 1]

    def accept(self, character: str) -> bool:
        """Consume `character` if it comes next, and return whether it did."""
        if self.peek() != character:
            return False
        self._position += 1
        return True

    def read_value(self) -> str:
        """Consume the next JSON value and return its text. Raise ValueError if it is broken."""
        self.peek()
        while True:
            try:
                _, end = _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if may_be_cut and self._read_more():
                    continue
                raise ValueError(f"broken JSON ({error.msg.removesuffix(' at')})") from None
            if self._is_near_end(end) and self._read_more():
                continue  # A number may have more digits in the text that was just read.
            text = self._buffer[self._position : end]
            self._position = end
            return text

    def _is_near_end(self, position: int) -> bool:
        return len(self._buffer) - position < _MAX_TOKEN_CHARS

    def _read_more(self) -> bool:
        """Replace the buffer's consumed text with more of the file. Return False at its end."""
        unconsumed_chars = len(self._buffer) - self._position
        if unconsumed_chars >= MAX_LINE_BYTES:
            raise ValueError(f"an item of over {MAX_LINE_BYTES:,} characters")
        # Doubling keeps the time linear, although a long item is parsed anew after each read.
        wanted_chars = max(batching.TARGET_BATCH_BYTES, unconsumed_chars)
        text = self._file.read(min(wanted_chars, MAX_LINE_BYTES - unconsumed_chars))
        if not text:
            return False
        self._buffer = self._buffer[self._position :] + text
        self._position = 0
        return True


def _array_items(scanner: _Scanner, label: str) -> Iterator[str]:
    """Yield the text of each item, and raise InputError where the array is malformed."""
    count = 0
    scanner.accept("[")
    try:
        while not scanner.accept("]"):
            if count and not scanner.accept(","):
                problem = "a comma is missing" if scanner.peek() else "the array is cut short"
                raise ValueError(problem)
            yield scanner.read_value()
            count += 1
    except UnicodeError:
        raise  # It is a ValueError too, but the caller explains it as a wrong encoding.
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label}, row {count + 1}: {error}") from None
    if scanner.peek():
        raise InputError(f"{label} goes on after its JSON array; write one array, or JSON Lines")
