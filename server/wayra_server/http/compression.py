"""Inflates a request's compressed body, as Triton's own HTTP clients can send, within a bound."""

import zlib

from wayra_server.http.errors import MalformedBodyError

_WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
"""For each `Content-Encoding`, the number by which zlib knows its format."""


def inflated(body: bytearray, encoding: bytes, max_bytes: int) -> bytes:
    """Return what the body holds, but stop at `max_bytes`, since a small one can hold gigabytes."""
    if encoding not in _WINDOW_BITS:
        raise MalformedBodyError("the Content-Encoding must be gzip or deflate, or be left out")
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    damaged = MalformedBodyError(f"the body is not one whole stream of {encoding.decode()}")
    try:
        content = inflater.decompress(body, max_bytes)
    except zlib.error:
        raise damaged from None
    if len(content) < max_bytes and (not inflater.eof or inflater.unused_data):
        raise damaged
    return content
