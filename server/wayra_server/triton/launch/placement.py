"""Making the model repository that Triton is given, with instance counts that suit this machine.

It is a temporary folder of fresh configs, and of links to the built files. Its plain path also
suits Triton's Python backend, which fails on a path with spaces or accents. Each instance of a
stage is a process, so the counts decide how many cores and how much GPU memory the server uses.

A *stage* is a Triton model that does one step for a served model, and is named as `nli_forward` is.
`tokenize`, `forward` and `reduce` are the steps of a usual request, and `sliced` takes large
requests. A `direct` stage takes small calls through all three steps, with its own copy of the
model.
"""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from wayra.protocol import SCHEMAS, names
from wayra.protocol.constants import DIRECT
from wayra.protocol.cores import cores
from wayra.protocol.errors import SetupError
from wayra_core import hardware, limits
from wayra_core.manifest import Manifest, ModelSpec
from wayra_server.triton import config_files, configs, repository

_CPU_BATCH_ROWS = 4
"""The rows that a CPU batches together. More gain it nothing, and delay small calls."""

# For each stage that feeds a GPU: the cores for which it gets an instance, and the most instances.
_CORES_PER_INSTANCE = {"tokenize": 2, "reduce": 3, "sliced": 5}
_MAX_INSTANCES = {"tokenize": 8, "reduce": 6, "sliced": 3}
_MAX_GROUNDING_INSTANCES = 10
_MAX_EXTRA_GROUNDING_INSTANCES = 2
"""The most for an NLI model that checks answers only when a call names it, as few ever do."""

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
    for folder in list(out.iterdir()):
        config = config_files.read(folder)
        if folder.name == "info":
            config.parameters["queue_length"].string_value = str(queue_length)
        elif config.instance_group:  # an ensemble has none
            if folder.name in stored_stages:
                _keep_stored_instances(config, stored_stages[folder.name])
            _size_stage(config, manifest, queue_length)
        config_files.write(folder, config)
    for model, spec in manifest.models.items():
        if count := direct_instances(model, spec, len(manifest.models)):
            _add_direct_stage(out, model, count, queue_length)
    manifest.save(out)
    return manifest


def _keep_stored_instances(config: Any, stored: Path) -> None:
    """Keep a built folder's `instance_group`, in which the user may have set a count or GPUs."""
    # Release 2 ran a student in a forward stage, whose instances were for the engine.
    is_same_role = stored.name.rpartition("_")[2] == config.name.rpartition("_")[2]
    if not is_same_role or not (stored / config_files.FILE).exists():
        return
    if stored_groups := config_files.read(stored).instance_group:
        del config.instance_group[:]
        config.instance_group.extend(stored_groups)


def _size_stage(config: Any, manifest: Manifest, queue_length: int) -> None:
    """Set a stage's queue length, its batch size on a CPU, and any instance count that is unset."""
    model, _, stage = config.name.rpartition("_")
    if config.HasField("dynamic_batching"):
        config.dynamic_batching.default_queue_policy.max_queue_size = queue_length
    if stage == "forward" and manifest.engine == "cpu":
        batch_rows = min(_CPU_BATCH_ROWS, manifest.models[model].max_rows)
        config.dynamic_batching.preferred_batch_size[:] = [batch_rows]
    for group in config.instance_group:
        group.count = group.count or _instances(model, stage, manifest)


def _instances(model: str, stage: str, manifest: Manifest) -> int:
    """Return how many processes a stage gets by default.

    One instance of each stage keeps a CPU busy, but a GPU needs several to feed it. Grounding,
    which checks answers against their sources, gets the most if the model was given for that task
    or is its default. A student's one process has a thread for every core.
    """
    if stage in ("forward", "student") or manifest.engine == "cpu":
        return 1
    if names.task_of(model) != "grounding":
        wanted, most = cores() // _CORES_PER_INSTANCE[stage], _MAX_INSTANCES[stage]
    elif model in manifest.models or manifest.owner(model) == manifest.owner("grounding"):
        wanted, most = cores() * 2 // 3, _MAX_GROUNDING_INSTANCES
    else:
        wanted, most = cores() // _CORES_PER_INSTANCE[stage], _MAX_EXTRA_GROUNDING_INSTANCES
    return max(min(wanted, most), 1)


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
