"""Reading and writing compressed files, with the codecs "gzip", "bz2", "xz" and "zstd".

Each of these formats allows separately compressed pieces to be concatenated into one valid file.
That is how an interrupted JSON Lines output is continued: its writer compresses each batch with
one of `COMPRESSORS`, and appends it.
"""

import bz2
import gzip
import io
import lzma
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_READ_BUFFER_BYTES = 64 << 10
# By default zstd refuses the 2 GiB window of files that were made with `zstd --long=31`.
_ZSTD_OPTIONS = {zstd.DecompressionParameter.window_log_max: 31}
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": lambda file: pa.CompressedInputStream(file, "gzip"),
    "bz2": lambda file: pa.CompressedInputStream(file, "bz2"),
    "xz": lzma.LZMAFile,
    "zstd": partial(zstd.ZstdFile, options=_ZSTD_OPTIONS),
}
# At their default levels, gzip and xz compress rows more slowly than a GPU scores them.
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": partial(gzip.compress, compresslevel=4, mtime=0),
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=1),
    "zstd": zstd.compress,
}


class _DecompressedStream(io.RawIOBase):
    """A wrapper around a decompressor that reports every kind of damage as an OSError.

    Some codecs raise EOFError for a truncated file, which a parser could mistake for the normal
    end of its input.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(buffer))
        except (EOFError, lzma.LZMAError, zstd.ZstdError) as error:
            raise OSError(str(error)) from None


def open_reader(file: IO[bytes], codec: str | None) -> io.BufferedReader:
    """Return a buffered stream of the file's content, decompressed unless `codec` is None."""
    stream: Any = _DecompressedStream(_DECOMPRESSORS[codec](file)) if codec else file
    return io.BufferedReader(stream, _READ_BUFFER_BYTES)


def open_writer(path: Path, codec: str | None) -> Any:
    """Open a binary file for writing, with compression unless `codec` is None."""
    if codec == "xz":  # Arrow has no xz codec.
        return lzma.open(path, "wb", preset=1)
    return pa.output_stream(path, codec)
