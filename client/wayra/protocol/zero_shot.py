"""The arithmetic of zero-shot classification, which the client's method and the command share.

Each label is written into a hypothesis, such as "This example is sport.", and is scored by how much
the text entails that. The arithmetic is that of transformers' zero-shot pipeline.
"""

from collections import Counter
from string import Formatter
from typing import Any

import numpy as np

from wayra.protocol.errors import InputError
from wayra.protocol.nli import LABELS
from wayra.protocol.schema import Array
from wayra.protocol.validation import text_fault

TEMPLATE = "This example is {}."
"""The hypothesis, unless the caller gives another."""


def write_hypotheses(labels: list[Any], template: str) -> list[str]:
    """Write each label into the template, after checking both."""
    if not labels:
        raise InputError("labels is empty; give at least one")
    for label in labels:
        if fault := text_fault("label", label):
            raise InputError(fault)
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"the label {label!r} is given {count} times")
    try:
        if _has_only_plain_fields(template) and template.format("a") != template.format("b"):
            return [template.format(label) for label in labels]
    except (LookupError, TypeError, ValueError):
        pass
    raise InputError(
        f"template needs one {{}} for the label, and {{{{ }}}} for braces: {template!r}"
    )


def _has_only_plain_fields(template: str) -> bool:
    """Rule out attributes and widths. A template may come over HTTP, and a width takes memory."""
    return all(
        name in (None, "", "0") and not format_spec
        for _, name, format_spec, _ in Formatter().parse(template)
    )


def label_scores(logits: Array, multi_label: bool, model_labels: list[str]) -> Array:
    """Turn `[texts, labels, 3]` NLI logits into `[texts, labels]` probabilities, by a softmax.

    The softmax is over the labels' entailment logits, so a text's scores sum to 1. With
    `multi_label`, or only one label, it is over each label's entailment and its opposite.
    `model_labels` are the NLI model's own classes.
    """
    logits = logits.astype(np.float64)
    entailment = logits[..., LABELS.index("entailment")]
    if multi_label or logits.shape[1] == 1:
        # A model with two classes reports its "not entailment" as neutral.
        opposite = "contradiction" if "contradiction" in model_labels else "neutral"
        log_total = np.logaddexp(entailment, logits[..., LABELS.index(opposite)])
    else:
        log_total = np.logaddexp.reduce(entailment, axis=1, keepdims=True)
    scores: Array = np.exp(entailment - log_total)
    return scores
