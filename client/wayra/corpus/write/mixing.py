"""Noticing shards that don't belong together.

A shard is the output file of one source, that is, of one input. Beside each shard, Wayra keeps a
record of the source and the settings (the model and the options) that it was made from. Commands
compare those records, so that a folder does not hold the same rows twice, or scores that were
computed in different ways.

A source's *origin* is its canonical path, and its *stamp* is a hash of its name, size and time. A
`Claim` lists the settings and the shards of a job that is still running. The *signals* are fields
such as `junk` and `language`, which `wayra signals` adds to rows.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from wayra.corpus.read import formats
from wayra.corpus.read.locations import Location, list_files
from wayra.corpus.read.sources import Source
from wayra.corpus.write import methods
from wayra.corpus.write.claims import Claim
from wayra.corpus.write.lineage import Lineage
from wayra.corpus.write.record import Record, first_difference, record_of
from wayra.protocol.errors import InputError
from wayra.terminal import note, printable

_PER_FILE_SETTINGS = ("--format", "output", "--encoding", "--no-quotes")
"""These describe one file, and not what was done to its rows, so shards may differ in them."""


def check_folder(
    folder: Location,
    sources: Sequence[Source],
    targets: Sequence[Location],
    settings: dict[str, Any],
) -> list[Location]:
    """Return the folder's other shards, or raise InputError if one conflicts with this run.

    The run will write `sources` to `targets`, with `settings`. Any other shard in the folder must
    come from another input, and must have been made with the same settings.
    """
    if not folder.is_dir():
        return []
    source_by_origin = {source.origin: source for source in sources if source.stamp}
    source_by_stamp = {source.stamp: source for source in source_by_origin.values()}
    files_of_this_run = {*source_by_origin, *(target.identity for target in targets)}
    other_shards = []
    conflicts = []
    for path in sorted(list_files(folder)):
        file = Location(folder.fs, path)
        if formats.format_of(path) is None or file.identity in files_of_this_run:
            continue
        record = _record_beside(file)
        if record is None:
            continue
        other_shards.append(file)
        source = source_by_origin.get(record.origin) or _moved_source(record, source_by_stamp)
        if source:
            conflicts.append(f"{file} already holds the rows of {source.label}")
        elif difference := _describe_difference(record.settings, settings):
            conflicts.append(f"{file} was made {difference}")
    if conflicts:
        more = f" and {len(conflicts) - 1:,} more like it" if len(conflicts) > 1 else ""
        raise InputError(
            f"{conflicts[0]}; this run would not replace it, so delete it{more}, or write elsewhere"
        )
    return other_shards


def check_running_jobs(folder: Location, own: Claim, others: Sequence[Claim]) -> None:
    """Raise InputError if a job that is writing to the folder now conflicts with this one."""
    for other in others:
        for origin, target in own.target_by_origin.items():
            other_target = other.target_by_origin.get(origin, target)
            if other_target != target:
                raise InputError(
                    printable(
                        f"another run is writing the rows of {origin} to {other_target}, so this "
                        "run would double them; write elsewhere"
                    )
                )
        if difference := _describe_difference(other.settings, own.settings):
            raise InputError(f"another run is writing {folder} {difference}; write elsewhere")


def note_unlike(sources: Sequence[Source]) -> None:
    """Print a note if the inputs are shards that were made with different settings.

    This is no error, since a model for each language is a fair way to score a corpus.
    """
    first_label = ""
    first_settings = None
    for source in sources:
        record = record_of_source(source)
        if record is None:
            continue
        if first_settings is None:
            first_label = source.label
            first_settings = record.settings
        elif difference := _compare_settings(first_settings, record.settings):
            first_value, other_value = difference
            note(
                f"{first_label} was made with {first_value}, and {source.label} with "
                f"{other_value}; their scores may not compare"
            )
            return


def signals_version(source: Source) -> int | None:
    """Return the version of the signals that an input has, or None if no record says."""
    record = record_of_source(source)
    return record.signals if record else None


def scored_by(source: Source) -> dict[str, str]:
    """Return the models that have scored an input, which is nothing unless it is a shard.

    Each key is a model's fingerprint with the options that change its scores, and each value is
    that model's name.
    """
    record = record_of_source(source)
    return record.models if record else {}


def lineage_of(source: Source) -> Lineage:
    """Return how an input's fields were computed, which is unknown unless it is a shard."""
    record = record_of_source(source)
    return record.lineage() if record else Lineage()


def _describe_difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Say how other shards differ from this run's, in the words that follow "was made"."""
    old, new = _without_per_file_settings(old), _without_per_file_settings(new)
    if change := methods.explain(old, new):
        return f"before {change}"
    if difference := first_difference(old, new):
        return f"with {difference[0]}, and this run has {difference[1]}"
    return None


def _compare_settings(old: dict[str, Any], new: dict[str, Any]) -> tuple[str, str] | None:
    """Describe the first difference that affects the rows, as in ("--stride 8", "none")."""
    return first_difference(_without_per_file_settings(old), _without_per_file_settings(new))


def _without_per_file_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _PER_FILE_SETTINGS}


def _moved_source(record: Record, source_by_stamp: Mapping[str | None, Source]) -> Source | None:
    """Return the source that a record's shard was made from, if that file has since been moved.

    A stamp hashes a file's name, size and time, which two files can share. So an equal stamp
    counts only if the original file is gone.
    """
    if record.origin is None or record.input_stamp not in source_by_stamp:
        return None
    if Location.parse(record.origin).exists():
        return None
    return source_by_stamp[record.input_stamp]


def record_of_source(source: Source) -> Record | None:
    """Return the record of an input that is a shard of an earlier job, or None if it is not."""
    is_pipe = source.stamp is None
    return None if is_pipe else _record_beside(source.files[0])


def _record_beside(file: Location) -> Record | None:
    """Return a shard's record, or None if the file has none that can be read."""
    try:
        return Record.read(record_of(file))
    except (OSError, ValueError, LookupError, TypeError):
        return None
