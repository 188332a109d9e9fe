"""Giving each forward model of a repository the plan for this GPU and this TensorRT."""

import functools
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock

from wayra.protocol.log import log
from wayra_core import hardware
from wayra_core.building.job import cache_folder, digest
from wayra_core.engines import shapes
from wayra_core.engines.signature import Signature
from wayra_core.engines.tensorrt.compiler import Compiler
from wayra_core.manifest import GRAPH, PLAN, Manifest, ModelSpec, Profile, files_of
from wayra_server.triton import configs

_KEY = "plan.key"
"""Beside a plan: which build, TensorRT and GPU it is for."""

compiler_for = functools.cache(Compiler)


def finish(
    repository: Path,
    manifest: Manifest,
    put: Callable[[Path, Path], object],
    trt: Any = None,
    gpu: str | None = None,
) -> Manifest:
    """`put` copies or links a cached plan into place. Returns the manifest to save."""
    trt, found = trt or import_module("tensorrt"), hardware.gpu()
    gpu = gpu or (found.name if found else "")
    models = dict(manifest.models)
    for model, spec in manifest.models.items():
        folder = files_of(repository, model, "forward")
        if spec.runtime == "ready_plan":
            signature, profiles = compiler_for(trt).read(folder / PLAN, spec.name, gpu)
            models[model] = _as_the_plan_has_it(spec, signature, profiles)
            unused = {name: each for name, each in signature.outputs.items() if name != spec.output}
            configs.refit(repository, model, models[model], unused)
            continue
        key = digest(spec.build, trt.__name__, trt.__version__, gpu)
        whole = (folder / PLAN).exists() and (folder / _KEY).exists()
        if whole and (folder / _KEY).read_text() == key:
            continue
        plan = _compiled(spec, folder / GRAPH, key, trt, gpu)
        for name in (_KEY, PLAN):
            (folder / name).unlink(missing_ok=True)  # in a run folder, only a link to the user's
        put(plan, folder / PLAN)
        (folder / _KEY).write_text(key)
    return replace(manifest, models=models)


def _compiled(spec: ModelSpec, graph: Path, key: str, trt: Any, gpu: str) -> Path:
    cache = cache_folder("plans")
    plan = cache / f"{key}.plan"
    timings = cache / f"{digest(trt.__name__, trt.__version__, gpu)}.timings"
    with FileLock(f"{timings}.lock"):  # one at a time: builds that share a GPU mistime each other
        if not plan.exists():
            log.info(
                f"compiling {spec.name} with TensorRT {trt.__version__} for {gpu}; this takes "
                "minutes, once"
            )
            known = timings.read_bytes() if timings.exists() else b""
            # Resolved, since the parser refuses weights that are reached through a link.
            results = compiler_for(trt).compile(graph.resolve(), spec.profiles, known)
            for path, contents in zip((plan, timings), results, strict=True):
                partial = path.with_suffix(".partial")
                partial.write_bytes(contents)
                partial.replace(path)
    return plan


def _as_the_plan_has_it(
    spec: ModelSpec, signature: Signature, profiles: list[Profile]
) -> ModelSpec:
    fields = signature.estimator_fields(f"the plan in {spec.name}")
    fields["window"] = min(fields["window"], max(largest[1] for *_, largest in profiles))
    return replace(spec, **fields, **asdict(shapes.within(fields["window"], profiles)))
