"""The supported architectures. docs/models.md says how to add one."""

from typing import Any

from wayra.protocol.errors import SetupError

FAMILIES = {
    "perplexity": {"llama": "llama", "qwen2": "llama", "gpt2": "gpt2"},
    "nli": {
        "bert": "bert",
        "roberta": "roberta",
        "xlm-roberta": "roberta",
        "deberta-v2": "deberta",
    },
}
"""For each task, the `model_type`s of config.json, and the family whose modules they share."""


def family(model_type: str) -> str:
    return (FAMILIES["perplexity"] | FAMILIES["nli"])[model_type]


def check(name: str, task: str, config: dict[str, Any]) -> None:
    """Refuse a checkpoint by its config.json, before its weights are fetched."""
    model_type = config.get("model_type")
    if model_type not in FAMILIES[task]:
        other = next((each for each in FAMILIES if model_type in FAMILIES[each]), None)
        raise SetupError(
            f"{name} has the architecture {model_type!r}, which Wayra does not support for {task} "
            f"(supported: {', '.join(FAMILIES[task])})"
            + (f"; did you mean --{other}?" if other else "")
        )
    if config.get("quantization_config"):
        raise SetupError(f"{name} is quantized; Wayra needs float32, float16 or bfloat16 weights")
    if task == "nli" and config.get("is_decoder"):
        raise SetupError(f"{name} is a {model_type} decoder; NLI needs an encoder")


def position_offset(config: Any) -> int:
    """RoBERTa counts positions from just past its padding id."""
    return int(config.pad_token_id) + 1 if family(config.model_type) == "roberta" else 0


def context(config: Any) -> int:
    """The longest sequence that the model handles as plain full attention at fixed frequencies."""
    longest = int(config.max_position_embeddings) - position_offset(config)
    if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
        longest = min(longest, config.sliding_window)
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        longest = min(longest, rope["original_max_position_embeddings"])
    return longest
