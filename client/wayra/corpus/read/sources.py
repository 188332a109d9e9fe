"""Turning the files, folders, globs and URLs that a user names into a list of inputs.

Each input is a `Source`. Commands call `find` once, and then read each source into one output
file, which is called a shard.
"""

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

from wayra.corpus.read import formats, layouts, partitions, stores
from wayra.corpus.read.formats import Format
from wayra.corpus.read.locations import Location, list_files
from wayra.corpus.read.partitions import Partition
from wayra.protocol.errors import InputError
from wayra.terminal import note, printable

REJECTS_SUFFIX = ".rejects"
"""Wayra keeps the rows that it could not score beside their shard, in a file with this suffix."""
WORK_FOLDER = ".wayra"
"""Wayra keeps unfinished shards and resume records in a folder of this name, beside the shards."""

_STANDARD_INPUT = "-"
# These are the stores' names for the property that changes with a file's content, surest first.
_VERSION_KEYS = ("ETag", "etag", "blob_id", "md5Hash", "mtime", "LastModified", "created")


@dataclass(frozen=True, slots=True)
class Source:
    """One input: a file, a pipe, or, under --whole-files, all the files that are one text each."""

    label: str
    """What messages call the source."""
    name: str
    """The path below the folder that all the inputs share. The source's shard is named after it."""
    format: Format
    files: tuple[Location, ...]
    """The source's files. Standard input and the copy of a pipe have none."""
    size: int | None = None
    """The size in bytes, or None for a pipe."""
    stamp: str | None = None
    """A hash of the files' names, sizes and versions, which changes when their content does.

    It is None for a pipe, which can be read only once, and so can't be resumed.
    """
    partition: Partition = ()
    """The fields that the `key=value` folders in `name` give to every row."""
    pipe_copy: IO[bytes] | None = None
    """A temporary file with what a pipe held, if the pipe must be read more than once."""

    @property
    def origin(self) -> str | None:
        """The canonical path or URL of the first file, or None for a pipe."""
        return self.files[0].identity if self.stamp else None

    def open(self) -> IO[bytes]:
        """Open the source for reading its raw bytes."""
        if self.pipe_copy:
            os.lseek(self.pipe_copy.fileno(), 0, os.SEEK_SET)
            return open(self.pipe_copy.fileno(), "rb", closefd=False)
        if not self.files:
            # With sys.stdin itself, a waiting thread would hold its lock while Python exits.
            return open(sys.stdin.fileno(), "rb", closefd=False)
        return self.files[0].open()

    def has_changed(self) -> bool:
        """Return whether any of the files has changed since `find` listed it."""
        if self.stamp is None:
            return False
        _, current_stamp = _size_and_stamp(self.files)
        return current_stamp != self.stamp


def find(
    inputs: Sequence[str],
    format: Format | None,
    whole_files: bool = False,
    ignore_table_log: bool = False,
) -> list[Source]:
    """Return every input once, in the order given, and sorted by name within a folder or glob.

    Args:
        inputs: Files, folders, globs and URLs, or only "-" for standard input.
        format: The format of all the files, or None to tell each file's from its suffix.
        whole_files: Whether each file is one text. All the files then make a single source.
        ignore_table_log: Whether to accept the files of a Delta Lake, Iceberg or Hudi table,
            which may hold deleted rows.
    """
    if _STANDARD_INPUT in inputs:
        if len(inputs) > 1:
            raise InputError("standard input (-) can't be combined with other inputs")
        format = format or Format("txt" if whole_files else "jsonl")
        return [Source(label="standard input", name=f"stdin.{format}", format=format, files=())]

    files_by_identity: dict[str, Location] = {}
    base_folders = []
    checked_folders: set[Location] = set()
    for argument in inputs:
        base_folder, matches = _expand(argument, format, whole_files)
        if not (whole_files or ignore_table_log):
            layouts.refuse_logged_tables(base_folder, matches, checked_folders)
        base_folders.append(Location(matches[0].fs, base_folder).plain_path.lstrip("/"))
        for file in matches:
            files_by_identity.setdefault(file.identity, file)
    files = tuple(files_by_identity.values())

    if whole_files:
        size, stamp = _size_and_stamp(files)
        label = printable(stores.without_secrets(inputs[0]))
        return [Source(label, "texts.txt", Format("txt"), files, size=size, stamp=stamp)]
    return _source_per_file(files, posixpath.commonpath(base_folders), format)


@contextmanager
def rereadable(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """Yield the same sources, with each pipe copied to a file so that it can be read twice.

    The temporary files have no names, so they are not left behind even if the process is killed.
    """
    with ExitStack() as stack:
        result = []
        for source in sources:
            if source.stamp is None:
                copy = stack.enter_context(TemporaryFile(prefix="wayra-"))
                with source.open() as pipe:
                    shutil.copyfileobj(pipe, copy)
                copy.flush()
                source = replace(source, files=(), pipe_copy=copy, size=copy.tell())
            result.append(source)
        yield result


def _source_per_file(
    files: Sequence[Location], shared_folder: str, format: Format | None
) -> list[Source]:
    names = [file.plain_path.lstrip("/").removeprefix(shared_folder).lstrip("/") for file in files]
    sources = []
    for file, name, partition in zip(files, names, partitions.from_paths(names), strict=True):
        file_format = _format_of(file, format)
        size, stamp = _size_and_stamp([file])
        source = Source(
            label=str(file),
            name=name,
            format=file_format,
            files=(file,),
            size=size,
            stamp=stamp,
            partition=partition,
        )
        sources.append(source)
    return sources


def _expand(argument: str, format: Format | None, whole_files: bool) -> tuple[str, list[Location]]:
    """Return the folder that one argument starts from, and the files that the argument names.

    A file that is named directly is always taken. In a folder or a glob, the files that hold no
    rows are left out.
    """
    location = Location.parse(argument)
    label = printable(stores.without_secrets(argument))
    if location.is_dir():
        folder = location.path
        paths = list_files(location)
        if location.is_local and any(Path(folder).rglob(f"{WORK_FOLDER}/*.rows")):
            note(f"{label}: left out the shards that are not finished yet")
    elif location.exists():
        return location.parent.path, [location]
    elif glob.has_magic(label):
        folder, paths = _expand_glob(location)
    else:
        raise InputError(f"{label} does not exist")

    paths = [path for path in sorted(set(paths)) if not _is_bookkeeping(path.removeprefix(folder))]

    def leave_out(unwanted: set[str], description: str) -> list[str]:
        """Return `paths` without the unwanted ones, and tell the user about those."""
        if unwanted:
            example = min(unwanted).removeprefix(folder).lstrip("/")
            note(f"{label}: left out {len(unwanted):,} {description}, such as {example}")
        return [path for path in paths if path not in unwanted]

    working_files = {path for path in paths if layouts.is_working_file(path.removeprefix(folder))}
    paths = leave_out(working_files, "of another program's working files")
    if not whole_files:
        if format is None:
            unknown = {path for path in paths if formats.format_of(path) is None}
            paths = leave_out(unknown, "with no known suffix")
        paths = leave_out(layouts.accompanying_files(location.fs, paths), "that accompany the data")
    if not paths:
        raise InputError(f"{label} holds no file to read; the formats are {formats.DESCRIPTION}")
    return folder, [Location(location.fs, path) for path in paths]


def _expand_glob(pattern: Location) -> tuple[str, list[str]]:
    """Return the folder above the first wildcard, and the files that match or lie in a match."""
    literal_parts = takewhile(lambda part: not glob.has_magic(part), pattern.path.split("/"))
    with pattern.explained("read"):
        matches = pattern.fs.glob(pattern.path)
    paths = []
    for path in matches:
        match = Location(pattern.fs, path)
        if match.is_dir():
            paths += list_files(match)
        else:
            paths.append(path)
    return "/".join(literal_parts), paths


def _is_bookkeeping(path: str) -> bool:
    """Return whether a file is hidden, holds rejects or is a marker, and so needs no mention."""
    is_hidden = any(part.startswith(".") for part in path.split("/"))
    return is_hidden or path.endswith((REJECTS_SUFFIX, "/_SUCCESS"))


def _format_of(file: Location, requested: Format | None) -> Format:
    """Return a file's format. If --format names no codec, the file's suffix may still tell one."""
    if requested is not None:
        return Format(requested.kind, requested.codec or formats.codec_of(file.name))
    format = formats.format_of(file.name)
    if formats.is_workbook(file.name):
        raise InputError(f"{file} is a workbook, which Wayra can't read; save it as CSV in UTF-8")
    if format is None:
        raise InputError(
            f"the name of {file} does not tell its format; add --format {formats.DESCRIPTION}"
        )
    return format


def _size_and_stamp(files: Sequence[Location]) -> tuple[int | None, str | None]:
    """Return the files' total size and their stamp, or two Nones if one of them is a pipe.

    Resume records store the stamp, so a change to what is hashed would stop jobs from resuming.
    """
    total_size = 0
    digest = hashlib.sha256()
    for file in files:
        try:
            info = file.info()
        except OSError:
            info = None
        if info is None:  # It may be a link to nothing. Reading it will report that.
            info = {"type": "file", "size": 0}
        if info["type"] != "file" or info["size"] is None:
            return None, None
        total_size += info["size"]
        version = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
        digest.update(f"{file.name!a} {info['size']} {version}\n".encode())
    return total_size, digest.hexdigest()
