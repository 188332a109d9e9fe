"""Making the model repository that Triton is given, with instance counts that suit this machine.

It is a temporary folder of fresh configs, and of links to the built files. Its plain path also
suits Triton's Python backend, which fails on a path with spaces or accents. Each instance of a
stage is a process, so the counts decide how many cores and how much GPU memory the server uses.

A *stage* is a Triton model that does one step for a served model, and is named as `nli_forward` is.
`tokenize`, `forward` and `reduce` are the steps of a usual request, and `sliced` takes large
requests. A `direct` stage takes small calls through all three steps, with its own copy of the
model.
"""

import json
import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from wayra.protocol import SCHEMAS, names
from wayra.protocol.constants import DIRECT
from wayra.protocol.cores import cores
from wayra.protocol.errors import SetupError
from wayra_core import hardware, limits
from wayra_core.manifest import Manifest, ModelSpec
from wayra_server.triton import config_files, configs, repository

_CPU_BATCH_ROWS = 4
"""The rows that a CPU batches together. More gain it nothing, and delay small calls."""
_REQUESTS_PER_PASS = 2
"""With several GPUs, a pass takes at most the rows of this many usual requests.

Each GPU holds a few passes at once. If those were large, one GPU would take most of a job's
requests from the queue that they share, and the others would be idle.
"""


class _Sizing(NamedTuple):
    """How many instances a stage that feeds GPUs gets, as far as there are cores for them."""

    cores_each: float
    for_one_gpu: int
    """This leaves room for bursts, which even out when there are several GPUs."""
    for_each_gpu: int


_SIZING = {
    "tokenize": _Sizing(cores_each=2, for_one_gpu=8, for_each_gpu=4),
    "reduce": _Sizing(cores_each=3, for_one_gpu=6, for_each_gpu=2),
    "sliced": _Sizing(cores_each=5, for_one_gpu=3, for_each_gpu=1),
}
_GROUNDING_SIZING = _Sizing(cores_each=1.5, for_one_gpu=10, for_each_gpu=5)
_EXTRA_GROUNDING_SIZING = _Sizing(cores_each=5, for_one_gpu=2, for_each_gpu=0)
"""This is for an NLI model that checks answers only when a call names it, as few ever do."""

_MAX_REQUESTED_DIRECT = 8
_MAX_DIRECT_PARAMETERS = 400_000_000
"""Each direct process holds a copy of the weights. Past this size, that does not pay."""
_SMALL_MODEL_PARAMETERS = 100_000_000
"""Under many callers, one process limits a model this small, so a large machine gives it more."""
_CORES_PER_DIRECT = 5
_GPU_BYTES_PER_DIRECT = 11 * 10**9
_MAX_USUAL_DIRECT = 3


def assemble(
    parts: dict[str, Path], out: Path, queue_length: int | None, omitted: Collection[str] = ()
) -> Manifest:
    """Make the repository in `out`, and return its manifest.

    Args:
        parts: For each served name, the built folder that holds its files.
        queue_length: How many requests may wait for a stage. Default: by the engine.
        omitted: Tasks that are not served even where an NLI model could answer for them.
    """
    manifest = repository.combine(parts, out, os.symlink, omitted)
    queue_length = queue_length or limits.default_queue_length(manifest.engine)
    stored_stages = repository.stored_stages(parts)
    config_of = {folder.name: config_files.read(folder) for folder in out.iterdir()}
    for stage, stored in stored_stages.items():
        _keep_stored_instances(config_of[stage], stored)
    gpus = {
        name: _count_gpus(config_of.get(f"{owner}_forward"))
        for name, owner in names.owners(manifest.models).items()
    }
    for name, config in config_of.items():
        if name == "info":
            config.parameters["queue_length"].string_value = str(queue_length)
            config.parameters["gpus"].string_value = json.dumps(gpus)
        elif config.instance_group:  # an ensemble has none
            _size_stage(config, manifest, queue_length, gpus)
        config_files.write(out / name, config)
    for model, spec in manifest.models.items():
        if count := direct_instances(model, spec, len(manifest.models)):
            _add_direct_stage(out, model, count, queue_length)
    manifest.save(out)
    return manifest


def _keep_stored_instances(config: Any, stored: Path) -> None:
    """Keep a built folder's `instance_group`, in which the user may have set a count or GPUs."""
    # 0.2.0 ran a student in a forward stage, whose instances were for the engine.
    is_same_role = stored.name.rpartition("_")[2] == config.name.rpartition("_")[2]
    if not is_same_role or not (stored / config_files.FILE).exists():
        return
    if stored_groups := config_files.read(stored).instance_group:
        del config.instance_group[:]
        config.instance_group.extend(stored_groups)


def _count_gpus(forward: Any) -> int:
    """Count the GPUs that a forward stage's config runs it on. A model on the CPU counts as one."""
    used: set[int] = set()
    for group in forward.instance_group if forward else ():  # a student has no such stage
        if group.kind != group.KIND_CPU:
            used.update(group.gpus or range(hardware.gpu_count()))  # Triton's default is all
    return max(len(used), 1)


def _size_stage(config: Any, manifest: Manifest, queue_length: int, gpus: dict[str, int]) -> None:
    """Set a stage's queue length, its preferred batch size, and any unset instance count."""
    model, _, stage = config.name.rpartition("_")
    if config.HasField("dynamic_batching"):
        config.dynamic_batching.default_queue_policy.max_queue_size = queue_length
    if stage == "forward" and manifest.engine == "cpu":
        batch_rows = min(_CPU_BATCH_ROWS, manifest.models[model].max_rows)
        config.dynamic_batching.preferred_batch_size[:] = [batch_rows]
    elif stage == "forward" and gpus[model] > 1:
        spec = manifest.models[model]
        tokens = _REQUESTS_PER_PASS * limits.step_tokens(spec, manifest.engine)
        batch_rows = min(math.ceil(tokens / spec.widths[-1]), spec.max_rows)
        config.dynamic_batching.preferred_batch_size[:] = [batch_rows]
    for group in config.instance_group:
        group.count = group.count or _instances(model, stage, manifest, gpus[model])


def _instances(model: str, stage: str, manifest: Manifest, gpu_count: int) -> int:
    """Return how many processes a stage gets by default.

    One instance of each stage keeps a CPU busy, but GPUs need several to feed them. Grounding,
    which checks answers against their sources, gets the most if the model was given for that task
    or is its default. A student's one process has a thread for every core.
    """
    if stage in ("forward", "student") or manifest.engine == "cpu":
        return 1
    if names.task_of(model) != "grounding":
        sizing = _SIZING[stage]
    elif model in manifest.models or manifest.owner(model) == manifest.owner("grounding"):
        sizing = _GROUNDING_SIZING
    else:
        sizing = _EXTRA_GROUNDING_SIZING
    wanted = max(sizing.for_one_gpu, sizing.for_each_gpu * gpu_count)
    return max(min(wanted, int(cores() / sizing.cores_each)), 1)


def _add_direct_stage(out: Path, model: str, count: int, queue_length: int) -> None:
    """Add the stage for small calls, on the same devices as the model's forward stage."""
    folder = out / (model + DIRECT)
    config_files.create(folder, configs.direct(SCHEMAS[names.task_of(model)]))
    config = config_files.read(folder)
    config.dynamic_batching.default_queue_policy.max_queue_size = queue_length
    for group in config_files.read(out / f"{model}_forward").instance_group:
        config.instance_group.add(kind=group.kind, gpus=group.gpus, count=count)
    config_files.write(folder, config)


def requested_direct_instances() -> int | None:
    """Return the number of direct processes that `$WAYRA_DIRECT` asks for, if it is set."""
    value = os.environ.get("WAYRA_DIRECT", "")
    if not value:
        return None
    if value not in map(str, range(_MAX_REQUESTED_DIRECT + 1)):
        raise SetupError(f"$WAYRA_DIRECT must be from 0 to {_MAX_REQUESTED_DIRECT}, not {value!r}")
    return int(value)


def direct_instances(model: str, spec: ModelSpec, model_count: int = 1) -> int:
    """Return how many processes take a model's small calls, which is 0 for no direct stage.

    Four kinds of model never have one: that of a task with no separate tokenize and reduce stages,
    a student, a TensorRT plan, and an estimator (a ready-made graph that gives one perplexity for
    each text). By default, only a model that runs on Wayra's own GPU kernels has one. `model_count`
    models share the GPU's memory.
    """
    if (
        not SCHEMAS[names.task_of(model)].has_ensemble
        or spec.runtime in ("plan", "student")
        or spec.is_estimator
    ):
        return 0
    requested = requested_direct_instances()
    if requested is not None:
        return requested
    if spec.runtime != "kernels" or spec.parameters > _MAX_DIRECT_PARAMETERS:
        return 0
    gpu = hardware.gpu()
    if gpu is None or spec.parameters > _SMALL_MODEL_PARAMETERS:
        return 1
    by_memory = gpu.memory // (model_count * _GPU_BYTES_PER_DIRECT)
    return max(min(cores() // _CORES_PER_DIRECT, by_memory, _MAX_USUAL_DIRECT), 1)
