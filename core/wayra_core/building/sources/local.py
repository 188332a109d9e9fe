"""Works out what kind of model a path on this machine holds. `sources.find` calls this module.

The path is either a transformers checkpoint, which is a folder with a config.json, or an
*estimator*: a ready-made ONNX graph or TensorRT plan that gives a text's perplexity directly. A
user may name an estimator by its file or by its folder.
"""

from pathlib import Path
from typing import Any

from wayra.protocol.errors import SetupError
from wayra_core.building.sources import layout
from wayra_core.building.sources.config_check import check_config
from wayra_core.building.sources.source import Source
from wayra_core.models import FAMILIES
from wayra_core.tasks import TASKS


def find(name: str, path: Path, task: str, engine: str, format: str | None) -> Source:
    """Describe the model at `path`, or raise `SetupError` if it can't serve `task` on `engine`.

    `name` is the path as the user wrote it. `format` is the input format that the user asked for,
    or None to infer it.
    """
    config = None
    if path.is_dir():
        folder, candidates = path, sorted(path.iterdir())
        if (folder / layout.CONFIG).exists():
            config = layout.read_json_object(folder / layout.CONFIG)
    else:
        folder, candidates = path.parent, [path]

    graphs = [file for file in candidates if file.suffix in (".onnx", *layout.PLAN_SUFFIXES)]
    takes_estimators = TASKS[task].estimator is not None
    # A checkpoint is often published with an ONNX export beside it, which is not an estimator.
    if takes_estimators and graphs and not _is_supported_checkpoint(folder, config, task):
        return Source(name, folder, graph=_choose_estimator_file(name, graphs, engine))

    layout.refuse_adapter(name, folder)
    if config is None:
        alternative = ", or an estimator's .onnx, .plan or .engine" if takes_estimators else ""
        raise SetupError(f"{name} is not a folder with a config.json{alternative}")
    kind = check_config(name, task, config, format)
    layout.require_weights(name, folder)
    return Source(name, folder, format=kind.format)


def _is_supported_checkpoint(folder: Path, config: dict[str, Any] | None, task: str) -> bool:
    """Say whether the folder holds the weights of an architecture that can serve `task`."""
    if config is None or config.get("model_type") not in FAMILIES[TASKS[task].head]:
        return False
    return bool(layout.weight_files(folder))


def _choose_estimator_file(name: str, graphs: list[Path], engine: str) -> Path:
    """Pick the one file that `engine` is to run. TensorRT prefers a plan, which is compiled."""
    plans = [path for path in graphs if path.suffix in layout.PLAN_SUFFIXES]
    onnx_graphs = [path for path in graphs if path not in plans]
    usable = {"tensorrt": plans or onnx_graphs, "cpu": onnx_graphs}.get(engine)
    if not usable:
        engines = "tensorrt or cpu" if onnx_graphs else "tensorrt"
        raise SetupError(
            f"{name} is an estimator ({graphs[0].name}), which needs --engine {engines}"
        )
    if len(usable) > 1:
        file_names = ", ".join(path.name for path in usable)
        raise SetupError(f"{name} holds several models ({file_names}); name the file itself")
    return usable[0]
