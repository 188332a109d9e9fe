"""Zero-shot classification through NLI, with the arithmetic of transformers' pipeline."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Unpack, overload

import numpy as np

from wayra.protocol.errors import InputError
from wayra.protocol.nli import SCHEMA
from wayra.tasks.calls import Async, Call, Later, Named, Sync, Texts
from wayra.transport.batching import Job, ordered, text_fault
from wayra.transport.session import Part

_Strs = Iterable[str]
_Scores = dict[str, float]


class ZeroShotCalls:
    @overload
    def zero_shot(  # type: ignore[overload-overlap]
        self: Sync,
        texts: str,
        labels: _Strs,
        template: str = ...,
        multi_label: bool = ...,
        **o: Unpack[Named],
    ) -> _Scores: ...
    @overload
    def zero_shot(
        self: Sync,
        texts: _Strs,
        labels: _Strs,
        template: str = ...,
        multi_label: bool = ...,
        **o: Unpack[Named],
    ) -> list[_Scores]: ...
    @overload
    def zero_shot(  # type: ignore[overload-overlap]
        self: Async,
        texts: str,
        labels: _Strs,
        template: str = ...,
        multi_label: bool = ...,
        **o: Unpack[Named],
    ) -> Later[_Scores]: ...
    @overload
    def zero_shot(
        self: Async,
        texts: _Strs,
        labels: _Strs,
        template: str = ...,
        multi_label: bool = ...,
        **o: Unpack[Named],
    ) -> Later[list[_Scores]]: ...
    def zero_shot(
        self: Any,
        texts: Texts,
        labels: Iterable[str],
        template: str = "This example is {}.",
        multi_label: bool = False,
        *,
        model: str | None = None,
    ) -> Any:
        """Each text's score for each label, best first. They sum to 1 unless `multi_label`."""
        return self._run(_call(texts, labels, template, multi_label, model))


def _call(texts: Any, labels: Any, template: str, multi_label: bool, model: str | None) -> Call:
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
        return type(error)(f"with label {label}, {error.reason}", text)

    pairs = ((text, hypothesis) for text in texts for hypothesis in hypotheses)
    job = Job(SCHEMA, pairs, {}, outputs=["logits"], model=model)
    return Call(job, lambda part: part, collect, blame)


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
