"""The local files in which one output is built, before it gets its final name.

For an output called NAME, the work folder holds these:

    NAME.rows     The rows so far, in an append-only journal. For JSON Lines, it becomes the output.
    NAME.bad      The rejected rows so far, in a journal that becomes NAME.rejects.
    NAME.staged   The Parquet or CSV file, while it is encoded.
    NAME.wider    A finished Parquet file, while it is written again with more columns.
    NAME.record   The resume record, which says how much of the journals is valid.
    NAME.next     The next resume record, while it is written.
    NAME.lock     The lock of the run that is writing the output.

`Shard` decides when each is written. This module knows their names, and how to move them safely.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from wayra.corpus.read.formats import Format
from wayra.corpus.read.locations import Location
from wayra.corpus.read.sources import REJECTS_SUFFIX, WORK_FOLDER
from wayra.corpus.write.record import Record, record_of
from wayra.protocol.errors import InputError, WayraError


class WorkFiles:
    """The work files of the output file `target`."""

    def __init__(self, target: Location, format: Format) -> None:
        self._target = target
        self._format = format
        self._folder = work_folder(target.parent)

    @property
    def rows_journal(self) -> Path:
        return self._path("rows")

    @property
    def rejects_journal(self) -> Path:
        return self._path("bad")

    @property
    def staged(self) -> Path:
        """The file that becomes the target, once it is complete."""
        return self.rows_journal if self._format.kind == "jsonl" else self._path("staged")

    @property
    def widened(self) -> Path:
        return self._path("wider")

    @property
    def rejects_target(self) -> Location:
        """The final name of the rejects."""
        return self._target.parent / f"{self._target.name}{REJECTS_SUFFIX}"

    @contextmanager
    def lock(self, expected_record: Record | None) -> Iterator[None]:
        """Keep other runs away from this output, or raise WayraError if one got there first.

        `expected_record` is the stored record that the caller's plan rests on. If it has changed,
        another run has come and gone in the meantime.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            held_lock = FileLock(self._path("lock")).acquire(blocking=False)
        except Timeout:
            raise WayraError(f"another run is writing {self._target}") from None
        with held_lock:
            if self.load_record() != expected_record:
                raise WayraError(f"another run has worked on {self._target}; run this one again")
            yield

    def load_record(self) -> Record | None:
        """Return the record in the work folder, or else the one uploaded with a remote target."""
        for location in (Location.parse(str(self._path("record"))), record_of(self._target)):
            try:
                return Record.read(location)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (ValueError, LookupError, TypeError):
                raise InputError(f"{location} is damaged; delete it to start over") from None
        return None

    def save_record(self, record: Record) -> None:
        """Replace the stored record in one step, so that a kill leaves the old or the new one."""
        next_path = self._path("next")
        with next_path.open("w") as file:
            file.write(record.to_json())
            file.flush()
            os.fsync(file.fileno())
        next_path.replace(self._path("record"))

    def journals_cover(self, record: Record) -> bool:
        """Return whether both journals still hold all the bytes that the record counts on."""
        sizes = {self.rows_journal: record.rows_bytes, self.rejects_journal: record.rejects_bytes}
        return all(path.exists() and path.stat().st_size >= size for path, size in sizes.items())

    def awaits_publishing(self, record: Record) -> bool:
        """Return whether a run was stopped after it completed the output, but before `publish`."""
        awaits_upload = not self._target.is_local and self._path("record").exists()
        # A file that was widened has no journal, so only its size shows that it is complete.
        is_staged = self.staged.exists() and self.staged.stat().st_size == record.output_bytes
        return awaits_upload or is_staged or self.rows_journal.exists()

    def publish(self, record: Record) -> None:
        """Move a complete output and its rejects to their final names. This can be repeated."""
        rejects = self.rejects_target
        if not record.rejects_bytes:
            self.rejects_journal.unlink(missing_ok=True)
            if rejects.exists():  # An earlier run left it, and its output is being replaced.
                rejects.delete()
        moves = {self.rejects_journal: rejects, self.staged: self._target}
        if not self._target.is_local:
            moves[self._path("record")] = record_of(self._target)
        for path, destination in moves.items():
            if path.exists():
                destination.move_from(path)
        self.rows_journal.unlink(missing_ok=True)

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{self._target.name}.{suffix}"


def work_folder(output_folder: Location) -> Path:
    """Return the folder for the work files of the outputs in `output_folder`.

    It is beside a local output, so that a rename can publish the file. An object store can't be
    appended to, so an output there is built in Wayra's local cache.
    """
    if output_folder.is_local:
        return Path(output_folder.path, WORK_FOLDER)
    default_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wayra")
    digest = hashlib.sha256(output_folder.url.encode()).hexdigest()[:32]
    return Path(os.environ.get("WAYRA_CACHE") or default_cache, "uploads", digest)
