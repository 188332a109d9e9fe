"""Turning the files, folders, globs and URLs that a user names into a list of inputs."""

import glob
import hashlib
import os
import posixpath
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from wayra.corpus.read import formats, layouts, partitions
from wayra.corpus.read.formats import Format
from wayra.corpus.read.locations import Location, open_file, walk
from wayra.corpus.read.partitions import Partition
from wayra.protocol.errors import InputError
from wayra.terminal import note, printable

REJECTS = ".rejects"
WORK_FOLDER = ".wayra"
_STANDARD_INPUT = "-"
# What each store calls the property that changes with a file's content, the surest first.
_VERSIONS = ("ETag", "etag", "blob_id", "md5Hash", "mtime", "LastModified", "created")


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
    partition: Partition = ()
    """The fields that the folders in `name` give to every row."""
    copy: IO[bytes] | None = None
    """What a pipe held, if it is to be read again."""

    @property
    def origin(self) -> str | None:
        """Where it is, however it was named. None for a pipe."""
        return self.files[0].identity if self.stamp else None

    def open(self) -> IO[bytes]:
        if self.copy:
            os.lseek(self.copy.fileno(), 0, os.SEEK_SET)
            return open(self.copy.fileno(), "rb", closefd=False)
        if not self.files:
            # Not sys.stdin, whose lock a waiting thread would hold while Python exits.
            return open(sys.stdin.fileno(), "rb", closefd=False)
        return open_file(self.files[0])

    def has_changed(self) -> bool:
        return self.stamp is not None and _describe(self.files)[1] != self.stamp


def find(
    inputs: Sequence[str],
    format: Format | None,
    whole_files: bool = False,
    ignore_table_log: bool = False,
) -> list[Source]:
    """Every input once, in the order given, and by name within a folder or glob."""
    if _STANDARD_INPUT in inputs:
        if len(inputs) > 1:
            raise InputError("standard input (-) can't be combined with other inputs")
        format = format or Format("txt" if whole_files else "jsonl")
        return [Source("standard input", f"stdin.{format}", format, ())]
    files: dict[str, Location] = {}
    folders = []
    checked: set[Location] = set()
    for given in inputs:
        folder, found = _expand(given, format is not None, whole_files)
        if not (whole_files or ignore_table_log):
            layouts.refuse_tables(folder, found, checked)
        folders.append(folder.lstrip("/"))
        for file in found:
            files.setdefault(file.identity, file)
    if whole_files:
        members = tuple(files.values())
        label = printable(inputs[0])
        return [Source(label, "texts.txt", Format("txt"), members, *_describe(members))]
    shared = posixpath.commonpath(folders)
    names = [file.path.lstrip("/").removeprefix(shared).lstrip("/") for file in files.values()]
    return [
        Source(str(file), name, _format_of(file, format), (file,), *_describe([file]), partition)
        for file, name, partition in zip(files.values(), names, partitions.of(names), strict=True)
    ]


@contextmanager
def rereadable(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """The same sources, with each pipe copied to a file that has no name, so no kill leaves it."""
    with ExitStack() as stack:

        def copied(source: Source) -> Source:
            copy = stack.enter_context(TemporaryFile(prefix="wayra-"))
            with source.open() as pipe:
                shutil.copyfileobj(pipe, copy)
            copy.flush()
            return replace(source, files=(), copy=copy, size=copy.tell())

        yield [source if source.stamp else copied(source) for source in sources]


def _expand(given: str, any_suffix: bool, whole_files: bool) -> tuple[str, list[Location]]:
    """The files that one argument names, and the folder that their names start from."""
    place, given = Location.parse(given), printable(given)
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
    paths = [path for path in sorted(set(paths)) if not _is_bookkeeping(path.removeprefix(folder))]

    def leave_out(others: set[str], which: str) -> list[str]:
        if others:
            example = min(others).removeprefix(folder).lstrip("/")
            note(f"{given}: left out {len(others):,} {which}, such as {example}")
        return [path for path in paths if path not in others]

    litter = {path for path in paths if layouts.is_litter(path.removeprefix(folder))}
    paths = leave_out(litter, "of another program's working files")
    if not whole_files:
        if not any_suffix:
            unknown = {path for path in paths if not formats.split(path)[1]}
            paths = leave_out(unknown, "with no known suffix")
        paths = leave_out(layouts.beside_the_rows(place.fs, paths), "that accompany the data")
    if not paths:
        raise InputError(f"{given} holds no file to read; the formats are {formats.NAMES}")
    return folder, [replace(place, path=path) for path in paths]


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
        try:
            info = file.fs.info(file.path)
        except OSError:  # such as a link to nothing, which reading it will report
            info = {"type": "file", "size": 0}
        if info["type"] != "file" or info["size"] is None:
            return None, None
        size += info["size"]
        version = next((info[key] for key in _VERSIONS if info.get(key)), None)
        digest.update(f"{file.name!a} {info['size']} {version}\n".encode())
    return size, digest.hexdigest()
