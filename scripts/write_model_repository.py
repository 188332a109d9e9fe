"""Write `model_repository/`, which shows the configs that the usual models get on TensorRT.

It has no weights, and is only there to be read. A test fails when it is out of date.
"""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

from wayra.protocol.nli import LABELS
from wayra_core.engines import shapes
from wayra_core.manifest import Manifest, ModelSpec
from wayra_core.tasks import TASKS
from wayra_core.tasks.grounding.formats import OWN_FORMAT, OWN_LABELS
from wayra_server.triton import config_files

FOLDER = Path(__file__).parents[1] / "model_repository"
_ATTENTION_HEADS = 12


def write(out: Path) -> None:
    """Write the configs for stand-in models that have the usual ones' windows and labels."""
    specs = {}
    for name, task in TASKS.items():
        if not task.schema.default_model or not task.window:
            continue
        is_checker = name == "grounding"
        if is_checker:
            task = task.in_format(OWN_FORMAT)
        assert task.window is not None
        spec = ModelSpec(
            name="",
            revision="",
            fingerprint="",
            build="",
            head=task.head,
            architecture="",
            parameters=0,
            vocab_size=0,
            window=task.window,
            runtime="plan",
            labels={"nli": list(LABELS), "grounding": OWN_LABELS}.get(name, []),
            format=OWN_FORMAT if is_checker else "",
        )
        specs[name] = replace(spec, **asdict(shapes.for_graph(spec, _ATTENTION_HEADS)))
    config_files.create_all(out, Manifest("tensorrt", "float16", specs))
    for version in out.glob("*/1"):
        if not any(version.iterdir()):
            (version / ".gitkeep").touch()


if __name__ == "__main__":
    shutil.rmtree(FOLDER)
    write(FOLDER)
