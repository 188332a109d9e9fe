"""An encoder with a LoRA adapter and a head that marks tokens.

LoRA leaves each linear layer's weight as it is, and adds to it the product `up @ down` of two thin
matrices. Only those and the head are trained and stored. A build *merges* the products into the
weights, so that every engine runs an ordinary transformers model.

The adapter and the head together are a *checker*, and the encoder is its *base*. The head classes
each token of an answer as supported by its sources, unsupported, or claiming nothing.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModelForTokenClassification

from wayra.protocol.errors import SetupError
from wayra_core.checkers.format import WEIGHTS
from wayra_core.models.loading import quiet_transformers
from wayra_core.tasks.grounding.formats import OWN_LABELS

RANK = 24
"""The rank of a new adapter. For a base of BERT's size, its file is then 8 MB."""


class AdaptedLinear(nn.Module):
    """A frozen linear layer, and a trainable change of low rank that starts at zero."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.linear = linear
        self.down = nn.Parameter(torch.randn(rank, linear.in_features) / linear.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, inputs: Tensor) -> Tensor:
        change = nn.functional.linear(nn.functional.linear(inputs, self.down), self.up)
        outputs: Tensor = self.linear(inputs) + change
        return outputs


@torch.inference_mode(False)
def load(base_folder: Path, checker_folder: Path | None) -> Any:
    """Return the base in float32, with a checker's adapter and head, or with new ones if None."""
    with quiet_transformers():
        model, report = AutoModelForTokenClassification.from_pretrained(
            base_folder,
            id2label=dict(enumerate(OWN_LABELS)),
            label2id={label: index for index, label in enumerate(OWN_LABELS)},
            dtype=torch.float32,
            attn_implementation="eager",
            ignore_mismatched_sizes=True,  # The base may have a head of its own, which is replaced.
            output_loading_info=True,
            trust_remote_code=False,
        )
    missing = [key for key in report["missing_keys"] if key.startswith(model.base_model_prefix)]
    if missing:
        raise SetupError(f"the base {base_folder} has no weights for {min(missing)}")
    model.base_model.requires_grad_(False)
    if checker_folder is None:
        _add_adapter(model, RANK)
        nn.init.normal_(model.classifier.weight, std=0.01)
        nn.init.zeros_(model.classifier.bias)
    else:
        _load_adapter(model, checker_folder / WEIGHTS)
    return model.eval()


def trainable(model: Any) -> dict[str, Tensor]:
    """Return the adapter's and the head's parameters, by name."""
    return {name: value for name, value in model.named_parameters() if value.requires_grad}


def save(model: Any, folder: Path) -> None:
    """Write the adapter and the head into a checker's folder, in float16."""
    tensors = {name: value.detach().half().cpu() for name, value in trainable(model).items()}
    save_file(tensors, folder / WEIGHTS)


@torch.inference_mode(False)
@torch.no_grad()
def merged(model: Any) -> Any:
    """Add the adapter into the base's weights, in place, and return the plain model."""
    for name, module in list(model.named_modules()):
        if isinstance(module, AdaptedLinear):
            module.linear.weight += module.up @ module.down
            model.set_submodule(name, module.linear)
    return model.requires_grad_(False)


def _add_adapter(model: Any, rank: int) -> None:
    for name, module in list(model.base_model.named_modules()):
        if isinstance(module, nn.Linear):
            model.base_model.set_submodule(name, AdaptedLinear(module, rank))


def _load_adapter(model: Any, path: Path) -> None:
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise SetupError(f"{path} is damaged ({error})") from None
    ranks = [len(tensor) for name, tensor in tensors.items() if name.endswith(".down")]
    _add_adapter(model, max(ranks, default=RANK))
    expected_shapes = {name: value.shape for name, value in trainable(model).items()}
    if {name: tensor.shape for name, tensor in tensors.items()} != expected_shapes:
        raise SetupError(f"{path} does not fit the base that its checker names")
    model.load_state_dict(tensors, strict=False)
