"""Reading and writing compressed files, with the codecs "gzip", "bz2", "xz" and "zstd".

Each of these formats allows separately compressed pieces to be concatenated into one valid file.
That is how an interrupted JSON Lines output is continued: its writer compresses each batch with
one of `COMPRESSORS`, and appends it.
"""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from wayra.corpus.read.formats import codec_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_READ_BUFFER_BYTES = 64 << 10
# By default zstd refuses the 2 GiB window of files that were made with `zstd --long=31`.
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": partial(zlib.decompressobj, 32 + zlib.MAX_WBITS),  # The 32 has zlib read the header.
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
    "zstd": partial(zstd.ZstdDecompressor, options=_ZSTD_OPTIONS),
}
_MAX_CHUNK_BYTES = 512 << 10
_MAGIC_BY_SUFFIX = {
    ".gz": re.compile(rb"\x1f\x8b\x08"),
    ".bz2": re.compile(rb"BZh[1-9]1AY&SY"),
    ".xz": re.compile(rb"\xfd7zXZ\x00"),
    ".zst": re.compile(rb"\x28\xb5\x2f\xfd"),
}
# At their default levels, gzip and xz compress rows more slowly than a GPU scores them.
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": partial(gzip.compress, compresslevel=4, mtime=0),
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=1),
    "zstd": zstd.compress,
}


class DamageError(OSError):
    """A compressed file is cut short or corrupt. Every later read of it raises this again."""


class _DecompressedStream(io.RawIOBase):
    """A stream that gives all that can be decompressed of a file, before it reports any damage.

    Arrow's streams lose what they decompressed in the read that meets the damage. Python's files
    for bzip2 and xz take a damaged piece, after the first, for the end of the file.
    """

    def __init__(self, file: IO[bytes], codec: str) -> None:
        self._chunks = _decompress(file, codec)
        self._unread = memoryview(b"")
        self._error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._error:
            raise self._error
        if not self._unread:
            try:
                self._unread = memoryview(next(self._chunks, b""))
            except Exception as error:
                self._error = error  # A generator that has failed would next seem to have ended.
                raise
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size


def _decompress(file: IO[bytes], codec: str) -> Iterator[bytes]:
    """Yield the content of each of the file's compressed pieces, in chunks that are not empty."""
    decompressor = None
    data = b""
    while data or (data := file.read(_READ_BUFFER_BYTES)):
        if decompressor is None:
            if codec == "xz" and not (data := data.lstrip(b"\0")):
                continue  # Only xz allows padding between its pieces.
            decompressor = _DECOMPRESSORS[codec]()
        yield from _feed(decompressor, data)
        data = b""
        if decompressor.eof:
            data, decompressor = decompressor.unused_data, None
    if decompressor is not None:
        raise DamageError("Truncated compressed stream")


def _feed(decompressor: Any, data: bytes) -> Iterator[bytes]:
    """Yield what comes of some compressed bytes, in chunks, since it may be very much larger."""
    try:
        while not decompressor.eof and (chunk := decompressor.decompress(data, _MAX_CHUNK_BYTES)):
            yield chunk
            # Only zlib hands back the input that it has not reached. The others hold on to it.
            data = getattr(decompressor, "unconsumed_tail", b"")
    except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise DamageError(str(error)) from None


def open_reader(file: IO[bytes], codec: str | None) -> io.BufferedReader:
    """Return a buffered stream of the file's content, decompressed unless `codec` is None.

    Raises OSError if `codec` is None although the file is compressed.
    """
    if codec:
        return io.BufferedReader(_DecompressedStream(file, codec), _READ_BUFFER_BYTES)
    raw: Any = file
    stream = io.BufferedReader(raw, _READ_BUFFER_BYTES)
    first_bytes = stream.peek()
    for suffix, magic in _MAGIC_BY_SUFFIX.items():
        if magic.match(first_bytes):
            raise OSError(
                f"it is compressed with {codec_of(suffix)}; add {suffix} to its name or to --format"
            )
    return stream


def read_intact(stream: io.BufferedReader, size: int) -> bytes:
    """Read `size` bytes, or those that come before the end or the damage.

    A plain `read` loses those bytes if it meets damage. This raises only if there are none.
    """
    chunks = []
    try:
        while size and (chunk := stream.read1(size)):
            chunks.append(chunk)
            size -= len(chunk)
    except DamageError:
        if not chunks:
            raise
    return b"".join(chunks)


def open_writer(path: Path, codec: str | None) -> Any:
    """Open a binary file for writing, with compression unless `codec` is None."""
    if codec == "xz":  # Arrow has no xz codec.
        return lzma.open(path, "wb", preset=1)
    return pa.output_stream(path, codec)
