"""The repository that Triton is given: links to built files, and configs sized for this machine.

Its plain path also spares the Python backend, which fails on spaces and accents in one.
"""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from wayra.protocol import SCHEMAS, names
from wayra.protocol.errors import SetupError
from wayra_core import hardware, limits
from wayra_core.manifest import Manifest, ModelSpec
from wayra_server.triton import configs, repository

_CPU_ROWS = 4
"""Rows that a CPU batches. More gain it nothing, and a small call would wait behind them."""
_MOST_DIRECT = 8
_DIRECT_PARAMETERS = 400_000_000
"""Each direct process holds a copy of the weights. Past this, that costs more than it saves."""
_SMALL_PARAMETERS = 100_000_000
"""One process is a small model's limit under many callers, so it gets more on a large machine."""
_CORES_EACH, _GPU_BYTES_EACH, _USUAL_MOST = 5, 11 * 10**9, 3


def assemble(
    parts: dict[str, Path], out: Path, queue_length: int | None, omitted: Collection[str] = ()
) -> Manifest:
    manifest = repository.joined(parts)
    queue_length = queue_length or limits.default_queue_length(manifest.engine)
    for name, folder in repository.model_folders(parts).items():
        if not (folder / configs.FILE).exists():
            raise SetupError(f"{folder / configs.FILE} is missing; build again")
        (out / name / "1").mkdir(parents=True)
        for file in (folder / "1").glob("*"):
            if file.is_file():
                (out / name / "1" / file.name).symlink_to(file.absolute())
        config = configs.read(folder)
        config.name, (model, _, stage) = name, name.rpartition("_")
        if name == "info":
            config.parameters["queue_length"].string_value = str(queue_length)
        elif name not in parts:
            _size(config, manifest.engine, queue_length)
            if stage == "forward" and manifest.engine == "cpu":
                sizes = config.dynamic_batching.preferred_batch_size
                sizes[:] = list(sizes) or [min(_CPU_ROWS, manifest.models[model].max_rows)]
        configs.write(out / name, config)
    for model, spec in manifest.models.items():
        configs.rewire(out, model, spec)
        if count := direct_instances(model, spec, len(manifest.models)):
            config = configs.read(folder := configs.create_direct(out, model))
            config.dynamic_batching.default_queue_policy.max_queue_size = queue_length
            for group in configs.read(out / f"{model}_forward").instance_group:
                config.instance_group.add(kind=group.kind, gpus=group.gpus, count=count)
            configs.write(folder, config)
    configs.create_aliases(out, manifest)
    for folder in configs.create_borrowed(out, manifest, omitted):
        _size(config := configs.read(folder), manifest.engine, queue_length)
        configs.write(folder, config)
    manifest.save(out)
    return manifest


def chosen_direct() -> int | None:
    choice = os.environ.get("WAYRA_DIRECT", "")
    if choice not in ("", *map(str, range(_MOST_DIRECT + 1))):
        raise SetupError(f"$WAYRA_DIRECT must be from 0 to {_MOST_DIRECT}, not {choice!r}")
    return int(choice) if choice else None


def direct_instances(model: str, spec: ModelSpec, models: int = 1) -> int:
    """For one of `models`, which share the GPU's memory."""
    if SCHEMAS[names.task_of(model)].one_stage or spec.runtime == "plan" or spec.padded:
        return 0
    if (chosen := chosen_direct()) is not None:
        return chosen
    if spec.runtime != "kernels" or spec.parameters > _DIRECT_PARAMETERS:
        return 0
    gpu = hardware.gpu()
    if not gpu or spec.parameters > _SMALL_PARAMETERS or spec.head == "block":  # students: bulk
        return 1
    room = gpu.memory // (models * _GPU_BYTES_EACH)
    return max(min(hardware.cores() // _CORES_EACH, room, _USUAL_MOST), 1)


def _size(config: Any, engine: str, queue_length: int) -> None:
    if config.HasField("dynamic_batching"):
        config.dynamic_batching.default_queue_policy.max_queue_size = queue_length
    for group in config.instance_group:
        group.count = group.count or _instances(config.name, engine)


def _instances(name: str, engine: str) -> int:
    """One of each keeps a CPU busy. A GPU needs several processes to feed it."""
    model, _, stage = name.rpartition("_")
    if stage == "forward" or engine == "cpu":
        return 1
    if SCHEMAS[names.task_of(model)].one_stage:
        return min(max(hardware.cores() * 2 // 3, 1), 10)
    cores_each, most = {"tokenize": (2, 8), "reduce": (3, 6), "sliced": (5, 3)}[stage]
    return min(max(hardware.cores() // cores_each, 1), most)
