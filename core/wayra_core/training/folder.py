"""The student's folder: claiming it for a run, writing whole files, and publishing the result.

A *student* is the small model that `wayra distill` trains. A run writes into a locked work folder
inside the student's folder, and *publishes* at the end, by moving the student's files out of it. A
run that fails leaves the work folder, so that the same command can reuse what it holds.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from wayra.corpus.read.sources import WORK_FOLDER
from wayra.protocol.errors import InputError, WayraError
from wayra_core.students import format as f
from wayra_core.training.figures import PLOT

_FILES = f.WEIGHTS, PLOT, f.CONFIG
"""The config comes last, since it is what makes a folder a student."""


@contextmanager
def claimed(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Lock and yield a work folder. If the block succeeds, publish from it, and then delete it.

    Raises `InputError` if `folder` holds something that may not be replaced, and `WayraError` if
    another run is writing it.
    """
    work = folder / WORK_FOLDER / "distill"
    _check_may_replace(folder, work, overwrite)
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout:
        raise WayraError(f"another run is writing {folder}") from None
    with lock:
        (work / PLOT).unlink(missing_ok=True)  # an earlier run's, where this one may draw none
        was_publishing = f.is_student_folder(work)
        yield work
        # The training may have taken hours, in which something else may have been saved here.
        if not was_publishing:
            _check_files_are_a_students(folder)
        for name in reversed(_FILES):
            (folder / name).unlink(missing_ok=True)
        for name in _FILES:
            if (work / name).exists():
                (work / name).replace(folder / name)
        shutil.rmtree(work)
    with suppress(OSError):
        work.parent.rmdir()


@contextmanager
def writing(file: Path) -> Iterator[None]:
    """Make sure that the file which the block writes is on the disk, or else remove it."""
    try:
        yield
        with file.open("ab") as written:
            os.fsync(written.fileno())
    except (OSError, SafetensorError) as error:
        with suppress(OSError):
            file.unlink()
        reason = getattr(error, "strerror", None) or error
        raise WayraError(f"can't write {file} ({reason}); the same command carries on") from None


def _check_may_replace(folder: Path, work: Path, overwrite: bool) -> None:
    """Raise `InputError` unless the folder is new, empty, an unfinished run's or a student's."""
    if not os.path.lexists(folder):
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file; name a new or empty folder")
    if f.is_student_folder(folder):
        if not overwrite:
            raise InputError(
                f"{folder} already holds a student; write elsewhere, or add --overwrite"
            )
    elif not work.is_dir():
        _refuse_any(folder, [path.name for path in folder.iterdir()])
    elif os.path.lexists(folder / f.CONFIG) or not f.is_student_folder(work):
        # Only a run that was stopped while it moved its files leaves some here without a config.
        _check_files_are_a_students(folder)


def _check_files_are_a_students(folder: Path) -> None:
    """Raise `InputError` if publishing would replace a file that is not part of a student."""
    if not f.is_student_folder(folder):
        _refuse_any(folder, [name for name in _FILES if os.path.lexists(folder / name)])


def _refuse_any(folder: Path, names: list[str]) -> None:
    """Raise `InputError` if there are any `names`, which are files that stand in the way."""
    if names:
        raise InputError(f"{folder} holds {max(names)}, and no student; name a new or empty folder")
