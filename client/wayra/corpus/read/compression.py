"""The codecs. Each allows compressed pieces end to end, which is how an output is continued."""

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

_LONGEST_WINDOW = {zstd.DecompressionParameter.window_log_max: 31}  # as in `zstd --long=31`
_READERS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": lambda raw: pa.CompressedInputStream(raw, "gzip"),
    "bz2": lambda raw: pa.CompressedInputStream(raw, "bz2"),
    "xz": lzma.LZMAFile,
    "zstd": partial(zstd.ZstdFile, options=_LONGEST_WINDOW),
}
# The usual levels of gzip and xz are slower than a GPU.
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": partial(gzip.compress, compresslevel=4, mtime=0),
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=1),
    "zstd": zstd.compress,
}


class _Decompressed(io.RawIOBase):
    """Damage is always an OSError. A parser could take an EOFError for the end of its input."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(buffer))
        except (EOFError, lzma.LZMAError, zstd.ZstdError) as error:
            raise OSError(str(error)) from None


def reader(raw: IO[bytes], codec: str | None) -> io.BufferedReader:
    stream: Any = _Decompressed(_READERS[codec](raw)) if codec else raw
    return io.BufferedReader(stream, 64 << 10)


def writer(path: Path, codec: str | None) -> Any:
    return lzma.open(path, "wb", preset=1) if codec == "xz" else pa.output_stream(path, codec)
