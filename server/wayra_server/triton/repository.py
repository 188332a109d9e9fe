"""Putting built models together as one Triton model repository, as `wayra build` does.

The models come as `parts`: for each served name, the built folder that holds its files. That is a
folder of the core's cache, which has one model, or a folder that `wayra build` made earlier.

A served name is a task, such as `nli`, or a task with a name that the user chose, such as `nli-es`.
A model's *stages* are the Triton models that do its steps, and each has a folder. The *manifest*
describes all the models of a built folder, and a *recipe* lists those that the user asked for.
"""

import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from wayra.protocol import SCHEMAS, names
from wayra.protocol.errors import SetupError
from wayra_core.building import cache
from wayra_core.building.job import cache_folder
from wayra_core.building.recipe import Recipe
from wayra_core.engines import tensorrt
from wayra_core.manifest import FILE, Manifest, stage_names, student_files, student_stage
from wayra_server.triton import config_files, engine_choice


def build(recipe: Recipe, out: Path, *, compile_plans: bool = True) -> Manifest:
    """Build a recipe's models into a folder that can be served offline, and return its manifest.

    A *plan* is a model that TensorRT has compiled for this GPU. Without `compile_plans`, that step
    is left to `wayra serve`, and the engine "auto" means "tensorrt".
    """
    out = out.resolve()
    _check_replaceable(out)
    engine = recipe.needed_engine
    if engine == "auto":
        engine = next(engine_choice.usable_engines()) if compile_plans else "tensorrt"
    elif engine == "tensorrt" and compile_plans and (reason := tensorrt.unavailable_reason()):
        raise SetupError(
            f"can't compile plans: {reason}; --no-compile leaves that to `wayra serve`"
        )
    with TemporaryDirectory() as scratch:
        parts = cache.build_all(recipe, engine, Path(scratch))
        out.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(cache_folder("builds") / "out.lock")
        with lock, cache.written_atomically(out) as partial:
            manifest = combine(parts, partial, shutil.copy2, recipe.omitted)
            if manifest.engine == "tensorrt" and compile_plans:
                from wayra_server.triton import plans

                manifest = plans.add_plans(partial, manifest, shutil.copyfile)
            manifest.save(partial)
    return manifest


def combine(
    parts: dict[str, Path], out: Path, put: Callable[[Path, Path], object], omitted: Collection[str]
) -> Manifest:
    """Write today's configs for the parts' models, and `put` (copy or link) in their files.

    `omitted` are the tasks that are not served even where an NLI model could answer for them.
    Returns the manifest of all the models, which the caller saves once the folder is whole.
    """
    manifests = {model: Manifest.load(folder) for model, folder in parts.items()}
    specs = {
        model: manifests[model].models[_stored_name(folder, model)]
        for model, folder in parts.items()
    }
    # A student's part does not say which engine the other models have.
    with_engine = min(manifests.values(), key=lambda part: part.has_only_students)
    manifest = replace(with_engine, models=specs)
    for spec in specs.values():
        spec.log_warnings()
    config_files.create_all(out, manifest, omitted)
    for stage, stored in stored_stages(parts).items():
        if not (stored / "1").is_dir():
            raise SetupError(f"{stored / '1'} is missing; build again")
        for file in (stored / "1").iterdir():
            # A student's model.py from 0.2.0 is that of a stage which students no longer have.
            is_outdated = file.name == "model.py" and _role(stored.name) != _role(stage)
            if file.is_file() and not is_outdated:
                target = out / stage / "1" / file.name
                target.unlink(missing_ok=True)  # a stored model.py is the one that runs
                put(file.absolute(), target)
    return manifest


def stored_stages(parts: dict[str, Path]) -> dict[str, Path]:
    """Map the name of each model's stages, such as `nli-es_forward`, to its folder in the part."""
    folders = {}
    for model, part in parts.items():
        stored_name = _stored_name(part, model)
        if Manifest.load(part).models[stored_name].is_student:
            folders[student_stage(model)] = student_files(part, stored_name).parent
            continue
        for stage, stored in zip(stage_names(model), stage_names(stored_name), strict=True):
            folders[stage] = part / stored
    return folders


def _role(stage: str) -> str:
    """Return the last part of a stage's name, such as "forward"."""
    return stage.rpartition("_")[2]


def _stored_name(part: Path, model: str) -> str:
    """Return the name under which a built folder keeps the model that is served as `model`.

    The cache keeps `nli-es` as plain `nli`, so that naming a model costs no new build.
    """
    return model if model in Manifest.load(part).models else names.task_of(model)


def _check_replaceable(out: Path) -> None:
    """Refuse to replace a folder that has anything in it but an earlier build."""
    entries = {entry.name for entry in out.iterdir()} if out.exists() else set()
    if FILE in entries:
        models = [*SCHEMAS]
        with suppress(SetupError):  # a damaged manifest is a reason to build again
            models += names.owners(Manifest.load(out).models)
        entries -= {FILE, "info", *models, *map(student_stage, models)}
        entries -= {stage for model in models for stage in stage_names(model)}
    if entries:
        raise SetupError(
            f"{out} holds {min(entries)}, which Wayra did not build; name a new or empty folder"
        )
