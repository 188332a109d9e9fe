"""Splitting a stream of bytes into lines, for the readers of JSON Lines, CSV and plain text.

A line's length is limited, so that a file without line breaks can't fill the memory. In every
function, `label` is what messages call the file, and an `encoding` of None means UTF-8.
"""

import io
from collections.abc import Iterator
from typing import IO

import numpy as np

from wayra.corpus.read import batching
from wayra.protocol.errors import InputError

BYTE_ORDER_MARK = "\ufeff"
MAX_LINE_BYTES = 128 << 20
"""This is room for the longest text that a server takes, even with every character escaped."""


def decode_lines(stream: IO[bytes], label: str, encoding: str | None) -> Iterator[str]:
    """Yield each line as text, with its ending and any byte-order mark."""
    text = io.TextIOWrapper(stream, encoding or "utf-8", newline="")
    while line := text.readline(MAX_LINE_BYTES):
        if len(line) == MAX_LINE_BYTES:
            raise _line_too_long(label)
        yield line


def line_blocks(stream: IO[bytes], label: str) -> Iterator[bytes]:
    """Yield blocks of whole lines, undecoded. That is faster than reading line by line."""
    while data := stream.read(batching.TARGET_BATCH_BYTES):
        rest_of_line = stream.readline(MAX_LINE_BYTES)
        if len(rest_of_line) == MAX_LINE_BYTES:
            raise _line_too_long(label)
        yield data + rest_of_line


def count_lines(block: bytes) -> int:
    """Return `len(block.splitlines())`, several times as fast, and mostly without the GIL."""
    codes = np.frombuffer(block, np.uint8)
    is_end = codes == ord("\n")
    count = np.count_nonzero(is_end)
    if b"\r" in block:  # It ends a line by itself, unless a line feed follows.
        is_return = codes == ord("\r")
        count += np.count_nonzero(is_return) - np.count_nonzero(is_return[:-1] & is_end[1:])
    has_open_line = bool(block) and not block.endswith((b"\n", b"\r"))
    return int(count) + has_open_line


def explain_decode_error(error: UnicodeError, encoding: str | None) -> str:
    """Return the words that follow "FILE is" in the message about a wrong encoding."""
    return (
        f"not {encoding or 'UTF-8'} text ({getattr(error, 'reason', error)}); "
        "name the encoding with --encoding, such as cp1252 or utf-16"
    )


def _line_too_long(label: str) -> InputError:
    return InputError(
        f"{label} has a line of over {MAX_LINE_BYTES:,} bytes; put each row on its own"
    )
