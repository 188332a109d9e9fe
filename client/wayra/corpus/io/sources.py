"""Turning the files, folders, globs and URLs that a user names into a list of inputs."""

import glob
import hashlib
import posixpath
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem

from wayra.corpus.io import formats
from wayra.corpus.io.formats import Format
from wayra.protocol.errors import InputError
from wayra.text.terminal import note

REJECTS = ".rejects"
WORK_FOLDER = ".wayra"
_STANDARD_INPUT = "-"
# What each store calls the property that changes with a file's content, the surest first.
_VERSIONS = ("ETag", "etag", "blob_id", "md5Hash", "mtime", "LastModified", "created")


@dataclass(frozen=True, slots=True)
class Location:
    """A path on any of fsspec's file systems."""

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
            raise InputError(f"can't open {url}: {error}") from None

    def __str__(self) -> str:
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
        return Path(self.path).resolve().as_posix() if self.is_local else str(self)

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
        self.fs.mv(partial, self.path)


@dataclass(frozen=True, slots=True)
class Source:
    """What becomes one output shard: a file, or all the files that are one text each."""

    label: str
    """How messages call it."""
    name: str
    """Its path below the folder that all the inputs share."""
    format: Format
    files: tuple[Location, ...]
    size: int | None = None
    stamp: str | None = None
    """Changes when the content does. None for a pipe, which can be read only once."""

    @property
    def origin(self) -> str | None:
        """Where it is, however it was named. None for a pipe."""
        return self.files[0].identity if self.stamp else None

    def open(self) -> IO[bytes]:
        if not self.files:
            # Not sys.stdin, whose lock a waiting thread would hold while Python exits.
            return open(sys.stdin.fileno(), "rb", closefd=False)
        return open_file(self.files[0])

    def has_changed(self) -> bool:
        return self.stamp is not None and _describe(self.files)[1] != self.stamp


def open_file(file: Location) -> IO[bytes]:
    return Path(file.path).open("rb") if file.is_local else file.fs.open(file.path, "rb")


def find(inputs: Sequence[str], format: Format | None, whole_files: bool = False) -> list[Source]:
    """Every input once, in the order given, and by name within a folder or glob."""
    if _STANDARD_INPUT in inputs:
        if len(inputs) > 1:
            raise InputError("standard input (-) can't be combined with other inputs")
        format = format or Format("txt" if whole_files else "jsonl")
        return [Source("standard input", f"stdin.{format}", format, ())]
    files: dict[str, Location] = {}
    folders = []
    for given in inputs:
        folder, found = _expand(given, any_suffix=whole_files or format is not None)
        folders.append(folder.lstrip("/"))
        for file in found:
            files.setdefault(file.identity, file)
    if whole_files:
        members = tuple(files.values())
        return [Source(inputs[0], "texts.txt", Format("txt"), members, *_describe(members))]
    shared, sources = posixpath.commonpath(folders), []
    for file in files.values():
        name, kind = file.path.lstrip("/").removeprefix(shared), _format_of(file, format)
        sources.append(Source(str(file), name.lstrip("/"), kind, (file,), *_describe([file])))
    return sources


@contextmanager
def rereadable(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """The same sources, with each pipe copied to a temporary file."""
    with ExitStack() as stack:

        def copied(source: Source) -> Source:
            path = Path(stack.enter_context(TemporaryDirectory(prefix="wayra-")), "input")
            with source.open() as pipe, path.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
            return replace(source, files=(Location.parse(str(path)),), size=path.stat().st_size)

        yield [source if source.stamp else copied(source) for source in sources]


def _expand(given: str, any_suffix: bool) -> tuple[str, list[Location]]:
    """The files that one argument names, and the folder that their names start from."""
    place = Location.parse(given)
    if place.fs.isdir(place.path):
        folder, paths = place.path, walk(place)
        if place.is_local and any(Path(folder).rglob(f"{WORK_FOLDER}/*.rows")):
            note(f"{given}: left out the shards that are not finished yet")
    elif place.fs.exists(place.path):
        return place.parent.path, [place]
    elif glob.has_magic(given):
        folder = "/".join(takewhile(lambda part: not glob.has_magic(part), place.path.split("/")))
        paths = []
        for path in place.fs.glob(place.path):
            paths += walk(replace(place, path=path)) if place.fs.isdir(path) else [path]
    else:
        raise InputError(f"{given} does not exist")
    paths = [path for path in sorted(paths) if not _is_bookkeeping(path.removeprefix(folder))]
    if others := [path for path in paths if not (any_suffix or formats.split(path)[1])]:
        example = posixpath.basename(others[0])
        note(f"{given}: left out {len(others):,} with no known suffix, such as {example}")
        paths = sorted(set(paths).difference(others))
    if not paths:
        raise InputError(f"{given} holds no file to read; the formats are {formats.NAMES}")
    return folder, [replace(place, path=path) for path in paths]


def walk(folder: Location) -> list[str]:
    if not folder.is_local:
        return list(folder.fs.find(folder.path))
    # fsspec would take a link to a folder for a file. Hidden names are left out by glob.
    below = glob.iglob(f"{glob.escape(folder.path)}/**", recursive=True)  # noqa: PTH207
    return [Path(path).as_posix() for path in below if not Path(path).is_dir()]


def _is_bookkeeping(path: str) -> bool:
    hidden = any(part.startswith(".") for part in path.split("/"))
    return hidden or path.endswith((REJECTS, "/_SUCCESS"))


def _format_of(file: Location, given: Format | None) -> Format:
    if given is not None:
        return Format(given.kind, given.codec or formats.codec_of(file.name))
    if found := formats.split(file.name)[1]:
        return found
    raise InputError(f"the name of {file} does not tell its format; add --format {formats.NAMES}")


def _describe(files: Sequence[Location]) -> tuple[int | None, str | None]:
    """The files' total size and their stamp."""
    size, digest = 0, hashlib.sha256()
    for file in files:
        file.fs.invalidate_cache(file.path)
        info = file.fs.info(file.path)
        if info["type"] != "file" or info["size"] is None:
            return None, None
        size += info["size"]
        version = next((info[key] for key in _VERSIONS if info.get(key)), None)
        digest.update(f"{file.name!a} {info['size']} {version}\n".encode())
    return size, digest.hexdigest()
