"""A shard: the output file of one input, written so that it survives being killed.

Rows and rejected rows are appended to two files in a work folder, called journals. A checkpoint
syncs the journals and then replaces the resume record, which says how much of them is valid and
what they were made from. A later run truncates the journals to those sizes, and continues.

The last checkpoint marks the record as complete. Only then are the files published, that is, moved
to their final names. A run that is killed while publishing leaves that step for the next run.

A source's *stamp* is a hash of its name, size and version, and its *origin* is its canonical path.
A pipe has neither. A job's *settings* are its model and the options that change what it writes.
"""

import os
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from wayra.corpus.read.formats import Format
from wayra.corpus.read.locations import Location
from wayra.corpus.read.sources import Source
from wayra.corpus.read.stores import StoreError
from wayra.corpus.read.tables import read_parquet
from wayra.corpus.write import kinds, methods, mixing
from wayra.corpus.write.base import Output, RowBatch
from wayra.corpus.write.encoders import Encoder
from wayra.corpus.write.record import (
    BAD_FILES,
    SIGNALS_VERSION_KEY,
    VERSION,
    Record,
    first_difference,
    scoring_key,
)
from wayra.corpus.write.serializing import Serializer
from wayra.corpus.write.sinks import JsonSink, TableSink
from wayra.corpus.write.work_files import WorkFiles
from wayra.protocol.errors import InputError, WayraError
from wayra.terminal import note, printable

_CHECKPOINT_SECONDS = 1.0
_COMPARED_BYTES = 1 << 20
"""Two inputs of one name, size and time are taken for copies if they begin with the same bytes."""


class Shard(Output):
    """Writes the rows of `source` to the file `target`.

    Call `plan`, then `write` for each batch, then `finish`, and `close` in any case. No file is
    opened before the first write, so a planned shard can be pickled for another process.

    `in_folder` says that the target lies in an output folder, under the source's relative path.
    That path repeats the source's `key=value` folders, so the rows are written without the fields
    that came from those.
    """

    # These exist from `_open` on.
    _rows_journal: IO[bytes]
    _rejects_journal: IO[bytes]
    _next_checkpoint_time: float
    _checkpoint_thread: ThreadPoolExecutor
    _last_checkpoint: Future[None] | None

    def __init__(
        self, source: Source, target: Location, format: Format, in_folder: bool = False
    ) -> None:
        super().__init__(source)
        self.target = target
        self._format = format
        self._in_folder = in_folder
        self.serializer = Serializer(source.label, format, omits_partition=in_folder)
        self._work_files = WorkFiles(target, format)
        self._stored_record: Record | None = None  # If the shard is resumed, this is `record`.
        self._open_files = ExitStack()
        self._sink: JsonSink | TableSink | None = None

    @property
    def rejects(self) -> Location:
        """The file beside the target that gets the rows which could not be scored."""
        return self._work_files.rejects_target

    @property
    def is_local_plain_jsonl(self) -> bool:
        """Whether the source and the target are both local files of uncompressed JSON Lines."""
        source = self.source
        is_local = source.stamp is not None and source.files[0].is_local and self.target.is_local
        return is_local and source.format == self._format == Format("jsonl")

    @property
    def is_delimited(self) -> bool:
        return self._format.kind in ("csv", "tsv")

    def plan(self, settings: dict[str, Any], overwrite: bool, model: str | None) -> None:
        """Decide whether to start the shard, to resume it, or to leave it as it is.

        Afterwards `record` is either new, or the stored record of an earlier run with the same
        input and `settings`. Anything else that exists at the target raises InputError, unless
        `overwrite` is set. `model` is the name of the model that scores the rows, if one does.
        """
        self.record = self._new_record(settings, model)
        stored = self._work_files.load_record()
        self._stored_record = stored
        if stored and stored.complete and self._work_files.awaits_publishing(stored):
            with self._work_files.lock(stored):
                self._work_files.publish(stored)

        target_exists = self.target.exists()
        conflict = None
        if stored is None or (stored.complete and not target_exists):
            if target_exists:
                conflict = "already exists"
        elif other_input := self._other_input(stored):
            if not overwrite:
                raise InputError(
                    f"{self.target} holds the rows of {other_input}, not of {self.source.label}; "
                    f"to keep both, write this input elsewhere{self._advice_for_other_input()}"
                )
            note(f"{self.target} holds the rows of {other_input}, which --overwrite replaces")
        elif self._was_skipped_as_bad(stored):
            # The file may have been mended, or its store may be back, so it is read from its
            # start, and a change to it is no conflict.
            conflict = self._find_conflict(replace(stored, input_stamp=self.source.stamp))
        else:
            conflict = self._find_conflict(stored)
            if conflict is None and (stored.complete or self._work_files.journals_cover(stored)):
                self.record = stored
        if target_exists and self.record is not stored:
            kinds.require_replaceable(self.target, kinds.Kind.ROWS)
        if not self.record.complete:
            kinds.require_replaceable(self.rejects, kinds.Kind.REJECTS)
        if conflict and not overwrite:
            raise InputError(f"{self.target} {conflict}; write elsewhere, or add --overwrite")

    def write(self, batch: RowBatch) -> None:
        """Append a batch to the journals, and make a checkpoint if one is due."""
        serialized = batch.serialize()
        with self._explain_errors():
            sink = self._sink or self._open()
            sink.write(serialized)
            self._rejects_journal.write(batch.rejects)
            super().write(batch)
            if time.monotonic() >= self._next_checkpoint_time:
                self._begin_checkpoint()

    def finish(self) -> None:
        """Complete the file, make the last checkpoint, and publish."""
        if self.source.has_changed():
            raise InputError(f"{self.source.label} changed while it was being read")
        with self._explain_errors():
            sink = self._sink or self._open()
            sink.finish()
            self._rows_journal.flush()
            self.record.output_bytes = _sync_and_measure(self._work_files.staged)
            self.record.complete = True
            self._begin_checkpoint().result()
            self._rows_journal.close()
            self._rejects_journal.close()
            self._work_files.publish(self.record)
        self.close()

    def close(self) -> None:
        """Close the journals and release the lock."""
        with suppress(OSError):  # What a full disk could not take lies past the last checkpoint.
            self._open_files.close()
        self._sink = None

    def schema(self) -> pa.Schema | None:
        """Return the columns of the published file, if it is Parquet."""
        if self._format.kind != "parquet":
            return None
        with self.target.open() as file:
            return pq.read_schema(file)

    def widen(self, schema: pa.Schema) -> None:
        """Write the published Parquet file again with a wider schema, and publish that."""
        work_files = self._work_files
        self._stored_record = work_files.load_record()
        with work_files.lock(self._stored_record), self.target.open() as file:
            encoder = Encoder(work_files.widened, self._format, schema)
            try:
                for rows, _ in read_parquet(file, str(self.target)):
                    encoder.write(rows.table())
                encoder.finish()
                self.record.output_bytes = _sync_and_measure(work_files.widened)
                work_files.widened.replace(work_files.staged)
            finally:
                encoder.close()
                work_files.widened.unlink(missing_ok=True)
            work_files.save_record(self.record)
            work_files.publish(self.record)

    def _new_record(self, settings: dict[str, Any], model: str | None) -> Record:
        """Return the record with which this run would start the shard from its first row."""
        settings = {**settings, "--format": str(self.source.format), "output": str(self._format)}
        models = mixing.scored_by(self.source)  # The input may be a shard of an earlier job.
        if model:
            models = models | {scoring_key(settings): model}
        return Record(
            settings=settings,
            input_stamp=self.source.stamp,
            origin=self.source.origin,
            signals=settings.get(SIGNALS_VERSION_KEY) or mixing.signals_version(self.source),
            models=models,
            input_lineage=mixing.lineage_of(self.source),
        )

    def _other_input(self, stored: Record) -> Location | None:
        """Return the file that the stored shard was made from, if that is a different input.

        The same input under another path, because it was moved or copied, does not count.
        """
        if not (stored.origin and self.source.origin) or stored.origin == self.source.origin:
            return None
        other = Location.parse(stored.origin)
        if stored.input_stamp != self.source.stamp:
            return other
        if not other.exists():
            return None
        # The stamps are equal, but two dumps can have files of one name, size and time.
        with other.open() as other_file, self.source.open() as source_file:
            is_copy = other_file.read(_COMPARED_BYTES) == source_file.read(_COMPARED_BYTES)
        return None if is_copy else other

    def _advice_for_other_input(self) -> str:
        """Return the end of the message about a target that holds another input's rows."""
        if not self._in_folder:
            return "; --overwrite would replace them"
        # Suggest a subfolder of the output folder that is named after the input folder.
        output_folder = self.target
        input_folder = self.source.files[0]
        for _ in self.source.name.split("/"):
            output_folder = output_folder.parent
            input_folder = input_folder.parent
        return f", such as -o {output_folder / (input_folder.name or 'more')}/"

    def _was_skipped_as_bad(self, stored: Record) -> bool:
        """Return whether an earlier run could not read this same file to its end."""
        is_same_file = self.source.stamp is not None and stored.origin == self.source.origin
        return is_same_file and bool(stored.counts.get(BAD_FILES))

    def _find_conflict(self, stored: Record) -> str | None:
        """Return why this run can't keep the stored shard, as the words after the file's name."""
        verb = "was made" if stored.complete else "was begun"
        if stored.version > VERSION:
            return f"{verb} by a later release of Wayra"
        if self.source.stamp is None:
            return f"{verb} by an earlier run, and a pipe can't be compared with its input"
        if stored.input_stamp != self.source.stamp:
            return f"{verb} from another input, or {self.source.label} has changed since"
        if change := methods.explain(stored.settings, self.record.settings):
            return f"{verb} before {change}, and old and new values can't be mixed"
        if difference := first_difference(stored.settings, self.record.settings):
            old, new = difference
            return f"{verb} with {old}, and this run has {new}"
        target_info = self.target.info() if stored.complete else None
        if target_info and target_info["size"] != stored.output_bytes:
            return "has changed since it was written"
        return None

    def _open(self) -> JsonSink | TableSink:
        """Take the lock, cut the journals back to `record`, and return the sink for the rows."""
        work_files = self._work_files
        self._open_files.enter_context(work_files.lock(self._stored_record))
        starts_over = self._stored_record is not None and self.record is not self._stored_record
        if starts_over:
            # The old record must not outlive the journals that it describes.
            work_files.save_record(self.record)
        self._rows_journal = self._open_journal(work_files.rows_journal, self.record.rows_bytes)
        self._rejects_journal = self._open_journal(
            work_files.rejects_journal, self.record.rejects_bytes
        )
        self._next_checkpoint_time = time.monotonic() + _CHECKPOINT_SECONDS
        # This is closed before the journals and the lock, and then waits for its checkpoint.
        self._checkpoint_thread = self._open_files.enter_context(ThreadPoolExecutor(1))
        self._last_checkpoint = None
        if self._format.kind == "jsonl":
            self._sink = JsonSink(self._rows_journal, self.serializer)
        else:
            self._sink = TableSink(self._rows_journal, self._format, work_files.staged)
        self._open_files.callback(self._sink.close)
        return self._sink

    def _open_journal(self, path: Path, valid_bytes: int) -> IO[bytes]:
        file = self._open_files.enter_context(path.open("ab"))
        file.truncate(valid_bytes)
        file.seek(valid_bytes)
        return file

    def _begin_checkpoint(self) -> Future[None]:
        """Make a checkpoint of the rows so far in the background, once the one before has ended.

        Syncing a second's rows can take much of the next second, in which the job should go on.
        """
        if self._last_checkpoint:
            self._last_checkpoint.result()
        self._rows_journal.flush()
        self._rejects_journal.flush()
        self.record.rows_bytes = self._rows_journal.tell()
        self.record.rejects_bytes = self._rejects_journal.tell()
        self._last_checkpoint = self._checkpoint_thread.submit(self._save, deepcopy(self.record))
        self._next_checkpoint_time = time.monotonic() + _CHECKPOINT_SECONDS
        return self._last_checkpoint

    def _save(self, record: Record) -> None:
        """Sync the journals first, so that the record never counts bytes that are not on disk."""
        os.fsync(self._rows_journal.fileno())
        os.fsync(self._rejects_journal.fileno())
        self._work_files.save_record(record)

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        """Turn a failure of the disk, or a row that the format can't hold, into advice."""
        try:
            with self.serializer.explain_errors():
                yield
        except StoreError as error:
            raise WayraError(f"{error}; once that is mended, the same command carries on") from None
        except OSError as error:
            raise WayraError(
                f"can't write {self.target}: {printable(str(error.strerror or error))}; "
                "once that is mended, the same command carries on"
            ) from None


def _sync_and_measure(path: Path) -> int:
    """Make sure that a file is on disk, and return its size in bytes."""
    with path.open("ab") as file:
        os.fsync(file.fileno())
        return file.tell()
