"""The items with which a built grounding model is checked.

A build runs each of these *probes* through the reference model, and stores the score. The built
model must later give the same.
"""

from collections.abc import Iterator

import msgspec
from tokenizers import Tokenizer

from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import probes

_ANSWER = "The wind."
_NLI_SOURCE_CHARACTERS = 24


def probe_items(spec: ModelSpec, tokenizer: Tokenizer) -> Iterator[list[str]]:
    """Yield `[answer, sources]` items, in which the sources are a JSON list of one text."""
    if spec.format == "nli":
        # Each source must be a single passage, since a choice among several could turn on rounding.
        sources = [text[:_NLI_SOURCE_CHARACTERS] for text in probes.SHORT_TEXTS]
    else:
        sources = probes.texts(spec, tokenizer)
    for source in sources:
        yield [_ANSWER, msgspec.json.encode([source]).decode()]
