"""Finds the files of the model that a user names, in a local folder or on the Hugging Face hub.

Every build begins with `find`, which returns a `Source`: the model's folder on this machine, and
what kind of model is in it. Nothing in this package imports PyTorch or loads a weight, so a wrong
name or an unsupported model is refused quickly.

- `source.py` describes a model that has been found.
- `local.py` finds one on this machine, and `hub.py` downloads one.
- `config_check.py` decides from config.json whether a checkpoint can serve a task.
- `layout.py` knows the names of a checkpoint's files, and reads the small ones.
"""

from pathlib import Path

from wayra.protocol.errors import SetupError
from wayra_core.building.sources import hub, local
from wayra_core.building.sources.layout import refuse_pointer
from wayra_core.building.sources.source import Source

__all__ = ["Source", "find", "refuse_pointer"]


def find(name: str, task: str, engine: str, format: str | None = None) -> Source:
    """Find the model called `name`, and download it if it is not on this machine.

    Args:
        name: A folder, a model file, or a hub name of the form `owner/model[@revision]`.
        task: The task that the model is to serve, such as "perplexity".
        engine: The engine that is to run it. This decides between an ONNX graph and a TensorRT
            plan where a folder holds both.
        format: The way in which the checkpoint wants its input, for a task that knows several.
            By default it is inferred from the checkpoint's name and config.json.

    Raises:
        SetupError: There is no such model, or it can't serve the task.
    """
    path = Path(name).expanduser()
    if path.exists():
        return local.find(name, path.absolute(), task, engine, format)
    if "://" in name:
        raise SetupError(f"{name} is a URL; give a local folder, or a hub name: owner/model")
    repository = name.partition("@")[0]  # a revision, such as refs/pr/1, may have slashes too
    cannot_be_a_hub_name = path.anchor or name.startswith((".", "~")) or repository.count("/") > 1
    if cannot_be_a_hub_name:
        raise SetupError(f"there is no model folder {name}")
    return hub.download(name, task, format)
