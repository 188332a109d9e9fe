"""Finds the files of the model that a user names, in a local folder or on the Hugging Face hub.

Every build begins with `find`, which returns a `Source`: the model's folder on this machine, and
what kind of model is in it. Nothing in this package imports PyTorch or loads a weight, so a wrong
name or an unsupported model is refused quickly.

- `source.py` describes a model that has been found.
- `local.py` finds one on this machine, and `hub.py` downloads one.
- `config_check.py` decides from config.json whether a checkpoint can serve a task.
- `layout.py` knows the names of a checkpoint's files, and reads the small ones.

A *checker* is Wayra's own model for the grounding task: a small LoRA adapter that is put on an
encoder, its *base*. One is shipped with Wayra.
"""

from dataclasses import replace
from pathlib import Path

from wayra.protocol.errors import SetupError
from wayra_core.building.sources import layout
from wayra_core.building.sources.layout import refuse_pointer
from wayra_core.building.sources.source import Source, student_config
from wayra_core.checkers import format as checkers
from wayra_core.models import FAMILIES
from wayra_core.students.format import is_student_folder

__all__ = ["Source", "find", "find_base", "refuse_pointer"]


def find(name: str, task: str, engine: str, format: str | None = None) -> Source:
    """Find the model called `name`, and download it if it is not on this machine.

    Args:
        name: A folder, a model file, a hub name of the form `owner/model[@revision]`, or the name
            of the shipped checker.
        task: The task that the model is to serve, such as "perplexity".
        engine: The engine that is to run it. This decides between an ONNX graph and a TensorRT
            plan where a folder holds both.
        format: The way in which the checkpoint wants its input, for a task that knows several.
            By default it is inferred from the checkpoint's name and config.json.

    Raises:
        SetupError: There is no such model, or it can't serve the task.
    """
    if folder := checkers.folder_of(name):
        return _find_checker(name, folder, task, format)
    path = Path(name).expanduser()
    if is_student_folder(path):
        return _find_student(name, path.absolute(), task)
    # These import the tasks and their libraries, which a student runs without.
    from wayra_core.building.sources import hub, local

    if path.exists():
        return local.find(name, path.absolute(), task, engine, format)
    if "://" in name:
        raise SetupError(f"{name} is a URL; give a local folder, or a hub name: owner/model")
    repository = name.partition("@")[0]  # a revision, such as refs/pr/1, may have slashes too
    cannot_be_a_hub_name = path.anchor or name.startswith((".", "~")) or repository.count("/") > 1
    if cannot_be_a_hub_name:
        raise SetupError(f"there is no model folder {name}")
    return hub.download(name, task, format)


def find_base(name: str) -> Source:
    """Find an encoder that a checker's adapter can be put on."""
    base = find(name, "classify", "cpu")
    model_type = layout.read_json_object(base.folder / layout.CONFIG).get("model_type")
    if model_type not in FAMILIES["token"]:
        raise SetupError(
            f"{name} has the architecture {model_type!r}, and a checker needs one of "
            f"{', '.join(FAMILIES['token'])}"
        )
    return base


def _find_student(name: str, folder: Path, task: str) -> Source:
    config = student_config(name, task, layout.read_json_object(folder / layout.CONFIG))
    layout.require_weights(name, folder)
    for path in layout.weight_files(folder):
        refuse_pointer(path)
    return Source(name, folder, student=config)


def _find_checker(name: str, folder: Path, task: str, format: str | None) -> Source:
    """Find the base of the checker in `folder`, and return it with the checker attached."""
    from wayra_core.tasks.grounding.formats import OWN_FORMAT

    if task != "grounding":
        raise SetupError(f"{name} is a checker, which serves --grounding and not --{task}")
    if format not in (None, OWN_FORMAT):
        raise SetupError(f"{name} knows its own format, so drop --grounding-format")
    base = find_base(checkers.CheckerConfig.load(folder).base)
    return replace(base, name=name, checker=folder, format=OWN_FORMAT)
