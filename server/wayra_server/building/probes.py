"""Probe texts and their reference scores, from the plain model, one text at a time."""

from collections.abc import Callable
from typing import Any

from tokenizers import Tokenizer

_TEXTS = (
    "The wind comes down from the mountains in the afternoon, and the lake turns grey and rough.",
    "El viento baja de la cordillera por la tarde, y los pescadores vuelven temprano al puerto.",
    "O vento desce da serra no fim da tarde, e as crianças soltam pipas à beira da lagoa.",
)
_HYPOTHESES = ("It is windy.", "Nadie vuelve.", "É verão.")
_LONG_TOKENS = 300  # reaches the wide profile of a plan, and several blocks of the kernels


def for_perplexity(
    tokenizer: Tokenizer, score: Callable[[str], float] | None
) -> list[dict[str, Any]]:
    """`score` gives log perplexity. A ready-made plan has none."""
    texts = (*_TEXTS, _stretched(tokenizer, _LONG_TOKENS))
    return [{"input": [text], "expected": score and score(text)} for text in texts]


def for_nli(
    tokenizer: Tokenizer, window: int, score: Callable[[str, str], list[float]]
) -> list[dict[str, Any]]:
    pairs = [*zip(_TEXTS, _HYPOTHESES, strict=True), (_stretched(tokenizer, _LONG_TOKENS), "Wind.")]
    probes = []
    for premise, hypothesis in pairs:
        while len(tokenizer.encode(premise, hypothesis)) > window:  # so that it is scored whole
            premise, hypothesis = (premise[:-4], hypothesis) if premise else ("", hypothesis[:-1])
        probes.append({"input": [premise, hypothesis], "expected": score(premise, hypothesis)})
    return probes


def _stretched(tokenizer: Tokenizer, tokens: int) -> str:
    passage = " ".join(_TEXTS)
    return " ".join([passage] * -(-tokens // len(tokenizer.encode(passage))))
