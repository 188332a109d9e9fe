"""The transformer architectures that Wayra supports, and how each one runs on packed rows.

A *family* is a class that adapts the transformers modules of related architectures (see
`family.py`). A *head* says what a model outputs: "next_token" for a language model, "sequence"
for a classifier of texts, and "token" for a classifier of tokens.

To add an architecture, write its family in a file of this package and list it in `FAMILIES`.
The table holds names and not classes, so that it can be read without importing PyTorch.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from wayra_core.manifest import Head

if TYPE_CHECKING:
    from wayra_core.models.family import Family

_LANGUAGE_MODELS = {
    "llama": "llama:Llama",
    "qwen2": "llama:Llama",
    "qwen3": "llama:Llama",
    "mistral": "llama:Mistral",
    "ministral": "llama:Llama",  # transformers loads a mistral that has `layer_types` as this
    "gemma3_text": "gemma:Gemma",
    "gpt2": "gpt2:Gpt2",
}
_ENCODERS = {
    "bert": "bert:Bert",
    "roberta": "bert:Roberta",
    "xlm-roberta": "bert:Roberta",
    "deberta-v2": "deberta:Deberta",
    "distilbert": "distilbert:DistilBert",
    "modernbert": "modernbert:ModernBert",
}

FAMILIES: dict[Head, dict[str, str]] = {
    "next_token": _LANGUAGE_MODELS,
    "sequence": _ENCODERS | {"bart": "bart:Bart"},
    "token": _ENCODERS,
}
"""For each head, this maps the `model_type` of config.json to its family, as "module:Class"."""


def family_of(model: Any, head: Head) -> "Family":
    """Wrap a model that transformers has loaded in the family of its architecture."""
    class_path = FAMILIES[head][model.config.model_type]
    family_class = resolve_name(f"{__name__}.{class_path}")
    family: Family = family_class(model)
    return family
