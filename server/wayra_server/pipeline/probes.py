"""Texts for the self-check."""

from tokenizers import Tokenizer

_SHORT = (
    "The wind comes down from the mountains in the afternoon, and the lake turns grey and rough.",
    "El viento baja de la cordillera por la tarde, y los pescadores vuelven temprano al puerto.",
    "O vento desce da serra no fim da tarde, e as crianças soltam pipas à beira da lagoa.",
)
_LONG_TOKENS = 300  # reaches the wide profile of a plan, and several blocks of the kernels


def texts(tokenizer: Tokenizer) -> list[str]:
    passage = " ".join(_SHORT)
    return [*_SHORT, " ".join([passage] * -(-_LONG_TOKENS // len(tokenizer.encode(passage))))]
