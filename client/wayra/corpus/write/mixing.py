"""Noticing shards that don't belong together, by the records of how they were made."""

from collections.abc import Mapping, Sequence
from typing import Any

from wayra.corpus.read import formats
from wayra.corpus.read.locations import Location, walk
from wayra.corpus.read.sources import Source
from wayra.corpus.write.record import Record, difference, record_of
from wayra.protocol.errors import InputError
from wayra.terminal import counted, note

# These describe one file, not what was done to its rows.
_PER_FILE = ("--format", "output", "--encoding", "--no-quotes")


def check_folder(
    folder: Location,
    sources: Sequence[Source],
    targets: Sequence[Location],
    settings: dict[str, Any],
) -> None:
    """Shards that a run leaves alone may share its folder if made alike, from other inputs."""
    if not folder.fs.isdir(folder.path):
        return
    origins = {source.origin: source for source in sources if source.stamp}
    stamps = {source.stamp: source for source in origins.values()}
    own = {*origins, *(target.identity for target in targets)}
    others, objections = [], []
    for path in sorted(walk(folder)):
        file = Location(folder.fs, path)
        if (
            not formats.split(path)[1]
            or file.identity in own
            or not (record := record_beside(file))
        ):
            continue
        others.append(file)
        if source := origins.get(record.origin) or _moved(record, stamps):
            objections.append(f"{file} already holds the rows of {source.label}")
        elif change := difference(_shared(record.settings), _shared(settings)):
            objections.append(f"{file} was made with {change[0]}, and this run has {change[1]}")
    if objections:
        more = f" and {len(objections) - 1:,} more like it" if objections[1:] else ""
        raise InputError(
            f"{objections[0]}; this run would not replace it, so delete it{more}, "
            "or write elsewhere"
        )
    if others:
        count = counted(len(others), "shard")
        note(f"{folder} also holds {count} from other inputs, such as {others[0]}")


def note_unlike(sources: Sequence[Source]) -> None:
    """Only a note, since a model for each language is a fair way to score a corpus."""
    first: tuple[Source, dict[str, Any]] | None = None
    for source in sources:
        if source.stamp and (record := record_beside(source.files[0])):
            first = first or (source, _shared(record.settings))
            if change := difference(first[1], _shared(record.settings)):
                note(
                    f"{first[0].label} was made with {change[0]}, and {source.label} with "
                    f"{change[1]}; their scores may not compare"
                )
                return


def scored_by(source: Source) -> dict[str, str]:
    record = record_beside(source.files[0]) if source.stamp else None
    return record.scored_by if record else {}


def _shared(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _PER_FILE}


def _moved(record: Record, stamps: Mapping[str | None, Source]) -> Source | None:
    """Two files can have one name, size and time, so a stamp tells only if the first is gone."""
    if record.origin is None or record.input not in stamps:
        return None
    origin = Location.parse(record.origin)
    return None if origin.fs.exists(origin.path) else stamps[record.input]


def record_beside(file: Location) -> Record | None:
    try:
        return Record.read(record_of(file))
    except (OSError, ValueError, LookupError, TypeError):
        return None
