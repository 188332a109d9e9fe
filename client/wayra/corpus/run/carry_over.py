"""Letting a perplexity job go on after a change that has touched none of its finished rows.

A job's settings name the model's chat template, which matters only to chats, and whether later
windows have a BOS token, which matters only to texts that are longer than the window. Outputs are
resumed, or share a folder, only if their settings are equal. So before those are compared, each
record whose rows this run would score no differently is given this run's values.

A *shard* is one output file, and its *record* says how far it has got and with which settings. The
*window* is the most tokens that the model reads at once. A *method* is a setting that says how a
release computes a value, as the two above do.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from wayra.corpus.read import chats, formats, readers, sources
from wayra.corpus.read.fields import Field
from wayra.corpus.read.locations import Location, list_files
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.corpus.write import methods
from wayra.corpus.write.base import Output
from wayra.corpus.write.record import (
    CHAT_TEMPLATE,
    CHATS,
    LATER_WINDOWS,
    VERSION,
    Record,
    scoring_key,
)
from wayra.corpus.write.shard import Shard
from wayra.corpus.write.work_files import WorkFiles
from wayra.protocol.errors import InputError

_CARRIED_SETTINGS = (CHAT_TEMPLATE, LATER_WINDOWS)
_FORMAT_SETTINGS = ("--format", "output")
"""Each shard adds these to the job's settings."""
_MARGIN_TOKENS = 4
"""A text has no more tokens than bytes, but for a separator or a space that the tokenizer adds."""


def update_records(
    outputs: Sequence[Output],
    output: str | None,
    settings: dict[str, Any],
    read_options: readers.ReadOptions,
    window: int,
) -> None:
    """Bring up to date the records of these outputs, and of other shards in their folder."""
    if output is None or not any(settings.get(name) for name in _CARRIED_SETTINGS):
        return
    for target, source in _shards(outputs, Location.parse(output)):
        # A record or a file that can't be read stays as it is, for the job's own checks to name.
        with suppress(InputError):
            record = WorkFiles(target, formats.Format("jsonl")).load_record()
            if not record or not _differs_only_in_methods(record, settings):
                continue
            rows = _finished_rows(record, target, source, read_options)
            if _is_unaffected(record, settings, rows, read_options.fields, window):
                _update(record, target, settings)


def _shards(
    outputs: Sequence[Output], folder: Location
) -> Iterator[tuple[Location, Source | None]]:
    """Yield this run's targets with their sources, and then the folder's other files."""
    shards = [each for each in outputs if isinstance(each, Shard)]
    yield from ((shard.target, shard.source) for shard in shards)
    own_paths = {shard.target.path for shard in shards}
    for path in list_files(folder) if folder.is_dir() else ():
        if formats.format_of(path) and path not in own_paths:
            yield Location(folder.fs, path), None


def _differs_only_in_methods(record: Record, settings: dict[str, Any]) -> bool:
    """Say whether a record differs in a carried setting, and else only in methods or formats."""
    stored = record.settings
    differing = {name for name in stored | settings if stored.get(name) != settings.get(name)}
    return (
        record.version <= VERSION
        and not differing.isdisjoint(_CARRIED_SETTINGS)
        and differing <= {*methods.CHANGES, *_FORMAT_SETTINGS}
    )


def _finished_rows(
    record: Record, target: Location, source: Source | None, read_options: readers.ReadOptions
) -> Iterator[Rows]:
    """Read the rows that a record counts as done: from this run's input, or else from the shard."""
    if source is None:
        (shard,) = sources.find([str(target)], None)
        yield from (
            rows for rows, _ in readers.read(shard, readers.ReadOptions(read_options.fields))
        )
        return
    if source.stamp is None or source.stamp != record.input_stamp:
        raise InputError(f"{target} was made from another input")
    # A bad file ends where it did before, and the job itself records it.
    skipped = None if read_options.skipped is None else {source.label: ""}
    for rows, _ in readers.read(source, replace(read_options, skipped=skipped)):
        done = sum(number <= record.row_number for number in rows.row_numbers)
        yield rows.pick(slice(done))
        if done < len(rows):
            return


def _is_unaffected(
    record: Record,
    settings: dict[str, Any],
    finished_rows: Iterator[Rows],
    fields: Sequence[Field],
    window: int,
) -> bool:
    """Say whether the finished rows have the scores that these settings would give them."""
    if CHAT_TEMPLATE in record.settings:
        return not record.counts.get(CHATS)
    # Releases 1 and 2 did not count their chats or long texts, so the rows have to be read.
    max_bytes = window - _MARGIN_TOKENS - len(settings.get("--context-separator") or "")
    for rows in finished_rows:
        if any(chats.chat_indices(rows, field) for field in fields):
            return False
        if settings.get(LATER_WINDOWS) and _longest_row_bytes(rows, fields) > max_bytes:
            return False
    return True


def _longest_row_bytes(rows: Rows, fields: Sequence[Field]) -> int:
    sizes = (
        sum(len(text.encode(errors="replace")) for text in texts if isinstance(text, str))
        for texts in zip(*map(rows.values, fields), strict=True)
    )
    return max(sizes, default=0)


def _update(record: Record, target: Location, settings: dict[str, Any]) -> None:
    """Store the record with this run's values of the carried settings.

    `models` lists the model under a key that is made from the settings. It gets the new key, and a
    finished shard keeps the old one too.
    """
    new_settings = record.settings | {name: settings[name] for name in _CARRIED_SETTINGS}
    models = dict(record.models)
    old_key = scoring_key(record.settings)
    name = models[old_key] if record.complete else models.pop(old_key)
    models[scoring_key(new_settings)] = name
    updated = replace(record, settings=new_settings, models=models)
    work_files = WorkFiles(target, formats.parse(record.settings["output"]))
    with work_files.lock(record):
        work_files.save_record(updated)
        if record.complete and not target.is_local:
            work_files.publish(updated)  # This uploads the record.
