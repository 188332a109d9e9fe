"""Creating, reading and changing the folders of a model repository, one for each Triton model.

Each folder has a `config.pbtxt`, whose text comes from `configs.py`, and a subfolder `1` for the
model's files. A Python stage has a three-line `model.py` there, which imports the stage's class.

One served model, such as `nli`, is several Triton models: a public one, and *stages* such as
`nli_tokenize` and `nli_forward` that do its steps. The *manifest* lists the served models, each
with a *spec* that describes it. A *plan* is a model that TensorRT has compiled.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.field_mask_pb2 import FieldMask
from tritonclient.grpc.model_config_pb2 import ModelConfig

from wayra.protocol import names
from wayra.protocol.errors import SetupError
from wayra_core.engines.signature import TensorType
from wayra_core.manifest import Manifest, ModelSpec
from wayra_server.triton import configs

FILE = "config.pbtxt"

_MODEL_PY = """\
from wayra_server.backend import {stage}


class TritonPythonModel({stage}):
    pass
"""
_FIELDS_THAT_FOLLOW_A_PLAN = (
    "input",
    "output",
    "ensemble_scheduling",
    "max_batch_size",
    "model_warmup",
)


def all_configs(manifest: Manifest, omitted: Collection[str] = ()) -> dict[str, str]:
    """Return the config of every Triton model that serves the manifest's models, by name.

    Args:
        omitted: Tasks that are not served even where an NLI model could answer for them.
    """
    # A borrowed name, such as `grounding-es`, checks answers with the NLI model `nli-es`.
    borrowed = [
        name for name in names.borrowed(manifest.models) if names.task_of(name) not in omitted
    ]
    texts = {"info": configs.INFO_CONFIG}
    for model in [*manifest.models, *borrowed]:
        texts |= configs.for_model(model, manifest.spec(model))
    for model in borrowed:
        del texts[f"{model}_forward"]  # it calls the NLI model's
    # An alias, such as `nli`, stands for a task's first named model if it has no unnamed one.
    for task, model in names.aliases([*manifest.models, *borrowed]).items():
        texts |= configs.for_alias(task, model, manifest.spec(model))
    return texts


def create_all(repository: Path, manifest: Manifest, omitted: Collection[str] = ()) -> None:
    """Create the folder of every Triton model, without the weights and the tokenizers."""
    for name, text in all_configs(manifest, omitted).items():
        create(repository / name, text)


def create(folder: Path, config_text: str) -> None:
    """Create one Triton model's folder. The end of its name says which stage's class it runs."""
    (folder / "1").mkdir(parents=True, exist_ok=True)
    (folder / FILE).write_text(f'name: "{folder.name}"\n{config_text}', encoding="utf-8")
    if 'backend: "python"' in config_text:
        stage = folder.name.rpartition("_")[2].title()
        (folder / "1" / "model.py").write_text(_MODEL_PY.format(stage=stage))


def read(folder: Path) -> Any:
    """Parse a Triton model's config into a `ModelConfig` message."""
    try:
        return text_format.Parse((folder / FILE).read_text(encoding="utf-8"), ModelConfig())
    except text_format.ParseError as error:
        raise SetupError(f"{folder / FILE} is not a Triton config: {error}") from None


def write(folder: Path, config: Any) -> None:
    """Replace a Triton model's config with a `ModelConfig` message."""
    text = text_format.MessageToString(config, use_short_repeated_primitives=True)
    (folder / FILE).write_text(text, encoding="utf-8")


def refit(
    repository: Path, model: str, spec: ModelSpec, unused_outputs: Mapping[str, TensorType]
) -> None:
    """Give a model's configs the tensors and shapes of its ready-made plan, and keep the rest.

    A ready-made plan is one that the user brought. Its tensors can be read only on its GPU, so the
    configs were first written with a guess. `unused_outputs` are those of the plan's outputs that
    Wayra does not read, which Triton wants declared all the same.
    """
    forward = f"{model}_forward"
    texts = configs.for_model(model, spec) | {forward: configs.forward(spec, unused_outputs)}
    for name, text in texts.items():
        config = read(repository / name)
        FieldMask(paths=_FIELDS_THAT_FOLLOW_A_PLAN).MergeMessage(
            text_format.Parse(text, ModelConfig()),
            config,
            replace_message_field=True,
            replace_repeated_field=True,
        )
        if name == forward:
            for group in config.instance_group:
                group.profile[:] = configs.usable_profiles(spec)
        write(repository / name, config)
