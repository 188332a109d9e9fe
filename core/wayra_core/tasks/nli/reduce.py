"""Turns an NLI model's logits into one result for each pair.

The model has read one sequence for each pair, or one for each passage where a premise was split.
The *layout* is a table with a row for each sequence, which says what the sequence was made from.
Results always have three classes in the order entailment, neutral, contradiction, whatever
classes the checkpoint has.
"""

import numpy as np

from wayra.protocol.nli import LABELS
from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import ModelSpec
from wayra_core.tasks.nli.passage_choice import choose_passages
from wayra_core.tasks.nli.prepare import N_SENTENCES, PAIR, RELEVANCE, RELEVANCE_SCALE, SPAN

_NEUTRAL = LABELS.index("neutral")
_CONTRADICTION = LABELS.index("contradiction")
_MISSING_CLASS_LOGIT = -1e4
"""The logit of a class that the model lacks. JSON has no minus infinity."""


def reduce_logits(spec: ModelSpec, layout: Array, model_logits: Array) -> Tensors:
    """Return each pair's probabilities and logits, and the `span` of the premise that gave them.

    Where a sentence of a split premise plainly contradicts the hypothesis, `conflict` is the
    probability of that, and `conflict_span` is the sentence. Otherwise both are zero.
    """
    # A two-class model's "not entailment" claims no contradiction, so it counts as neutral.
    columns = [LABELS.index(label) if label in LABELS else _NEUTRAL for label in spec.labels]
    logits = np.full((len(model_logits), len(LABELS)), _MISSING_CLASS_LOGIT, np.float32)
    logits[:, columns] = model_logits
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)

    spans = layout[:, SPAN]
    n_sentences = layout[:, N_SENTENCES]
    if n_sentences.any():
        relevance = layout[:, RELEVANCE] / RELEVANCE_SCALE
        deciding, conflicting = choose_passages(
            layout[:, PAIR], probabilities, relevance, n_sentences
        )
        has_conflict = conflicting >= 0
        conflict = np.where(has_conflict, probabilities[conflicting, _CONTRADICTION], np.float32(0))
        conflict_span = np.where(has_conflict[:, None], spans[conflicting], 0)
        logits, probabilities, spans = logits[deciding], probabilities[deciding], spans[deciding]
    else:  # no premise was split, so each row is a pair
        conflict = np.zeros(len(layout), np.float32)
        conflict_span = np.zeros_like(spans)
    return {
        "probabilities": probabilities,
        "logits": logits,
        "span": spans,
        "conflict": conflict,
        "conflict_span": conflict_span,
    }
