"""The supported architectures. Their files import PyTorch, so they are named and not imported."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias

from wayra_core.manifest import Head

if TYPE_CHECKING:
    from wayra_core.models.family import Family
    from wayra_core.models.heads import PackedModel
    from wayra_core.students.network import PackedStudent

    Model: TypeAlias = PackedModel | PackedStudent
    """What an engine is given to save."""

FAMILIES: dict[Head, dict[str, str]] = {
    "next_token": {
        "llama": "llama:Llama",
        "qwen2": "llama:Llama",
        "qwen3": "llama:Llama",
        "mistral": "llama:Mistral",
        "ministral": "llama:Llama",  # what transformers makes of a mistral with `layer_types`
        "gemma3_text": "gemma:Gemma",
        "gpt2": "gpt2:Gpt2",
    },
    "sequence": {
        "bert": "bert:Bert",
        "roberta": "bert:Roberta",
        "xlm-roberta": "bert:Roberta",
        "deberta-v2": "deberta:Deberta",
        "distilbert": "distilbert:DistilBert",
        "modernbert": "modernbert:ModernBert",
        "bart": "bart:Bart",
    },
}
"""For each head, the `model_type`s of config.json, and the family whose modules they share."""
FAMILIES["token"] = {name: each for name, each in FAMILIES["sequence"].items() if name != "bart"}


def family_of(model: Any, head: Head) -> "Family":
    family: Family = resolve_name(f"{__name__}.{FAMILIES[head][model.config.model_type]}")(model)
    return family
