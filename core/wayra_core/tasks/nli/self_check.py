"""The pairs with which a built NLI model is checked, and the probabilities that it must give.

A build runs each of these *probes* through the reference model, and stores the probabilities.
"""

from collections.abc import Iterator

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.nli import LABELS
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import probes

_HYPOTHESES = ("It is windy.", "Nadie vuelve.", "É verão.", "Wind.")


def probe_items(spec: ModelSpec, tokenizer: Tokenizer) -> Iterator[list[str]]:
    """Yield `[premise, hypothesis]` pairs, shortened until the model reads each one whole."""
    for premise, hypothesis in zip(probes.texts(spec, tokenizer), _HYPOTHESES, strict=True):
        while len(tokenizer.encode(premise, hypothesis)) > spec.window:
            if premise:
                premise = premise[:-4]
            else:
                hypothesis = hypothesis[:-1]
        yield [premise, hypothesis]


def expected_probabilities(spec: ModelSpec, logits: Array) -> list[float]:
    """Turn one probe's logits into the probabilities of entailment, neutral and contradiction."""
    probabilities = np.exp(logits - np.logaddexp.reduce(logits))
    by_label = dict(zip(spec.labels, probabilities, strict=True))
    if "not_entailment" in by_label:  # a two-class model, which never says contradiction
        by_label["neutral"] = by_label["not_entailment"]
    return [float(by_label.get(label, 0)) for label in LABELS]
