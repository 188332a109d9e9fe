"""One output file that survives being killed.

Rows and rejects are appended to journals in a work folder. A checkpoint syncs them and then
replaces the record, which says how much of them counts and what they were made from. The last one
says `complete`, and only then do files move to their final names, a step that can be repeated.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from wayra.corpus.read import tables as read_tables
from wayra.corpus.read.formats import Format
from wayra.corpus.read.locations import Location, open_file
from wayra.corpus.read.sources import REJECTS, WORK_FOLDER, Source
from wayra.corpus.run.job import Output, RowBatch
from wayra.corpus.write import mixing
from wayra.corpus.write.encoders import Encoder
from wayra.corpus.write.record import BAD_FILES, VERSION, Record, difference, record_of, scored_as
from wayra.corpus.write.sinks import JsonSink, TableSink
from wayra.protocol.errors import InputError, WayraError
from wayra.terminal import note, printable

_CHECKPOINT_SECONDS = 1.0
_COMPARED_BYTES = 1 << 20


class Shard(Output):
    def __init__(
        self, source: Source, target: Location, format: Format, partitioned: bool = False
    ) -> None:
        """`partitioned` says that the target's folders name the source's partition again."""
        super().__init__(source)
        self.target, self._format, self._partitioned = target, format, partitioned
        self._published_record = record_of(target)
        self._folder = _work_folder(target)
        self._found: Record | None = None
        self._files = ExitStack()
        self._sink: JsonSink | TableSink | None = None

    @property
    def rejects(self) -> Location:
        return self.target.parent / f"{self.target.name}{REJECTS}"

    @property
    def is_plain(self) -> bool:
        source = self.source
        on_disk = source.stamp is not None and source.files[0].is_local and self.target.is_local
        return on_disk and source.format == self._format == Format("jsonl")

    def plan(self, settings: dict[str, Any], overwrite: bool, model: str | None) -> None:
        """Decide between starting, continuing and leaving as it is."""
        settings = {**settings, "--format": str(self.source.format), "output": str(self._format)}
        self.record = fresh = Record(settings, self.source.stamp, origin=self.source.origin)
        fresh.models = mixing.scored_by(self.source) | (
            {scored_as(settings): model} if model else {}
        )
        self._found = found = self._load()
        if found and found.complete and self._unpublished(found):
            with self._lock():
                self._publish(found)
        exists = self.target.fs.exists(self.target.path)
        if found is None or (found.complete and not exists):
            objection = "already exists" if exists else None
        elif other := self._other_origin(found):
            objection = None
            if not overwrite:
                raise InputError(
                    f"{self.target} holds the rows of {other}, not of {self.source.label}; "
                    f"to keep both, write this input elsewhere{self._elsewhere()}"
                )
            note(f"{self.target} holds the rows of {other}, which --overwrite replaces")
        elif found.counts.get(BAD_FILES) and fresh.input and found.origin == fresh.origin:
            # The file may have been mended, or its store be back, so it is read again.
            objection = self._objection(replace(found, input=fresh.input), fresh)
        else:
            objection = self._objection(found, fresh)
            if objection is None and (found.complete or self._journals_hold(found)):
                self.record = found
        if objection and not overwrite:
            raise InputError(f"{self.target} {objection}; write elsewhere, or add --overwrite")

    def write(self, block: RowBatch) -> None:
        with self._explained():
            sink = self._sink or self._open()
            bare = block.rows.bare if self._partitioned else None
            sink.write(block.rows if bare is None else bare, block.added)
            self._rejected.write(block.rejects)
            super().write(block)
            if time.monotonic() >= self._due:
                self._checkpoint()

    def finish(self) -> None:
        if self.source.has_changed():
            raise InputError(f"{self.source.label} changed while it was being read")
        with self._explained():
            (self._sink or self._open()).finish()
            self._journal.flush()
            self.record.output_bytes = _synced_size(self._staged())
            self.record.complete = True
            self._checkpoint()
            self._journal.close()
            self._rejected.close()
            self._publish(self.record)
        self.close()

    def schema(self) -> pa.Schema | None:
        if self._format.kind != "parquet":
            return None
        with open_file(self.target) as file:
            return pq.read_schema(file)

    def widen(self, schema: pa.Schema) -> None:
        self._found = self._load()
        with self._lock(), open_file(self.target) as file:
            wider = self._path("wider")
            encoder = Encoder(wider, self._format, schema)
            try:
                for rows, _ in read_tables.parquet(file, str(self.target), None, 0):
                    encoder.write(rows.table())
                encoder.finish()
                self.record.output_bytes = _synced_size(wider)
                wider.replace(self._staged())
            finally:
                encoder.close()
                wider.unlink(missing_ok=True)
            self._save()
            self._publish(self.record)

    def close(self) -> None:
        with suppress(OSError):  # what a full disk could not take lies past the checkpoint
            self._files.close()
        self._sink = None

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{self.target.name}.{suffix}"

    def _staged(self) -> Path:
        return self._path("rows" if self._format.kind == "jsonl" else "staged")

    def _other_origin(self, found: Record) -> Location | None:
        """The file that this shard was made from, unless it is this one, moved or copied."""
        if not (found.origin and self.source.origin) or found.origin == self.source.origin:
            return None
        other = Location.parse(found.origin)
        if found.input != self.source.stamp:
            return other
        if not other.fs.isfile(other.path):
            return None
        # Two dumps can have files of one name, size and time.
        with open_file(other) as old, self.source.open() as new:
            return None if old.read(_COMPARED_BYTES) == new.read(_COMPARED_BYTES) else other

    def _elsewhere(self) -> str:
        if not self._partitioned:
            return "; --overwrite would replace them"
        folder, dump = self.target, self.source.files[0]
        for _ in self.source.name.split("/"):
            folder, dump = folder.parent, dump.parent
        return f", such as -o {folder / (dump.name or 'more')}/"

    def _objection(self, found: Record, fresh: Record) -> str | None:
        begun = "was made" if found.complete else "was begun"
        if found.version > VERSION:
            return f"{begun} by a later release of Wayra"
        if fresh.input is None:
            return f"{begun} by an earlier run, and a pipe can't be compared with its input"
        if found.input != fresh.input:
            return f"{begun} from another input, or {self.source.label} has changed since"
        if change := difference(found.settings, fresh.settings):
            return f"{begun} with {change[0]}, and this run has {change[1]}"
        if found.complete and self.target.fs.size(self.target.path) != found.output_bytes:
            return "has changed since it was written"
        return None

    def _journals_hold(self, record: Record) -> bool:
        sizes = {self._path("rows"): record.rows_bytes, self._path("bad"): record.rejects_bytes}
        return all(path.exists() and path.stat().st_size >= size for path, size in sizes.items())

    def _load(self) -> Record | None:
        for place in (Location.parse(str(self._path("record"))), self._published_record):
            try:
                return Record.read(place)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (ValueError, LookupError, TypeError):
                raise InputError(f"{place} is damaged; delete it to start over") from None
        return None

    @contextmanager
    def _lock(self) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self._path("lock")).acquire(blocking=False)
        except Timeout:
            raise WayraError(f"another run is writing {self.target}") from None
        with held:
            if self._load() != self._found:
                raise WayraError(f"another run has worked on {self.target}; run this one again")
            yield

    def _open(self) -> JsonSink | TableSink:
        resumed = self.record is self._found
        self._files.enter_context(self._lock())
        if self._found and not resumed:
            self._save()  # the old record must not outlive the journals that it describes
        self._journal = self._reopen(self._path("rows"), self.record.rows_bytes)
        self._rejected = self._reopen(self._path("bad"), self.record.rejects_bytes)
        self._due = time.monotonic() + _CHECKPOINT_SECONDS
        if self._format.kind == "jsonl":
            self._sink = JsonSink(self._journal, self._format)
        else:
            self._sink = TableSink(self._journal, self._format, self._staged())
        self._files.callback(self._sink.close)
        return self._sink

    def _reopen(self, path: Path, size: int) -> IO[bytes]:
        file = self._files.enter_context(path.open("ab"))
        file.truncate(size)
        file.seek(size)
        return file

    def _checkpoint(self) -> None:
        for file in (self._journal, self._rejected):
            file.flush()
            os.fsync(file.fileno())
        self.record.rows_bytes = self._journal.tell()
        self.record.rejects_bytes = self._rejected.tell()
        self._save()
        self._due = time.monotonic() + _CHECKPOINT_SECONDS

    def _save(self) -> None:
        with self._path("next").open("w") as file:
            json.dump(asdict(self.record), file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        self._path("next").replace(self._path("record"))

    def _unpublished(self, record: Record) -> bool:
        awaits_upload = not self.target.is_local and self._path("record").exists()
        staged = self._staged()
        was_widened = staged.exists() and staged.stat().st_size == record.output_bytes
        return awaits_upload or was_widened or self._path("rows").exists()

    def _publish(self, record: Record) -> None:
        if not record.rejects_bytes:
            self._path("bad").unlink(missing_ok=True)
            if self.rejects.fs.exists(self.rejects.path):
                self.rejects.fs.rm_file(self.rejects.path)
        moves = {self._path("bad"): self.rejects, self._staged(): self.target}
        if not self.target.is_local:
            moves[self._path("record")] = self._published_record
        for path, destination in moves.items():
            if path.exists():
                destination.receive(path)
        self._path("rows").unlink(missing_ok=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WayraError(
                f"can't write {self.target}: {printable(str(error.strerror or error))}; "
                "once that is mended, the same command carries on"
            ) from None
        except (InputError, UnicodeError, TypeError) as error:
            raise InputError(
                f"can't write {self.source.label} as {self._format}: {error}; "
                "JSON Lines holds any row"
            ) from None


def _synced_size(path: Path) -> int:
    with path.open("ab") as file:
        os.fsync(file.fileno())
        return file.tell()


def _work_folder(target: Location) -> Path:
    """Beside a local output, so that it can be renamed. An object store can't be appended to."""
    if target.is_local:
        return Path(target.parent.path, WORK_FOLDER)
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wayra")
    digest = hashlib.sha256(target.parent.url.encode()).hexdigest()[:32]
    return Path(os.environ.get("WAYRA_CACHE") or default, "uploads", digest)
