"""Keeping apart the jobs that write to one folder at the same time.

`mixing` compares a job with the folder's finished shards, which says nothing of a job that has only
just begun. So a running job keeps a claim in the work folder: a file that lists its settings and
its shards. It holds a lock on that claim, which the system releases if the job is killed. A claim
whose lock is free is therefore stale, and the next job deletes it.
"""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

_SUFFIX = ".claim"


@dataclass(frozen=True, slots=True)
class Claim:
    """What one running job is going to write. It lasts no longer than the job."""

    settings: dict[str, Any]
    """The job's model, and the options that change what it writes."""
    target_by_origin: dict[str, str]
    """For each input's canonical path, that of its shard, which is its output file."""


@contextmanager
def hold(work_folder: Path, claim: Claim) -> Iterator[list[Claim]]:
    """Keep a claim in the folder, and yield those of the jobs that were running before it."""
    work_folder.mkdir(parents=True, exist_ok=True)
    path = work_folder / f"{uuid.uuid4().hex}{_SUFFIX}"
    own_lock = _lock_of(path)
    try:
        # Jobs take turns here, so that of two which start together, exactly one sees the other.
        with FileLock(work_folder / "claims.lock"):
            others = _running_claims(work_folder)
            own_lock.acquire()
            path.write_text(json.dumps(asdict(claim)))
        yield others
    finally:
        own_lock.release()
        _delete(path)


def _running_claims(work_folder: Path) -> list[Claim]:
    """Return the claims whose jobs still hold their locks, and delete the stale ones."""
    claims = []
    for path in sorted(work_folder.glob(f"*{_SUFFIX}")):
        try:
            with _lock_of(path).acquire(blocking=False):
                pass
        except Timeout:
            try:
                claims.append(Claim(**json.loads(path.read_text())))
            except FileNotFoundError:
                continue  # Its job has just ended.
        else:
            _delete(path)
    return claims


def _lock_of(claim_path: Path) -> FileLock:
    return FileLock(claim_path.with_suffix(".running"))


def _delete(claim_path: Path) -> None:
    claim_path.unlink(missing_ok=True)
    claim_path.with_suffix(".running").unlink(missing_ok=True)
