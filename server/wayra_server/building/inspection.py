"""Faults of a checkpoint that transformers would pass over, or report as something else."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers.modeling_utils import load_state_dict

from wayra.protocol.errors import SetupError
from wayra.protocol.log import log
from wayra_server.building.sources import Source


def check_model(source: Source, model: Any) -> None:
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise SetupError(f"{source.name} has NaN or infinity in its weights, in {name}")
    _check_copies(source)
    if any(name.startswith("AutoModel") for name in getattr(model.config, "auto_map", None) or ()):
        log.warning(
            f"WARNING: {source.name} names code of its own (auto_map), which is not run; it is "
            f"served as transformers' {model.config.model_type}"
        )


def _check_copies(source: Source) -> None:
    """Of two copies of a tensor, transformers takes whichever it reads last."""
    files = source.files()
    for index in (path for path in files if path.name.endswith(".index.json")):
        try:
            shards = {*json.loads(index.read_bytes())["weight_map"].values()}
        except (ValueError, KeyError, TypeError, AttributeError):
            continue  # transformers did not need it
        shards.add(index.name.removesuffix(".index.json"))
        seen: dict[str, tuple[Path, torch.Tensor]] = {}
        for path in (path for path in files if path.name in shards):
            for name, tensor in load_state_dict(str(path)).items():
                earlier, copy = seen.setdefault(name, (path, tensor))
                if earlier != path and not copy.float().equal(tensor.float()):
                    raise SetupError(
                        f"{source.name} has different copies of {name}, in {earlier.name} and "
                        f"{path.name}; remove the stale one"
                    )
