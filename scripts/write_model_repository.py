"""Write `model_repository/`: what `wayra build` gives the default models on TensorRT."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

from wayra.protocol.nli import LABELS
from wayra_core.engines import shapes
from wayra_core.manifest import Manifest, ModelSpec
from wayra_core.tasks import TASKS
from wayra_server.triton import configs

FOLDER = Path(__file__).parents[1] / "model_repository"
_HEADS = 12


def write(out: Path) -> None:
    specs = {}
    for name, task in TASKS.items():
        if not task.schema.default_model or not task.window:
            continue
        spec = ModelSpec(
            *("", "", "", "", task.head, "", 0, 0, task.window),
            runtime="plan",
            labels=list(LABELS) if task.head == "sequence" else [],
        )
        specs[name] = replace(spec, **asdict(shapes.for_graph(spec, _HEADS)))
        configs.create(out, name, specs[name])
    configs.create_borrowed(out, Manifest("tensorrt", "float16", specs), ())
    for version in out.glob("*/1"):
        if not any(version.iterdir()):
            (version / ".gitkeep").touch()


if __name__ == "__main__":
    shutil.rmtree(FOLDER)
    write(FOLDER)
