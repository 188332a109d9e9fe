"""The student's folder: claiming it for a run, and publishing the result in it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from wayra.corpus.read.sources import WORK_FOLDER
from wayra.protocol.errors import InputError, WayraError
from wayra_core.students import format as f
from wayra_core.training.figures import PLOT

_FILES = f.WEIGHTS, PLOT, f.CONFIG
"""The config comes last, since it is what makes a folder a student."""


@contextmanager
def claimed(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A work folder. Once all goes well its files become the student's, and the rest is deleted."""
    work, config = folder / WORK_FOLDER / "distill", folder / f.CONFIG
    if folder.is_file():
        raise InputError(f"{folder} is a file; name a new or empty folder")
    found = {each.name for each in folder.iterdir()} if folder.exists() else set()
    ours = f.MODEL_TYPE.encode() in config.read_bytes() if config.exists() else work.exists()
    if found and not ours:
        raise InputError(f"{folder} holds {max(found)}, and no student; name a new or empty folder")
    if config.exists() and not overwrite:
        raise InputError(f"{folder} already holds a student; write elsewhere, or add --overwrite")
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout:
        raise WayraError(f"another run is writing {folder}") from None
    with lock:
        yield work
        for name in reversed(_FILES):
            (folder / name).unlink(missing_ok=True)
        for name in _FILES:
            if (work / name).exists():
                (work / name).replace(folder / name)
        shutil.rmtree(work)
    with suppress(OSError):
        work.parent.rmdir()
