"""What differs between the remote stores that fsspec reaches: their errors, writes and reads.

Each store's library has exceptions of its own, and few of them name the path. `explained` turns all
of them into an `OSError` that does, which is what the rest of Wayra expects of a file.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

from wayra.terminal import printable

_OBJECT_STORES = {"abfs", "abfss", "az", "gcs", "gs", "hf", "memory", "oci", "oss", "s3", "s3a"}
_USER_INFO = re.compile(r"(?<=://)[^/@\s]*:[^/\s]*@")
_WEB_QUERY = re.compile(r"(https?://[^?\s]*)\?[^\s'\"]*", re.IGNORECASE)


class StoreError(OSError):
    """A remote store has failed or refused. The message names the URL."""


def is_object_store(fs: Any) -> bool:
    """Whether the store has no real folders, and shows a file only once all of it is uploaded."""
    return not _OBJECT_STORES.isdisjoint(_protocols(fs))


def is_web(fs: Any) -> bool:
    return "http" in _protocols(fs)


def without_secrets(text: str) -> str:
    """Take the passwords out of a text's URLs, and the queries, which often hold a signature."""
    return _WEB_QUERY.sub(r"\1", _USER_INFO.sub("", text))


@contextmanager
def explained(action: str, url: str) -> Iterator[None]:
    """Raise any failure as a `StoreError`, such as "can't read s3://a/b: Access Denied".

    A file that is not there stays a `FileNotFoundError`, since callers ask that way if it exists.
    """
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        cause = _real_cause(error)
        if isinstance(cause, FileNotFoundError) and action == "read":
            raise FileNotFoundError(printable(f"{url} does not exist")) from None
        reason = without_secrets(" ".join(str(cause).split())) or type(cause).__name__
        raise StoreError(printable(f"can't {action} {url}: {reason}")) from None


def open_file(fs: Any, path: str, url: str) -> IO[bytes]:
    """Open a remote file for reading bytes. Its errors are explained too."""
    with explained("read", url):
        file = fs.open(path, "rb")
        if is_web(fs) and not _serves_ranges(file):
            file.close()
            file = _download(fs, path)
    return io.BufferedReader(_ExplainedFile(file, url))


class _ExplainedFile(io.RawIOBase):
    """A remote file whose failures, which may come at any read, name its URL."""

    def __init__(self, file: Any, url: str) -> None:
        self._file = file
        self._url = url

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def readinto(self, buffer: Any) -> int:
        with explained("read", self._url):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return int(self._file.tell())

    def close(self) -> None:
        self._file.close()
        super().close()


def _protocols(fs: Any) -> tuple[str, ...]:
    return (fs.protocol,) if isinstance(fs.protocol, str) else tuple(fs.protocol)


def _real_cause(error: Exception) -> BaseException:
    """Look behind fsspec's HTTP code, which reports even a 403 or a dead host as a missing file."""
    cause = error.__cause__
    is_from_http = cause is not None and type(cause).__module__.startswith("aiohttp")
    if cause and is_from_http and getattr(cause, "status", None) != 404:
        return cause
    return error


def _serves_ranges(file: Any) -> bool:
    """Ask a web server for a file's last byte. fsspec raises ValueError if it sends more."""
    if not file.size:
        return False
    try:
        file.seek(file.size - 1)
        file.read(1)
        file.seek(0)
    except ValueError:
        return False
    return True


def _download(fs: Any, path: str) -> IO[bytes]:
    """Copy a web file to a temporary one. A connection would not stay open while it is scored."""
    import aiohttp  # fsspec's HTTP code has imported it already.

    copy = TemporaryFile(prefix="wayra-")  # noqa: SIM115
    # By default, aiohttp gives up after five minutes even if the download is going well.
    timeout = aiohttp.ClientTimeout(total=None, sock_read=300)
    type(fs)(**fs.storage_options, timeout=timeout).get_file(path, copy)
    copy.seek(0)
    return copy
