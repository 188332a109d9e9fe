"""Gives each model in a Triton model repository a TensorRT plan that loads on this machine.

A *plan* is a model that TensorRT has compiled from an ONNX graph. It loads only in the version of
TensorRT, and on the kind of GPU, that compiled it. So a built folder keeps its graphs, and `wayra
build` and `wayra serve` call `add_plans` to complete it. Compiling takes minutes, so plans are
cached.

A user may also bring a *ready-made* plan, which has no graph. It can't be compiled again, so the
model's description and its Triton configs are fitted to the plan instead.

A plan's *profiles* are the ranges of input shapes that it accepts. Each has a smallest, a favoured
and a largest `[rows, width]`.
"""

import functools
from collections.abc import Callable
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock

from wayra.protocol.log import log, long_step
from wayra_core import hardware
from wayra_core.building.job import cache_folder, digest
from wayra_core.engines import shapes
from wayra_core.engines.tensorrt.compiler import Compiler
from wayra_core.manifest import GRAPH, PLAN, Manifest, ModelSpec, files_of
from wayra_server.triton import config_files

_KEY_FILE = "plan.key"
"""This file lies beside a plan. It holds a hash of the build, TensorRT and GPU that it is for."""

compiler_for = functools.cache(Compiler)
"""Return the one compiler of a TensorRT module, since TensorRT keeps its first logger for good."""


def add_plans(
    repository: Path,
    manifest: Manifest,
    put: Callable[[Path, Path], object],
    trt: Any = None,
    gpu: str | None = None,
) -> Manifest:
    """Put a plan for each model into `repository`, and return the manifest to save there.

    Args:
        repository: The Triton model repository.
        manifest: The description of its models.
        put: Copies or links a plan from the cache (its first argument) into the repository.
        trt: The TensorRT module. Tests pass one that needs no GPU.
        gpu: The name of the GPU. The default is this machine's.
    """
    if trt is None:
        trt = import_module("tensorrt")
    if not gpu:
        device = hardware.gpu()
        gpu = device.name if device else ""
    specs = dict(manifest.models)
    for model, spec in manifest.models.items():
        if spec.runtime == "ready_plan":
            specs[model] = _fit_to_ready_made_plan(repository, model, spec, trt=trt, gpu=gpu)
        elif spec.runtime == "plan":
            _install_plan(files_of(repository, model, "forward"), spec, put, trt=trt, gpu=gpu)
    return replace(manifest, models=specs)


def _install_plan(
    folder: Path, spec: ModelSpec, put: Callable[[Path, Path], object], *, trt: Any, gpu: str
) -> None:
    """Put the plan of the graph in `folder` beside that graph, unless it is there already."""
    key = digest(spec.build, trt.__name__, trt.__version__, gpu)
    plan, key_file = folder / PLAN, folder / _KEY_FILE
    if plan.exists() and key_file.exists() and key_file.read_text() == key:
        return
    cached_plan = _compile_or_reuse(spec, folder / GRAPH, key, trt=trt, gpu=gpu)
    # Under `wayra serve` these are links to the user's files, which must not be written through.
    key_file.unlink(missing_ok=True)
    plan.unlink(missing_ok=True)
    put(cached_plan, plan)
    key_file.write_text(key)  # last, so that a key never stands beside half a plan


def _compile_or_reuse(spec: ModelSpec, graph: Path, key: str, *, trt: Any, gpu: str) -> Path:
    """Return the path of the plan `key` in the cache, and compile it first if it is missing."""
    cache = cache_folder("plans")
    plan_path = cache / f"{key}.plan"
    # TensorRT chooses kernels by timing them. Keeping the timings speeds up the next compilation.
    timings_path = cache / f"{digest(trt.__name__, trt.__version__, gpu)}.timings"
    # Only one compilation runs at a time, because two on one GPU would spoil each other's timings.
    with FileLock(f"{timings_path}.lock"):
        if plan_path.exists():
            return plan_path
        log.info(
            f"compiling {spec.name} with TensorRT {trt.__version__} for {gpu}; this takes "
            "minutes, once"
        )
        timings = timings_path.read_bytes() if timings_path.exists() else b""
        # The path is resolved, since the parser refuses weights that are reached through a link.
        with long_step(f"compiling {spec.name}"):
            plan, timings = compiler_for(trt).compile(graph.resolve(), spec.profiles, timings)
        _write_atomically(plan_path, plan)
        _write_atomically(timings_path, timings)
    return plan_path


def _fit_to_ready_made_plan(
    repository: Path, model: str, spec: ModelSpec, *, trt: Any, gpu: str
) -> ModelSpec:
    """Rewrite the model's Triton configs for the plan's tensors and shapes, and return its spec."""
    plan = files_of(repository, model, "forward") / PLAN
    signature, profiles = compiler_for(trt).read(plan, spec.name, gpu)
    # A ready-made plan is always an estimator: a graph that gives one perplexity for each text.
    tensor_fields = signature.estimator_fields(f"the plan in {spec.name}")
    max_width = max(largest[1] for _smallest, _favoured, largest in profiles)
    window = min(tensor_fields["window"], max_width)
    tensor_fields["window"] = window
    fitted_spec = replace(spec, **tensor_fields, **asdict(shapes.for_profiles(window, profiles)))
    unused_outputs = {
        name: tensor_type for name, tensor_type in signature.outputs.items() if name != spec.output
    }
    config_files.refit(repository, model, fitted_spec, unused_outputs)
    return fitted_spec


def _write_atomically(path: Path, contents: bytes) -> None:
    partial = path.with_suffix(".partial")
    partial.write_bytes(contents)
    partial.replace(path)
