"""When a task gets a model for small calls beside its ensemble, and that model's folder."""

import os
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb

from wayra.protocol.constants import DIRECT
from wayra.protocol.errors import SetupError
from wayra_server.building import configs
from wayra_server.manifest import ModelSpec

_MOST_PARAMETERS = 400_000_000
"""It holds a second copy of the weights. Past this, that costs much and the overhead little."""
_CONFIG = """
backend: "python"
max_batch_size: 128  # requests
input { name: "texts" data_type: TYPE_STRING dims: [-1] allow_ragged_batch: true }
output { name: "records" data_type: TYPE_UINT8 dims: [-1, -1] }
"""
_MODEL = "from wayra_server.backend import Direct\n\n\nclass TritonPythonModel(Direct):\n    pass\n"


def wanted(spec: ModelSpec) -> bool:
    choice = os.environ.get("WAYRA_DIRECT", "")
    if choice not in ("", "0", "1"):
        raise SetupError(f"$WAYRA_DIRECT must be 0 or 1, not {choice!r}")
    if choice:
        return choice == "1" and spec.runtime != "plan" and spec.kind != "estimator"
    return spec.runtime == "kernels" and spec.parameters <= _MOST_PARAMETERS


def add(repository: Path, task: str, queue_length: int) -> None:
    """It runs where the task's forward model does, on the same files."""
    folder = repository / f"{task}{DIRECT}"
    (folder / "1").mkdir(parents=True)
    (folder / "1" / "model.py").write_text(_MODEL)
    config = text_format.Parse(_CONFIG, pb.ModelConfig(name=folder.name))
    config.dynamic_batching.default_queue_policy.max_queue_size = queue_length
    for group in configs.read(repository / f"{task}_forward").instance_group:
        config.instance_group.add(kind=group.kind, gpus=group.gpus, count=1)
    configs.write(folder, config)
