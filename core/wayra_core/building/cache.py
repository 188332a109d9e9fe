"""The cache of builds, in which each built model has a folder of its own, named by its job's key.

A folder is written under another name, and renamed when it is whole. So one that exists is
finished, and processes that start together build each model only once.

To *build* a model is to turn its published files into those that an engine runs. A `Recipe` lists
the models that the user asked for, and a `BuildJob` is one of them with its options. An *estimator*
is a ready-made ONNX graph or TensorRT plan, and a *student* is a model that `wayra distill` made.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock

from wayra.protocol.errors import SetupError, WayraError
from wayra.protocol.log import log, long_step
from wayra_core.building import sources
from wayra_core.building.job import BuildJob, cache_folder, digest
from wayra_core.building.recipe import Recipe
from wayra_core.manifest import Manifest, stage_names

RunBuild: TypeAlias = Callable[[Callable[[BuildJob, Path], None], BuildJob, Path], None]
"""Calls a function with its two arguments somewhere else, such as in a child process."""


def build_all(
    recipe: Recipe, engine: str, scratch: Path, run: RunBuild | None = None
) -> dict[str, Path]:
    """Return the folder of each of a recipe's models by served name, building any that lack one.

    A student is only copied, so it is not worth caching. Its folder is made within `scratch`.
    """
    recipe.check()
    jobs = {model: recipe.job(model, engine) for model in recipe.chosen}
    if recipe.dtype and all(job.source.graph for job in jobs.values()):
        raise SetupError("--dtype does not apply to an estimator, which keeps its own precision")
    folders = {}
    for model, job in jobs.items():
        if job.source.student:
            folders[model] = scratch / model
            _build_into(folders[model], job, run)
        else:
            folders[model] = build_if_missing(job, run)
    return folders


def build_if_missing(job: BuildJob, run: RunBuild | None = None) -> Path:
    """Return the job's folder in the cache, after building it if it is not there.

    Inside it, the model is filed under its task, such as `nli`, even if it is served as `nli-es`.
    """
    folder = cache_folder("builds") / job.key
    if not folder.exists():
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                log.info(f"building {job.source.name} for {job.engine}; later starts reuse it")
                _build_into(folder, job, run)
    return _named_as_asked(folder, job)


def _named_as_asked(built: Path, job: BuildJob) -> Path:
    """Return a folder with the files of `built`, whose manifest calls the model as the job does.

    `m`, `./m/` and a link to it share one build, but callers know a model by the name they gave.
    """
    manifest = Manifest.load(built)
    spec = manifest.models[job.task]
    if spec.name == job.source.name:
        return built
    folder = built.with_name(f"{built.name}-{digest(job.source.name)}")
    if folder.exists():
        return folder
    with FileLock(f"{built}.lock"):
        if not folder.exists():
            with written_atomically(folder) as partial:
                for stage in stage_names(job.task):
                    shutil.copytree(built / stage, partial / stage, copy_function=_link_or_copy)
                renamed = {job.task: replace(spec, name=job.source.name)}
                replace(manifest, models=renamed).save(partial)
    return folder


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no hard links
        shutil.copy2(source, target)


def _build_into(folder: Path, job: BuildJob, run: RunBuild | None) -> None:
    with written_atomically(folder) as partial:
        if run is None:
            _build(job, partial)
        else:
            run(_build, job, partial)


def _build(job: BuildJob, out: Path) -> None:
    """Write the model's files and its manifest into `out`, with the builder for its kind."""
    if not job.source.student:
        for stage in stage_names(job.task):
            (out / stage / "1").mkdir(parents=True)
    for file in job.source.files():
        sources.refuse_pointer(file)
    # These import PyTorch or ONNX, which a start that finds its build in the cache never needs.
    if job.source.graph:
        from wayra_core.building.estimator import build
    elif job.source.student:
        from wayra_core.building.student import build
    else:
        from wayra_core.building.checkpoint import build
    try:
        with long_step(f"building {job.source.name}"):
            spec = build(job, out)
    except (WayraError, OSError, ImportError):
        raise
    except Exception as error:  # a library's own, on a checkpoint that no check foresaw
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        raise SetupError(f"can't build {job.source.name} for {job.engine}: {cause}") from error
    Manifest(job.engine, job.dtype, {job.task: spec}).save(out)


@contextmanager
def written_atomically(folder: Path) -> Iterator[Path]:
    """Give an empty folder to write in, which replaces `folder` only if the block succeeds."""
    partial = folder.with_name(f".{folder.name}.partial")
    previous = folder.with_name(f".{folder.name}.old")
    for left_over in (partial, previous):
        shutil.rmtree(left_over, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if folder.exists():
            folder.rename(previous)
        partial.rename(folder)
    finally:
        for left_over in (partial, previous):
            shutil.rmtree(left_over, ignore_errors=True)
