"""Choosing where each input's rows go: to a file of their own, or to standard output.

An input is called a source, and its output file a shard. A command calls `choose` early, so that
a wrong -o is refused before a model is loaded. Once it knows the job's settings, which include the
model's fingerprint, it calls `plan` to decide which shards are resumed.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from wayra.corpus.read import formats
from wayra.corpus.read.formats import Format
from wayra.corpus.read.locations import Location
from wayra.corpus.read.sources import REJECTS_SUFFIX, WORK_FOLDER, Source
from wayra.corpus.write import claims, mixing
from wayra.corpus.write.base import Output, RowBatch
from wayra.corpus.write.shard import Shard
from wayra.corpus.write.work_files import work_folder
from wayra.protocol.errors import InputError
from wayra.terminal import counted, note, printable

_STANDARD_OUTPUT_NAMES = ("-", "/dev/stdout")


class _TemporaryRejects:
    """The one rejects file of a job that prints its rows. Its folder is made when first needed."""

    @cached_property
    def path(self) -> Path:
        return Path(mkdtemp(prefix="wayra-"), f"stdout{REJECTS_SUFFIX}")


class StandardOutput(Output):
    """Prints a source's rows as JSON Lines, and appends its rejects to a temporary file."""

    def __init__(self, source: Source, rejects: _TemporaryRejects) -> None:
        super().__init__(source)
        self._rejects = rejects

    @property
    def rejects(self) -> Location:
        """The temporary file that gets the rows which could not be scored."""
        return Location.parse(str(self._rejects.path))

    def write(self, batch: RowBatch) -> None:
        """Print a batch's rows, save its rejects, and have the base class count the progress."""
        sys.stdout.buffer.write(batch.serialize())
        sys.stdout.buffer.flush()
        if batch.rejects:
            with self._rejects.path.open("ab") as file:
                file.write(batch.rejects)
        super().write(batch)


def choose(
    sources: Sequence[Source], inputs: Sequence[str], output: str | None, format: Format | None
) -> Sequence[Output]:
    """Return one output for each source, or raise InputError. Nothing is written yet.

    Args:
        sources: The job's sources.
        inputs: The files, folders and globs as the user named them. No output may lie in one.
        output: The value of -o. It names a file if it ends in a format's suffix, and otherwise a
            folder. None and "-" mean standard output.
        format: The value of --output-format. By default, a shard in a folder has the format of
            its source.
    """
    if output is None or output in _STANDARD_OUTPUT_NAMES:
        if format not in (None, Format("jsonl")):
            raise InputError(f"standard output takes JSON Lines; for {format}, add -o")
        rejects = _TemporaryRejects()
        return [StandardOutput(source, rejects) for source in sources]

    location = Location.parse(output)
    label = printable(output)
    is_folder = label.endswith("/") or location.is_dir()
    file_format = None if is_folder else formats.format_of(location.name)
    kinds = {candidate.kind for candidate in (file_format, format) if candidate}
    if "txt" in kinds:
        raise InputError("plain text has no room for scores; write jsonl, parquet, csv or tsv")
    is_read_only_format = any(kind in formats.WRITTEN_AS for kind in kinds)
    if is_read_only_format or (not is_folder and formats.is_unsupported(location.name)):
        raise InputError(
            f"can't write the format {format or f'of {label}'}; choose jsonl, csv or tsv (with "
            ".gz, .zst, .xz or .bz2 to compress) or parquet, or end a folder's name with /"
        )

    if file_format:
        if len(sources) > 1:
            raise InputError(
                f"{len(sources):,} inputs give one shard each, so -o must be a folder: {label}"
            )
        if format not in (None, file_format):
            raise InputError(f"--output-format {format} contradicts the name {label}")
        shards = [Shard(sources[0], location, file_format)]
    else:
        if location.exists() and not location.is_dir():
            raise InputError(f"{label} is no folder, and its name does not end in a format")
        shards = [_shard_in_folder(location, source, format) for source in sources]

    files_to_write = []
    for shard in shards:
        files_to_write += [shard.target, shard.rejects]
    protect(sources, files_to_write)
    require_outside(label, inputs)
    return shards


@contextmanager
def plan(
    outputs: Sequence[Output],
    output: str | None,
    settings: dict[str, Any],
    overwrite: bool,
    model: str | None = None,
) -> Iterator[None]:
    """Decide for each shard whether it is started, resumed or already done.

    Run the job within this context, which keeps conflicting jobs out of the folder meanwhile. If a
    file or a running job conflicts with this one, InputError is raised before any row is written.

    Args:
        outputs: What `choose` returned.
        output: The value of -o that `choose` was given.
        settings: The model's fingerprint and the options that change what an output holds. A
            shard is resumed only if it was begun with the same ones.
        overwrite: Whether to replace a conflicting shard.
        model: The name of the model that scores the rows, if there is one.
    """
    shards = [candidate for candidate in outputs if isinstance(candidate, Shard)]
    if output is None or not shards:
        yield
        return
    for shard in shards:
        shard.plan(settings, overwrite, model)
    has_work = not all(shard.record.complete for shard in shards)
    location = Location.parse(output)
    is_one_file = location == shards[0].target
    if has_work and not location.is_local:
        _check_access(location.parent if is_one_file else location)
    if is_one_file:
        yield
        return

    sources = [shard.source for shard in shards]
    targets = [shard.target for shard in shards]
    with _claim_folder(location, shards, settings) if has_work else nullcontext():
        if other_shards := mixing.check_folder(location, sources, targets, settings):
            count = counted(len(other_shards), "shard")
            note(f"{location} also holds {count} from other inputs, such as {other_shards[0]}")
        yield
        if has_work:
            # A job on another machine may share no locks with this one. Its shards show by now.
            mixing.check_folder(location, sources, targets, settings)


@contextmanager
def _claim_folder(
    folder: Location, shards: Sequence[Shard], settings: dict[str, Any]
) -> Iterator[None]:
    """Show other jobs what this one writes, or raise InputError if one of them conflicts."""
    target_by_origin = {
        shard.source.origin: shard.target.identity for shard in shards if shard.source.origin
    }
    own = claims.Claim(settings, target_by_origin)
    with claims.hold(work_folder(folder), own) as others:
        mixing.check_running_jobs(folder, own, others)
        yield


def _check_access(folder: Location) -> None:
    """Write a small file, so that a wrong bucket or policy shows before any row is scored."""
    text = b"Wayra keeps here the records from which it resumes the jobs that wrote this folder.\n"
    (folder / WORK_FOLDER / "README").replace_with(text)


def protect(sources: Sequence[Source], targets: Sequence[Location]) -> None:
    """Raise InputError if writing the targets would replace an input, or one another."""
    input_identities = {file.identity for source in sources for file in source.files}
    if any(source.stamp is None for source in sources):
        # A source without a stamp is a pipe, or a file that the shell redirected with <.
        input_identities.add(Location.parse("/dev/stdin").identity)
    target_identities = set()
    for target in targets:
        identity = target.identity
        if identity in input_identities:
            raise InputError(f"{target} is an input, which is never overwritten; write elsewhere")
        if identity in target_identities:
            raise InputError(f"two inputs would both become {target}; rename one")
        target_identities.add(identity)


def require_outside(output: str, inputs: Sequence[str]) -> None:
    """Raise InputError if the output lies in an input folder, where a later run would read it."""
    location = Location.parse(output)
    for name in inputs:
        if name == "-":
            continue
        folder = Location.parse(name)
        if f"{location.identity}/".startswith(f"{folder.identity.rstrip('/')}/"):
            raise InputError(f"{location} lies within the input {folder}; write somewhere else")


def _shard_in_folder(folder: Location, source: Source, format: Format | None) -> Shard:
    """Return a shard under the source's relative path, with new suffixes if its format changes."""
    if format is None:
        kind = source.format.kind
        format = Format(formats.WRITTEN_AS.get(kind, kind), source.format.codec)
    stem, format_in_name = formats.split_suffixes(source.name)
    name = source.name if format == format_in_name else f"{stem}.{format}"
    return Shard(source, folder / name, format, in_folder=True)
