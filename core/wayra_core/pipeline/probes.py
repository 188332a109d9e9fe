"""Texts for the self-check."""

from tokenizers import Tokenizer

from wayra_core.manifest import ModelSpec

SHORT = (
    "The wind comes down from the mountains in the afternoon, and the lake turns grey and rough.",
    "El viento baja de la cordillera por la tarde, y los pescadores vuelven temprano al puerto.",
    "O vento desce da serra no fim da tarde, e as crianças soltam pipas à beira da lagoa.",
)
_LONG_TOKENS = 300  # reaches the wide profile of a plan, and several blocks of the kernels
_MOST_TOKENS = 2048


def texts(spec: ModelSpec, tokenizer: Tokenizer) -> list[str]:
    """The last one is long, and outreaches a sliding layer if a CPU can soon check that."""
    passage, sliding = " ".join(SHORT), spec.sliding_window * 5 // 4
    tokens = max(_LONG_TOKENS, sliding if sliding <= _MOST_TOKENS else 0)
    return [*SHORT, " ".join([passage] * -(-tokens // len(tokenizer.encode(passage))))]
