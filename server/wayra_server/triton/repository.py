"""Servable folders: one a model in the cache, and `wayra build`'s, which joins them.

Each is written under another name and renamed when whole, so a folder that exists is finished.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from wayra.protocol import SCHEMAS, names
from wayra.protocol.errors import SetupError, WayraError
from wayra.protocol.log import log
from wayra_core.building import sources
from wayra_core.building.job import BuildJob, cache_folder
from wayra_core.building.recipe import Recipe
from wayra_core.engines import tensorrt
from wayra_core.manifest import FILE, Manifest, model_names
from wayra_server.triton import configs, engine_choice

Runner = Callable[[Callable[[BuildJob, Path], None], BuildJob, Path], None]


def cached(recipe: Recipe, engine: str, run: Runner | None = None) -> dict[str, Path]:
    """For each model, its folder in the cache, which is built (through `run`) if it is missing."""
    jobs = recipe.jobs(engine)
    if recipe.dtype and all(job.source.graph for job in jobs.values()):
        raise SetupError("--dtype does not apply to an estimator, which keeps its own precision")
    folders = {model: cache_folder("builds") / job.key for model, job in jobs.items()}
    for job, folder in zip(jobs.values(), folders.values(), strict=True):
        if folder.exists():
            continue
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                log.info(f"building {job.source.name} for {engine}; later starts reuse it")
                with _atomically(folder) as partial:
                    run(_fill, job, partial) if run else _fill(job, partial)
    return folders


def build(recipe: Recipe, out: Path, *, compile_plans: bool = True) -> Manifest:
    out = out.resolve()
    _check_replaceable(out)
    engine = recipe.engine
    if engine == "auto":
        engine = next(engine_choice.usable()) if compile_plans else "tensorrt"
    elif engine == "tensorrt" and compile_plans and (reason := tensorrt.unavailable_reason()):
        raise SetupError(
            f"can't compile plans: {reason}; --no-compile leaves that to `wayra serve`"
        )
    parts = cached(recipe, engine)
    manifest = joined(parts)
    manifest.warn()
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder("builds") / "out.lock"), _atomically(out) as partial:
        for name, folder in model_folders(parts).items():
            shutil.copytree(folder, partial / name)
        for model, spec in manifest.models.items():
            configs.create(partial, model, spec)
        configs.create_aliases(partial, manifest)
        configs.create_borrowed(partial, manifest, recipe.omitted)
        if engine == "tensorrt" and compile_plans:
            from wayra_server.triton import plans

            manifest = plans.finish(partial, manifest, shutil.copyfile)
        manifest.save(partial)
    return manifest


def joined(parts: dict[str, Path]) -> Manifest:
    manifests = {model: Manifest.load(folder) for model, folder in parts.items()}
    models = {model: manifests[model].models[_within(part, model)] for model, part in parts.items()}
    return replace(next(iter(manifests.values())), models=models)


def model_folders(parts: dict[str, Path]) -> dict[str, Path]:
    return {
        name: part / stored
        for model, part in parts.items()
        for name, stored in zip(model_names(model), model_names(_within(part, model)), strict=True)
    }


def _within(part: Path, model: str) -> str:
    """The cache knows no NAMEs, so that giving one costs no build."""
    return model if model in Manifest.load(part).models else names.task_of(model)


def _fill(job: BuildJob, out: Path) -> None:
    for name in model_names(job.task):
        (out / name / "1").mkdir(parents=True)
    for file in job.source.files():
        sources.refuse_pointer(file)
    if job.source.graph:
        from wayra_core.building.estimator import build
    elif job.source.student:
        from wayra_core.students.build import build
    else:
        from wayra_core.building.checkpoint import build
    try:
        spec = build(job, out)
    except (WayraError, OSError, ImportError):
        raise
    except Exception as error:  # the libraries' own, on a checkpoint that nothing above foresaw
        first = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        raise SetupError(f"can't build {job.source.name} for {job.engine}: {first}") from error
    configs.create(out, job.task, spec)
    Manifest(job.engine, job.dtype, {job.task: spec}).save(out)


def _check_replaceable(out: Path) -> None:
    models = [*SCHEMAS]
    with suppress(SetupError):
        models += Manifest.load(out).models
    ours = {FILE, *(name for model in models for name in model_names(model))}
    found = {entry.name for entry in out.iterdir()} if out.exists() else set()
    if strangers := sorted(found - ours if FILE in found else found):
        raise SetupError(
            f"{out} holds {strangers[0]}, which Wayra did not build; name a new or empty folder"
        )


@contextmanager
def _atomically(folder: Path) -> Iterator[Path]:
    partial, old = (folder.with_name(f".{folder.name}.{state}") for state in ("partial", "old"))
    for left_over in (partial, old):
        shutil.rmtree(left_over, ignore_errors=True)
    partial.mkdir()
    try:
        yield partial
        if folder.exists():
            folder.rename(old)
        partial.rename(folder)
    finally:
        for left_over in (partial, old):
            shutil.rmtree(left_over, ignore_errors=True)
