"""Zero-shot classification through NLI, with the arithmetic of transformers' pipeline."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from wayra._calls import Call, nli_stream
from wayra.protocol.errors import InputError
from wayra.transport.batching import ordered, text_fault
from wayra.transport.session import Part


def zero_shot(texts: Any, labels: Any, template: str, multi_label: bool) -> Call[Any]:
    single = isinstance(texts, str)
    texts = [texts] if single else list(ordered("texts", texts))
    labels = list(ordered("labels", labels))
    for name, values in (("text", texts), ("label", labels)):
        for index, value in enumerate(values):
            if fault := text_fault(name, value):
                raise InputError(fault, index if name == "text" else None)
    hypotheses = _hypotheses(labels, template)

    def collect(parts: list[Part]) -> Any:
        if not parts:
            return []
        logits = np.concatenate([part.outputs["logits"] for part in parts]).astype(np.float64)
        logits = logits.reshape(len(texts), len(labels), 3)
        if multi_label or len(labels) == 1:
            # A two-class model's "not entailment" is reported as neutral.
            against = 2 if "contradiction" in parts[0].model.labels else 1
            total = np.logaddexp(logits[..., 0], logits[..., against])
        else:
            total = np.logaddexp.reduce(logits[..., 0], axis=1, keepdims=True)
        results = [
            dict(sorted(zip(labels, row, strict=True), key=lambda item: -item[1]))
            for row in np.exp(logits[..., 0] - total).tolist()
        ]
        return results[0] if single else results

    def blame(error: InputError, pair: int) -> InputError:
        text, label = divmod(pair, len(labels))
        return InputError(f"with label {label}, {error.reason}", text)

    job = nli_stream((text, hypothesis) for text in texts for hypothesis in hypotheses).job
    return Call(replace(job, outputs=["logits"]), lambda part: part, collect, blame)


def _hypotheses(labels: list[str], template: str) -> list[str]:
    if not labels:
        raise InputError("labels is empty; give at least one")
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"the label {label!r} is given {count} times")
    try:
        if template.format("a") != template.format("b"):
            return [template.format(label) for label in labels]
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise InputError(
        f"template needs one {{}} for the label, and {{{{ }}}} for braces: {template!r}"
    )
