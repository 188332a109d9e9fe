"""Paths on any of fsspec's file systems, so that local files and object stores work alike."""

import hashlib
import os
import posixpath
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem

from wayra.corpus.read import stores
from wayra.protocol.errors import InputError
from wayra.terminal import note, printable


@dataclass(frozen=True, slots=True)
class Location:
    """A file or a folder, which need not exist. `str` gives its name as messages show it."""

    fs: Any
    """The fsspec file system."""
    path: str
    """The full path within `fs`, with forward slashes and without a protocol."""

    @classmethod
    def parse(cls, url: str) -> Self:
        """Return the location of a local path or of a URL, such as s3://bucket/key."""
        if "://" not in url:
            # fsspec would read "::" in a file's name as a chain of file systems.
            return cls(LocalFileSystem(), LocalFileSystem._strip_protocol(url))
        try:
            fs, path = fsspec.url_to_fs(url)
        except Exception as error:  # Some stores connect here, and each has its own exceptions.
            message = stores.without_secrets(f"can't open {url} ({error})")
            raise InputError(printable(message)) from None
        return cls(fs, path)

    def __str__(self) -> str:
        return printable(self.url)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def url(self) -> str:
        """The URL without its secrets, or a path, relative if it is below the working folder."""
        if not self.is_local:
            return stores.without_secrets(self.fs.unstrip_protocol(self.path))
        return self.path.removeprefix(f"{Path.cwd().as_posix()}/")

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def plain_path(self) -> str:
        """The path to name outputs after. Of a web address, that is only the host and the path."""
        return self.url.partition("://")[2] if stores.is_web(self.fs) else self.path

    @property
    def name(self) -> str:
        return posixpath.basename(self.plain_path)

    @property
    def parent(self) -> Self:
        path = self.path.partition("?")[0] if stores.is_web(self.fs) else self.path
        return replace(self, path=posixpath.dirname(path))

    @property
    def identity(self) -> str:
        """A canonical name with links resolved, which is equal for two paths to one file."""
        if self.is_local:
            return Path(os.path.realpath(self.path)).as_posix()
        if stores.is_web(self.fs) and (query := self.path.partition("?")[2]):
            # The query may choose the file, and records must not hold it.
            return f"{self.url}#{hashlib.sha256(query.encode()).hexdigest()[:16]}"
        return self.url

    def info(self) -> dict[str, Any] | None:
        """Return fsspec's fresh facts about the file or folder, or None if it does not exist."""
        try:
            with self.explained("read"):
                self.fs.invalidate_cache(self.path)
                return dict(self.fs.info(self.path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self) -> bool:
        return self.info() is not None

    def is_dir(self) -> bool:
        with self.explained("read"):
            return bool(self.fs.isdir(self.path))

    def open(self) -> IO[bytes]:
        """Open the file for reading bytes."""
        if self.is_local:
            return Path(self.path).open("rb")
        return stores.open_file(self.fs, self.path, self.url)

    def read_bytes(self) -> bytes:
        with self.explained("read"):
            return bytes(self.fs.cat_file(self.path))

    def delete(self) -> None:
        with self.explained("delete"):
            self.fs.rm_file(self.path)

    def move_from(self, local_path: Path) -> None:
        """Move a local file here, where it appears whole or not at all."""
        if self.is_local:
            local_path.replace(self.path)
            return
        with self._atomic_write() as path:
            self.fs.put_file(str(local_path), path)
        local_path.unlink()

    def replace_with(self, content: bytes) -> None:
        """Write `content` to this file, which appears whole or not at all."""
        with self._atomic_write() as path:
            self.fs.pipe_file(path, content)

    def explained(self, action: str) -> AbstractContextManager[None]:
        """Return a context in which a remote store's failures say "can't ACTION URL"."""
        return nullcontext() if self.is_local else stores.explained(action, self.url)

    @contextmanager
    def _atomic_write(self) -> Iterator[str]:
        """Yield the path to write to, so that the file appears under its name only when whole."""
        with self.explained("write"):
            if stores.is_object_store(self.fs):
                # An upload is atomic. Making the folder would create a bucket that was mistyped.
                yield self.path
                return
            self.fs.makedirs(self.parent.path, exist_ok=True)
            temporary_path = (self.parent / f".{self.name}.partial").path
            yield temporary_path
            self.fs.mv(temporary_path, self.path)


def list_files(folder: Location) -> list[str]:
    """Return the paths of the files below a folder, at any depth.

    On a local disk, hidden files and folders are left out, and links are followed. A folder that
    links lead to in several ways is entered only once.
    """
    if not folder.is_local:
        with folder.explained("read"):
            return list(folder.fs.find(folder.path))
    paths = []
    # A link to a folder above this one would be a loop too.
    visited = {str(parent) for parent in Path(folder.identity).parents}
    walk = os.walk(folder.path, onerror=_note_unreadable_folder, followlinks=True)
    for current, subfolders, file_names in walk:
        real_path = os.path.realpath(current)
        if real_path in visited:
            subfolders.clear()
            continue
        visited.add(real_path)
        # With the slash, folders are visited in the order in which their files' paths sort.
        visible = [name for name in subfolders if not name.startswith(".")]
        subfolders[:] = sorted(visible, key=lambda name: f"{name}/")
        paths += [Path(current, name).as_posix() for name in file_names if not name.startswith(".")]
    return paths


def _note_unreadable_folder(error: OSError) -> None:
    note(f"left out the folder {error.filename}: {error.strerror}")
