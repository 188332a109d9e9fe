"""The clients' methods for perplexity: `perplexity`, `score` and `iter_score`.

Each is written once. Its overloads tell a type checker what it returns for one text or for many,
on the blocking client (`Sync`) and on the asyncio one (`Async`).
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice, repeat
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.chat import as_json
from wayra.protocol.errors import InputError
from wayra.protocol.perplexity import RESULT_FIELDS, SCHEMA, Score, Token
from wayra.protocol.schema import spans
from wayra.protocol.validation import ordered, text_fault
from wayra.tasks.calls import Async, Awaited, Call, ItemJob, ModelOption, Sync, Texts, paired
from wayra.transport.batching import Job

_TextsOrChats = Iterable[str | list[Any] | dict[str, Any]]
_Floats = NDArray[np.float64]


class _SharedOptions(ModelOption, total=False):
    """The keyword options that these methods share."""

    stride: int | None
    max_tokens: int | None


class _Options(_SharedOptions, total=False):
    """The keyword options of `perplexity`."""

    contexts: Texts | None


class _ScoreOptions(_SharedOptions, total=False):
    """The keyword options of `score` and `iter_score`."""

    contexts: str | _TextsOrChats | None
    tokens: bool
    unrepeated: bool
    ifd: bool
    chat: bool


class PerplexityMethods:
    """A mixin of both clients. On `AsyncWayraClient`, the results are awaited or iterated."""

    @overload
    def perplexity(self: Sync, texts: str, **options: Unpack[_Options]) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def perplexity(self: Sync, texts: Iterable[str], **options: Unpack[_Options]) -> _Floats: ...
    @overload
    def perplexity(self: Async, texts: str, **options: Unpack[_Options]) -> Awaited[float]: ...  # type: ignore[overload-overlap]
    @overload
    def perplexity(
        self: Async, texts: Iterable[str], **options: Unpack[_Options]
    ) -> Awaited[_Floats]: ...
    def perplexity(
        self: Any,
        texts: Texts,
        *,
        contexts: Texts | None = None,
        stride: int | None = None,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> Any:
        """Measure each text's perplexity, which is lower the more predictable the text is.

        Args:
            texts: One str, or any number of them.
            contexts: What precedes each text, or one str for all. It is read but not scored.
            stride: Tokens that each window after the first scores. Default: the whole window.
            max_tokens: Score only this many tokens from the start of each text.
            model: The NAME in `wayra serve --perplexity NAME=MODEL`. Default: the task's default.

        Returns:
            A float64 array, or one float for one str. A text with no tokens gets NaN.

        Raises:
            InputError: A text or an option is not valid. `index` says which text.

        Example:
            >>> fluent, jumbled = client.perplexity(["The wind is cold.", "cold The is wind."])
            >>> bool(fluent < jumbled)
            True
        """

        def read(batch: BatchResult) -> _Floats:
            batch.raise_first_error()
            return batch.outputs["perplexity"]

        def combine(batches: list[_Floats]) -> _Floats | float:
            values = np.concatenate([np.empty(0), *batches])
            return float(values[0]) if isinstance(texts, str) else values

        job = _job(texts, contexts, model, stride=stride, max_tokens=max_tokens)
        job.outputs = ["perplexity"]
        _check_types_early(texts)
        return self._run(Call(job, read, combine))

    @overload
    def score(self: Sync, texts: str, **options: Unpack[_ScoreOptions]) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def score(
        self: Sync, texts: _TextsOrChats, **options: Unpack[_ScoreOptions]
    ) -> list[Score]: ...
    @overload
    def score(self: Async, texts: str, **options: Unpack[_ScoreOptions]) -> Awaited[Score]: ...  # type: ignore[overload-overlap]
    @overload
    def score(
        self: Async, texts: _TextsOrChats, **options: Unpack[_ScoreOptions]
    ) -> Awaited[list[Score]]: ...
    def score(
        self: Any,
        texts: str | _TextsOrChats,
        *,
        contexts: str | _TextsOrChats | None = None,
        tokens: bool = False,
        unrepeated: bool = False,
        ifd: bool = False,
        chat: bool = False,
        stride: int | None = None,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> Any:
        """Measure each text's perplexity, log-likelihood, token count and bits per byte.

        Args:
            texts: One str, or any number of them.
            contexts: What precedes each text, or one str for all. It is read but not scored.
            tokens: Also give each token's span and log-probability.
            unrepeated: Also give `unrepeated_perplexity`, which repetition can't lower.
            ifd: Also give `ifd`, the instruction-following difficulty: the mean loss, divided by
                that of the text alone, without its context or the rest of its chat.
            chat: Each text is a list of messages, or its JSON; score the assistant's turns. It may
                also be a dict with "messages", and "system", "tools" or "prompt". A context is
                then the user's words, or earlier messages.
            stride: Tokens that each window after the first scores. Default: the whole window.
            max_tokens: Score only this many tokens from the start of each text.
            model: The NAME in `wayra serve --perplexity NAME=MODEL`. Default: the task's default.

        Returns:
            A `Score` for each text, or one `Score` for one str.

        Raises:
            InputError: A text or an option is not valid. `index` says which text.

        Example:
            >>> score = client.score(" Lima.", contexts="The capital of Peru is", tokens=True)
            >>> [token.span for token in score.tokens]
            [(0, 5), (5, 6)]
        """
        job = _job(
            texts,
            contexts,
            model,
            tokens=tokens,
            unrepeated=unrepeated,
            ifd=ifd,
            chat=chat,
            stride=stride,
            max_tokens=max_tokens,
        )
        if not chat:
            _check_types_early(texts)
        return self._run(ItemJob(job, _read_scores).as_call(single=isinstance(texts, str)))

    @overload
    def iter_score(
        self: Sync,
        texts: _TextsOrChats,
        *,
        return_errors: Literal[True],
        **options: Unpack[_ScoreOptions],
    ) -> Iterator[Score | InputError]: ...
    @overload
    def iter_score(
        self: Sync, texts: _TextsOrChats, **options: Unpack[_ScoreOptions]
    ) -> Iterator[Score]: ...
    @overload
    def iter_score(
        self: Async,
        texts: _TextsOrChats,
        *,
        return_errors: Literal[True],
        **options: Unpack[_ScoreOptions],
    ) -> AsyncIterator[Score | InputError]: ...
    @overload
    def iter_score(
        self: Async, texts: _TextsOrChats, **options: Unpack[_ScoreOptions]
    ) -> AsyncIterator[Score]: ...
    def iter_score(
        self: Any,
        texts: _TextsOrChats,
        *,
        contexts: str | _TextsOrChats | None = None,
        tokens: bool = False,
        unrepeated: bool = False,
        ifd: bool = False,
        chat: bool = False,
        stride: int | None = None,
        max_tokens: int | None = None,
        model: str | None = None,
        return_errors: bool = False,
    ) -> Any:
        """Do what `score` does, but lazily and in bounded memory.

        Args:
            texts, contexts, tokens, unrepeated, ifd, chat, stride, max_tokens, model: As for
                `score`.
            return_errors: Yield a bad text's `InputError` in its place, and go on.

        Returns:
            An iterator of `Score`, in the texts' order.

        Raises:
            InputError: An option is not valid, or a bad text's turn has come.

        Example:
            >>> for score in client.iter_score(open("corpus.txt")):
            ...     print(score.perplexity)
        """
        job = _job(
            texts,
            contexts,
            model,
            tokens=tokens,
            unrepeated=unrepeated,
            ifd=ifd,
            chat=chat,
            stride=stride,
            max_tokens=max_tokens,
        )
        return self._stream(ItemJob(job, _read_scores).as_stream(return_errors=return_errors))


def _job(texts: Any, contexts: Any, model: str | None, **options: Any) -> Job:
    """Describe the work, which the client then runs whole (`_run`) or lazily (`_stream`)."""
    items = [texts] if isinstance(texts, str) else ordered("texts", texts)
    if options.get("chat"):
        with_contexts = paired(items, "" if contexts is None else contexts, "contexts")
        chats = (as_json(chat, contexts=[context]) for chat, context in with_contexts)
        return Job(SCHEMA, chats, options, model=model)
    if contexts is None:
        return Job(SCHEMA, items, options, model=model)
    pairs = paired(items, contexts, "contexts")
    return Job(SCHEMA, pairs, options, inputs=("text", "context"), model=model)


def _check_types_early(texts: Any) -> None:
    """Refuse a list with a non-text in it at once, so that one near its end wastes no work."""
    if not hasattr(texts, "__len__") or all(map(isinstance, texts, repeat(str))):
        return
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(str(text_fault("text", text)), index)


def _read_scores(batch: BatchResult) -> list[Score]:
    """Make a `Score` from each row of a batch's outputs."""
    outputs = batch.outputs
    columns: dict[str, Iterable[Any]] = {name: outputs[name].tolist() for name in RESULT_FIELDS}
    # An estimator gives a whole text's perplexity, and scores no tokens to derive these from.
    if batch.model.estimator:
        columns["log_likelihood"] = columns["bits_per_byte"] = repeat(None)
    scores = list(map(Score, *columns.values()))
    if "unrepeated_perplexity" in outputs:
        for score, value in zip(scores, outputs["unrepeated_perplexity"].tolist(), strict=False):
            score.unrepeated_perplexity = value
    if "ifd_score" in outputs:
        for score, value in zip(scores, outputs["ifd_score"].tolist(), strict=False):
            score.ifd = value
    if "token_spans" in outputs:
        # These two outputs hold the tokens of all the texts, end to end.
        log_probabilities = outputs["token_log_probabilities"].tolist()
        tokens = map(Token, spans(outputs["token_spans"]), log_probabilities)
        for score in scores:
            score.tokens = list(islice(tokens, score.n_tokens))
    return scores
