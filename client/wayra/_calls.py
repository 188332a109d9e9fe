"""For `perplexity`, `score` and `nli`: what is sent, and how the answers are read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from wayra.protocol.constants import LABELS
from wayra.protocol.errors import InputError
from wayra.protocol.results import Conflict, Entailment, Score, Span, Token
from wayra.transport.batching import Shape, ordered, positive, text_fault, with_contexts
from wayra.transport.session import Job, Part

T = TypeVar("T")

_SCORE_OUTPUTS = ("perplexity", "log_likelihood", "n_tokens", "bits_per_byte", "truncated")


@dataclass(frozen=True, slots=True)
class Call(Generic[T]):
    """A job, how each part is read as it arrives, and how the readings become the result."""

    job: Job
    read: Callable[[Part], Any]
    collect: Callable[[list[Any]], T]
    blame: Callable[[InputError, int], InputError] = lambda error, _: error
    """Restates an item's error in the caller's terms, where the items are not the caller's own."""

    def absorb(self, part: Part) -> Any:
        if errors := part.batch.errors:
            raise self.blame(errors[min(errors)], min(errors))
        return self.read(part)


@dataclass(frozen=True, slots=True)
class Stream(Generic[T]):
    """A job that has one result an item."""

    job: Job
    read: Callable[[Part], list[T]]

    def outcomes(self, part: Part) -> list[T | InputError]:
        """Each item's result, or the reason that it has none."""
        batch = part.batch
        results = self.read(part) if batch.rows else []
        if not batch.errors:
            return results  # type: ignore[return-value]
        good = iter(results)
        indices = range(batch.start, batch.start + batch.size)
        return [batch.errors.get(index) or next(good) for index in indices]

    def results(self, part: Part) -> Iterator[T]:
        """Every result up to the first bad item, and then that item's error."""
        for outcome in self.outcomes(part):
            if isinstance(outcome, InputError):
                raise outcome
            yield outcome

    def whole(self, *, single: bool) -> Call[Any]:
        def collect(parts: list[list[T]]) -> list[T] | T:
            results = list(chain.from_iterable(parts))
            return results[0] if single else results

        return Call(self.job, self.read, collect)


def score_stream(
    texts: Any,
    contexts: Any = None,
    tokens: bool = False,
    stride: int | None = None,
    max_tokens: int | None = None,
) -> Stream[Score]:
    items = [texts] if isinstance(texts, str) else ordered("texts", texts)
    shape = Shape(("text",))
    if contexts is not None:
        items, shape = with_contexts(items, contexts), Shape(("text", "context"))
    given = {"stride": stride, "max_tokens": max_tokens}
    options = {name: positive(name, value) for name, value in given.items() if value is not None}
    outputs: tuple[str, ...] = _SCORE_OUTPUTS
    if tokens:
        options["tokens"] = True
        outputs += ("token_spans", "token_log_probabilities")
    return Stream(Job("perplexity", shape, items, options, outputs), _read_scores)


def score(texts: Any, *options: Any) -> Call[Any]:
    stream = score_stream(texts, *options)
    if hasattr(texts, "__len__") and not all(map(isinstance, texts, repeat(str))):
        # Found now, a bad item at the end of a long list wastes no work.
        index, text = next((i, text) for i, text in enumerate(texts) if not isinstance(text, str))
        raise InputError(str(text_fault("text", text)), index)
    return stream.whole(single=isinstance(texts, str))


def perplexity(texts: Any, contexts: Any, stride: int | None, max_tokens: int | None) -> Call[Any]:
    def collect(parts: list[NDArray[np.float64]]) -> NDArray[np.float64] | float:
        values = np.concatenate([np.empty(0), *parts])
        return float(values[0]) if isinstance(texts, str) else values

    job = score(texts, contexts, False, stride, max_tokens).job
    return Call(
        replace(job, outputs=["perplexity"]), lambda part: part.outputs["perplexity"], collect
    )


def nli_stream(pairs: Any, passages: bool = False) -> Stream[Entailment]:
    job = Job(
        "nli",
        Shape(("premise", "hypothesis"), bool(passages)),
        ordered("pairs", pairs),
        {"passages": True} if passages else {},
        ("probabilities", "span", "conflict", "conflict_span"),
    )
    return Stream(job, read_entailments)


def nli(pairs: Any, passages: bool) -> Call[Any]:
    single = isinstance(pairs, tuple) and len(pairs) == 2 and isinstance(pairs[0], str)
    return nli_stream([pairs] if single else pairs, passages).whole(single=single)


def read_entailments(part: Part) -> list[Entailment]:
    outputs = part.outputs
    probabilities = outputs["probabilities"]
    labels = map(LABELS.__getitem__, probabilities.argmax(axis=1).tolist())
    results = list(map(Entailment, labels, *probabilities.T.tolist(), _spans(outputs["span"])))
    for index in np.flatnonzero(outputs["conflict"]).tolist():
        span = tuple(outputs["conflict_span"][index].tolist())
        results[index].conflict = Conflict(span, float(outputs["conflict"][index]))
    return results


def _read_scores(part: Part) -> list[Score]:
    outputs = part.outputs
    columns: dict[str, Iterable[Any]] = {name: outputs[name].tolist() for name in _SCORE_OUTPUTS}
    if part.model.estimator:
        columns["log_likelihood"] = columns["bits_per_byte"] = repeat(None)
    scores = list(map(Score, *columns.values()))
    if "token_spans" in outputs:
        values = outputs["token_log_probabilities"].tolist()
        tokens = map(Token, _spans(outputs["token_spans"]), values)
        for each in scores:
            each.tokens = list(islice(tokens, each.n_tokens))
    return scores


def _spans(array: NDArray[Any]) -> Iterator[Span]:
    return zip(*array.T.tolist(), strict=True)
