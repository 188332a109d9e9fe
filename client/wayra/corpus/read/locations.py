"""Paths on any of fsspec's file systems."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem

from wayra.protocol.errors import InputError
from wayra.terminal import note, printable


@dataclass(frozen=True, slots=True)
class Location:
    fs: Any
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        if "://" not in url:
            # fsspec would read "::" in a file's name as a chain of file systems.
            return cls(LocalFileSystem(), LocalFileSystem._strip_protocol(url))
        try:
            return cls(*fsspec.url_to_fs(url))
        except (ImportError, ValueError) as error:
            raise InputError(printable(f"can't open {url}: {error}")) from None

    def __str__(self) -> str:
        return printable(self.url)

    @property
    def url(self) -> str:
        if not self.is_local:
            return str(self.fs.unstrip_protocol(self.path))
        return self.path.removeprefix(f"{Path.cwd().as_posix()}/")

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Self:
        return replace(self, path=posixpath.dirname(self.path))

    @property
    def identity(self) -> str:
        """Equal for two names of one file."""
        return Path(os.path.realpath(self.path)).as_posix() if self.is_local else self.url

    def receive(self, path: Path) -> None:
        """Move a local file here, where it appears whole or not at all."""
        if self.is_local:
            path.replace(self.path)
            return
        with self._partial() as partial:
            self.fs.put_file(str(path), partial)
        path.unlink()

    def replace_with(self, content: bytes) -> None:
        with self._partial() as partial:
            self.fs.pipe_file(partial, content)

    @contextmanager
    def _partial(self) -> Iterator[str]:
        self.fs.makedirs(self.parent.path, exist_ok=True)
        partial = (self.parent / f".{self.name}.partial").path
        yield partial
        # The general `mv` reads [ ] in a name as a glob. Stores that can't copy have their own.
        if self.is_local or type(self.fs).cp_file is fsspec.AbstractFileSystem.cp_file:
            self.fs.mv(partial, self.path)
        else:
            self.fs.cp_file(partial, self.path)
            self.fs.rm_file(partial)


def open_file(file: Location) -> IO[bytes]:
    return Path(file.path).open("rb") if file.is_local else file.fs.open(file.path, "rb")


def walk(folder: Location) -> list[str]:
    """The files below a folder. One that links lead to in several ways is entered once."""
    if not folder.is_local:
        return list(folder.fs.find(folder.path))
    paths = []
    seen = set(map(str, Path(folder.identity).parents))  # a link to one of those is a loop too

    def left_out(error: OSError) -> None:
        note(f"left out the folder {error.filename}: {error.strerror}")

    for here, folders, names in os.walk(folder.path, onerror=left_out, followlinks=True):
        if (real := os.path.realpath(here)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted((each for each in folders if each[0] != "."), key="{}/".format)
        paths += [Path(here, name).as_posix() for name in names if name[0] != "."]
    return paths
