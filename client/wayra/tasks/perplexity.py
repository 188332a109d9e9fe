"""`perplexity`, `score` and `iter_score`, and the command `wayra score`."""

import math
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from itertools import islice, repeat
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from wayra.protocol.chat import as_json
from wayra.protocol.errors import InputError
from wayra.protocol.perplexity import SCHEMA, Score, Token
from wayra.protocol.schema import Tensors, spans
from wayra.tasks.calls import Async, Call, Command, Later, Named, Stream, Sync, Texts, paired
from wayra.terminal import counted
from wayra.transport.batching import Job, ordered, text_fault
from wayra.transport.session import Part

FIELDS = [each.name for each in SCHEMA.results]
UNREPEATED = "unrepeated_perplexity"
_Strs = Iterable[str]
_Items = Iterable[str | list[Any]]
_Floats = NDArray[np.float64]


class _Options(Named, total=False):
    contexts: Texts | None
    stride: int | None
    max_tokens: int | None


class _Detail(_Options, total=False):
    tokens: bool
    unrepeated: bool
    chat: bool


class PerplexityCalls:
    @overload
    def perplexity(self: Sync, texts: str, **o: Unpack[_Options]) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def perplexity(self: Sync, texts: _Strs, **o: Unpack[_Options]) -> _Floats: ...
    @overload
    def perplexity(self: Async, texts: str, **o: Unpack[_Options]) -> Later[float]: ...  # type: ignore[overload-overlap]
    @overload
    def perplexity(self: Async, texts: _Strs, **o: Unpack[_Options]) -> Later[_Floats]: ...
    def perplexity(
        self: Any,
        texts: Texts,
        *,
        contexts: Texts | None = None,
        stride: int | None = None,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> Any:
        """Each text's perplexity; NaN for a text with no tokens. The options are `score`'s."""

        def collect(parts: list[_Floats]) -> _Floats | float:
            values = np.concatenate([np.empty(0), *parts])
            return float(values[0]) if isinstance(texts, str) else values

        job = stream(texts, contexts, stride=stride, max_tokens=max_tokens, model=model).job
        job.outputs = ["perplexity"]
        _check_early(texts)
        return self._run(Call(job, lambda part: part.outputs["perplexity"], collect))

    @overload
    def score(self: Sync, texts: str, **o: Unpack[_Detail]) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def score(self: Sync, texts: _Items, **o: Unpack[_Detail]) -> list[Score]: ...
    @overload
    def score(self: Async, texts: str, **o: Unpack[_Detail]) -> Later[Score]: ...  # type: ignore[overload-overlap]
    @overload
    def score(self: Async, texts: _Items, **o: Unpack[_Detail]) -> Later[list[Score]]: ...
    def score(
        self: Any,
        texts: str | _Items,
        *,
        contexts: Texts | None = None,
        tokens: bool = False,
        unrepeated: bool = False,
        chat: bool = False,
        stride: int | None = None,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> Any:
        """Each text's perplexity, log-likelihood, token count and bits per byte.

        Args:
            contexts: What precedes each text, or one str for all. It is read but not scored.
            tokens: Also give each token's span and log-probability.
            unrepeated: Also give `unrepeated_perplexity`, which repetition can't lower.
            chat: Each text is a list of messages, or its JSON; score the assistant's turns.
            stride: Tokens that each window after the first scores. Default: the whole window.
            max_tokens: Score only this many tokens from the start of each text.
            model: The name of a served model. Default: the task's default.
        """
        scores = stream(
            texts,
            contexts,
            model,
            tokens=tokens,
            unrepeated=unrepeated,
            chat=chat,
            stride=stride,
            max_tokens=max_tokens,
        )
        _check_early(() if chat else texts)
        return self._run(scores.whole(single=isinstance(texts, str)))

    @overload
    def iter_score(self: Sync, texts: _Items, **o: Unpack[_Detail]) -> Iterator[Score]: ...
    @overload
    def iter_score(self: Async, texts: _Items, **o: Unpack[_Detail]) -> AsyncIterator[Score]: ...
    def iter_score(
        self: Any,
        texts: _Items,
        *,
        contexts: Texts | None = None,
        tokens: bool = False,
        unrepeated: bool = False,
        chat: bool = False,
        stride: int | None = None,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> Any:
        """`score`, lazily and in bounded memory. A bad text raises once its turn comes."""
        scores = stream(
            texts,
            contexts,
            model,
            tokens=tokens,
            unrepeated=unrepeated,
            chat=chat,
            stride=stride,
            max_tokens=max_tokens,
        )
        return self._stream(scores)


def stream(texts: Any, contexts: Any = None, model: str | None = None, **options: Any) -> Stream:
    items = [texts] if isinstance(texts, str) else ordered("texts", texts)
    items = map(as_json, items) if options.get("chat") else items
    if contexts is None:
        return scores_of(Job(SCHEMA, items, options, model=model))
    both = paired(items, contexts, "contexts")
    return scores_of(Job(SCHEMA, both, options, ("text", "context"), model=model))


def scores_of(job: Job) -> Stream:
    if "tokens" in job.options:
        job.outputs = [*job.outputs, "token_log_probabilities", "token_spans"]
    return Stream(job, _read_scores)


def _check_early(texts: Any) -> None:
    """Found now, a bad item at the end of a long list wastes no work."""
    if hasattr(texts, "__len__") and not all(map(isinstance, texts, repeat(str))):
        index, text = next((i, text) for i, text in enumerate(texts) if not isinstance(text, str))
        raise InputError(str(text_fault("text", text)), index)


def _read_scores(part: Part) -> list[Score]:
    outputs = part.outputs
    columns: dict[str, Iterable[Any]] = {name: outputs[name].tolist() for name in FIELDS}
    if part.model.estimator:
        columns["log_likelihood"] = columns["bits_per_byte"] = repeat(None)
    scores = list(map(Score, *columns.values()))
    for each, value in zip(scores, outputs.get(UNREPEATED, np.empty(0)).tolist(), strict=False):
        each.unrepeated_perplexity = value
    if "token_spans" in outputs:
        values = outputs["token_log_probabilities"].tolist()
        tokens = map(Token, spans(outputs["token_spans"]), values)
        for each in scores:
            each.tokens = list(islice(tokens, each.n_tokens))
    return scores


def _columns(results: Tensors, labels: list[str]) -> dict[str, Any]:
    import pyarrow as pa

    # from_pandas is Arrow's name for reading NaN as null.
    names = [name for name in (*FIELDS, UNREPEATED) if name in results]
    return {name: pa.array(results[name], from_pandas=True) for name in names}


def _counts(results: Tensors, labels: list[str]) -> dict[str, float]:
    scored = np.isfinite(results["perplexity"])
    tokens = results["n_tokens"][scored]
    loss = float(tokens @ np.log(results["perplexity"][scored]))
    return {"tokens": int(tokens.sum()), "loss": loss}


def _summary(counts: Mapping[str, float]) -> str:
    if not counts["tokens"]:
        return "no tokens"
    perplexity = math.exp(counts["loss"] / counts["tokens"])
    return f"{counted(counts['tokens'], 'token')}, corpus perplexity {perplexity:,.2f}"


COMMAND = Command(
    name="score",
    about="add each text's perplexity to its row",
    schema=SCHEMA,
    flags=("stride", "max_tokens"),
    prefix_example="new_",
    columns=_columns,
    chat_option="chat",
    separated="context",
    signal_option="unrepeated",
    counts=_counts,
    summary=_summary,
)
