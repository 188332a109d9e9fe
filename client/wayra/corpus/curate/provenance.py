"""Making sure that saved cut-offs are applied only to values like those that they were chosen on.

Each shard that Wayra writes has a record, from which its *lineage* is known: the *origin* of each
field, which is the model or the version of the signals that wrote it, and whether the text was
cleaned first. `wayra filter` saves the origins of the fields that its rule reads, and compares them
with each shard's when it applies the rule. What else the rows went through does not matter.

*Cut-offs* are the score bounds that `wayra filter` chooses, and a *shard* is an output file. The
*signals* are fields such as `junk`, which `wayra signals` adds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from wayra.corpus.curate.scores import ScoreReader
from wayra.corpus.read import readers
from wayra.corpus.read.fields import Field
from wayra.corpus.read.sources import Source
from wayra.corpus.write import mixing
from wayra.corpus.write.lineage import FieldOrigin, Lineage, tasks_that_may_write
from wayra.protocol.errors import InputError
from wayra.terminal import note, printable

_T = TypeVar("_T")


def lineage_to_save(
    score_reader: ScoreReader, sources: Sequence[Source], read_options: readers.ReadOptions
) -> Lineage:
    """Return the origins of the fields that a rule reads, and note a score that has none."""
    found: dict[str, list[FieldOrigin]] = {path: [] for path in score_reader.paths()}
    for source in sources:
        for path, origin in _origins_in(source, found, read_options).items():
            found[path].append(origin)
    unknown = [f'"{path}"' for path in found if not found[path] and tasks_that_may_write(path)]
    if unknown:
        names = printable(" or ".join(unknown))
        note(f"no record says which model wrote {names}, so the cut-offs will suit any")
    return Lineage({path: _merge(origins) for path, origins in found.items() if origins})


def saved_origins(saved: Lineage, score_reader: ScoreReader) -> dict[str, FieldOrigin]:
    """Return what saved cut-offs know of each field that their rule reads."""
    paths = score_reader.paths(known_names=saved.fields)
    return {path: origin for path in paths if (origin := saved.origin_of(path))}


def check_sources(
    expected_origins: dict[str, FieldOrigin],
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    cutoffs_path: str,
) -> None:
    """Raise `InputError` if a shard has one of these fields from another origin.

    A field whose model can't be told from the records gets a note.
    """
    doubts: dict[str, str] = {}
    for source in sources:
        found_origins = _origins_in(source, expected_origins, read_options)
        for path, expected in expected_origins.items():
            found = found_origins.get(path, FieldOrigin())
            if conflict := _describe_conflict(path, expected, found, source.label):
                raise InputError(printable(f"{cutoffs_path} was chosen on {conflict}"))
            if doubt := _describe_doubt(path, expected, found, source.label):
                doubts.setdefault(path, doubt)
    for doubt in doubts.values():
        note(printable(doubt))


def scoring_models(sources: Sequence[Source]) -> dict[str, str]:
    """Return the models that scored any of the shards. A shard with no record adds none."""
    models: dict[str, str] = {}
    for source in sources:
        models.update(mixing.scored_by(source))
    return models


def describe_models(models: dict[str, str]) -> str:
    """Name the models for a message or the report. The text is empty if there are none."""
    return " and ".join(f"{name} (fingerprint {identity})" for identity, name in models.items())


def describe_several_models(path: str, expected: FieldOrigin) -> str:
    """Say why cut-offs that have several models for one field can't be checked in full."""
    return (
        f'the cut-offs name several models for "{path}": {describe_models(expected.models)}; if '
        "just one of them wrote it, save the cut-offs again"
    )


def _describe_conflict(
    path: str, expected: FieldOrigin, found: FieldOrigin, label: str
) -> str | None:
    """Say how a shard's field differs from the cut-offs', in the words after "was chosen on"."""
    # Either side may have more identities than the other, as when only one of them has chats.
    only_in_shard = found.models.keys() - expected.models.keys()
    only_in_cutoffs = expected.models.keys() - found.models.keys()
    if only_in_shard and only_in_cutoffs:
        return (
            f'scores of {describe_models(expected.models)}, and {label} has "{path}" from '
            f"{describe_models(found.models)}; choose new cut-offs on these scores, or score with "
            "the first model"
        )
    if _are_known_to_differ(expected.options, found.options):
        return (
            f'"{path}" as scored with {expected.options or "no further options"}, and {label} was '
            f"scored with {found.options or 'none'}; choose new cut-offs on these scores, or score "
            "with the same options"
        )
    if _are_known_to_differ(expected.signals, found.signals):
        return (
            f"version {expected.signals} of the signals, and {label} has version {found.signals}, "
            f"whose {path} differs; choose new cut-offs on these rows"
        )
    if not _are_known_to_differ(expected.cleaned, found.cleaned):
        return None
    if expected.cleaned:
        return (
            f'cleaned texts, and {label} has "{path}" of texts that were not cleaned; score them '
            "with --clean, or choose new cut-offs on these rows"
        )
    return (
        f'texts that were not cleaned, and {label} has "{path}" of cleaned texts; choose new '
        "cut-offs on these rows"
    )


def _describe_doubt(path: str, expected: FieldOrigin, found: FieldOrigin, label: str) -> str | None:
    """Say why a field that shows no conflict may still be another model's, or return None."""
    if len(expected.fingerprints) > 1:
        return describe_several_models(path, expected)
    if expected.models and found.fingerprints != expected.fingerprints:
        return f'can\'t tell whether {label} has "{path}" from {describe_models(expected.models)}'
    return None


def _are_known_to_differ(first: object, second: object) -> bool:
    return first is not None and second is not None and first != second


def _origins_in(
    source: Source, paths: Iterable[str], read_options: readers.ReadOptions
) -> dict[str, FieldOrigin]:
    """Return the origin of each of these fields that a shard's record knows of."""
    lineage = mixing.lineage_of(source)
    origins = {path: origin for path in paths if (origin := lineage.origin_of(path))}
    if lineage.cleaned_texts or all(origin.cleaned is None for origin in origins.values()):
        return origins
    cleaned = _rows_look_cleaned(source, read_options)
    return {
        path: origin if origin.cleaned is None else replace(origin, cleaned=cleaned)
        for path, origin in origins.items()
    }


def _rows_look_cleaned(source: Source, read_options: readers.ReadOptions) -> bool | None:
    """Say whether a shard whose record knows of no cleaning was cleaned. It is None if empty.

    `wayra clean | wayra score` leaves no record of the cleaning, and nor does datatrove. But both
    add the field `removed`, perhaps with a prefix.
    """
    for rows, _ in readers.read(source, read_options):
        if rows:
            is_at_top_level = any(name.endswith("removed") for name in rows.names())
            return is_at_top_level or rows.has(Field("metadata.removed", ""))
    return None


def _merge(origins: Sequence[FieldOrigin]) -> FieldOrigin:
    """Join the origins that one field has in several shards."""
    return FieldOrigin(
        models={key: name for origin in origins for key, name in origin.models.items()},
        task=_shared([origin.task for origin in origins]),
        options=_shared([origin.options for origin in origins]),
        signals=min((origin.signals for origin in origins if origin.signals), default=None),
        cleaned=_shared([origin.cleaned for origin in origins]),
    )


def _shared(values: Sequence[_T | None]) -> _T | None:
    """Return the value that all the known ones have, or None if they differ."""
    known = {value for value in values if value is not None}
    return known.pop() if len(known) == 1 else None
