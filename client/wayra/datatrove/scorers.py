"""The steps that add a model's scores to each document's metadata."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import groupby, tee
from typing import Any

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep
from datatrove.utils.logging import logger

from wayra import InputError, WayraClient
from wayra.datatrove.metadata import check_no_name_clash
from wayra.protocol import chat
from wayra.protocol.perplexity import NO_TEMPLATE, RESULT_FIELDS


class _Scorer(PipelineStep):  # type: ignore[misc]
    """Streams documents through a client. A subclass says what to ask, and which fields to keep."""

    type = "SCORE"

    def __init__(self, client: WayraClient | None, prefix: str, model: str | None) -> None:
        super().__init__()
        self.client = client
        self.prefix = prefix
        self.model = model

    def run(
        self, data: Iterable[Document], rank: int = 0, world_size: int = 1
    ) -> Iterator[Document]:
        """Yield each document with its scores. datatrove calls this once for each of its tasks."""
        field_by_key = {self.prefix + field: field for field in self._fields()}
        waiting: deque[Document] = deque()  # the client reads ahead of the results that it gives

        def documents() -> Iterator[Document]:
            for document in data:
                check_no_name_clash(document, field_by_key)
                waiting.append(document)
                yield document

        # Closing a copy leaves the original, and any server that it owns, as they are.
        with copy(self.client) if self.client else WayraClient() as client:
            for outcome in self._score(client, documents()):
                document = waiting.popleft()
                self.stat_update("total")
                if isinstance(outcome, InputError):
                    logger.warning(f"document {document.id} is unscored: {outcome.reason}")
                    self.stat_update("unscored")
                    document.metadata.update(dict.fromkeys(field_by_key))
                else:
                    self._update_stats(outcome)
                    if self._lacks_score(outcome):
                        self.stat_update("unscored")
                    for key, field in field_by_key.items():
                        document.metadata[key] = _nan_to_none(getattr(outcome, field))
                yield document

    def _fields(self) -> Sequence[str]:
        """Name the attributes of a result that go into the metadata."""
        raise NotImplementedError

    def _score(self, client: WayraClient, documents: Iterator[Document]) -> Iterator[Any]:
        """Yield each document's result, or its `InputError`."""
        raise NotImplementedError

    def _lacks_score(self, result: Any) -> bool:
        """Return whether a student gave no score, for a script or language that it never saw."""
        raise NotImplementedError

    def _update_stats(self, result: Any) -> None:
        """Add one scored document's figures to datatrove's statistics of this step."""
        raise NotImplementedError


class PerplexityScorer(_Scorer):
    """Adds the fields of `wayra score` to each document's metadata.

    They are `perplexity`, `log_likelihood`, `n_tokens`, `bits_per_byte` and `truncated`.
    A text that is a chat is scored as one, with the "system", "tools" and "prompt" of its metadata.
    A document that can't be scored is passed on with None for each, and counted as `unscored`.

    Args:
        client: The client to score with. One from `WayraClient.in_process()` loads its model in
            each worker. A client of a server is pickled with its token. Default: a `WayraClient()`
            made in each task, from its `$WAYRA_URL` and `$WAYRA_TOKEN`.
        prefix: Is put before each added name.
        unrepeated: Also add `unrepeated_perplexity`, as `wayra score --signals` does.
        stride, max_tokens, model: As for `WayraClient.score`.

    Raises:
        InputError: When it runs, if a document's metadata already has one of the added names.

    Example:
        >>> step = PerplexityScorer(WayraClient.in_process(perplexity="student/"))
        >>> LocalPipelineExecutor([JsonlReader("raw/"), step, JsonlWriter("scored/")]).run()
    """

    name = "Wayra perplexity"

    def __init__(
        self,
        client: WayraClient | None = None,
        *,
        prefix: str = "",
        stride: int | None = None,
        max_tokens: int | None = None,
        model: str | None = None,
        unrepeated: bool = False,
    ) -> None:
        super().__init__(client, prefix, model)
        self.unrepeated = unrepeated
        self.stride = stride
        self.max_tokens = max_tokens

    def _fields(self) -> Sequence[str]:
        return [*RESULT_FIELDS, "unrepeated_perplexity"] if self.unrepeated else RESULT_FIELDS

    def _score(self, client: WayraClient, documents: Iterator[Document]) -> Iterator[Any]:
        """Yield each document's `Score` or error. Each run of chats or of plain texts is a call."""
        model = client.model_info("perplexity", self.model)
        for are_chats, run in groupby(documents, lambda document: chat.is_chat(document.text)):
            if are_chats and not model.chat_fingerprint:
                yield from (InputError(f"{model.name} {NO_TEMPLATE}") for _ in run)
                continue
            yield from client.iter_score(
                (
                    chat.as_json(each.text, each.metadata) if are_chats else each.text
                    for each in run
                ),
                chat=are_chats,
                unrepeated=self.unrepeated,
                stride=self.stride,
                max_tokens=self.max_tokens,
                model=self.model,
                return_errors=True,
            )

    def _update_stats(self, result: Any) -> None:
        self.stat_update("tokens", value=result.n_tokens)

    def _lacks_score(self, result: Any) -> bool:
        # An empty text has no perplexity either, but its log-likelihood is 0.
        return result.log_likelihood is not None and math.isnan(result.log_likelihood)


class ClassifierScorer(_Scorer):
    """Adds the fields of `wayra classify` to each document's metadata.

    A document that can't be scored is passed on with None for each, and counted as `unscored`.

    Args:
        client, prefix: As for `PerplexityScorer`.
        pair_field: The key in the metadata of each document's second text.
        scores: Also add `scores`, with a value for every label.
        max_tokens, model: As for `WayraClient.classify`.

    Raises:
        InputError: When it runs, if a document's metadata already has one of the added names.

    Example:
        >>> step = ClassifierScorer(WayraClient("host:8001"), prefix="quality_", max_tokens=256)
    """

    name = "Wayra classifier"

    def __init__(
        self,
        client: WayraClient | None = None,
        *,
        prefix: str = "",
        pair_field: str | None = None,
        scores: bool = False,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> None:
        super().__init__(client, prefix, model)
        self.pair_field = pair_field
        self.scores = scores
        self.max_tokens = max_tokens

    def _fields(self) -> Sequence[str]:
        fields = ["label", "score", "truncated"]
        return [*fields, "scores"] if self.scores else fields

    def _score(self, client: WayraClient, documents: Iterator[Document]) -> Iterator[Any]:
        pairs = None
        if self.pair_field is not None:
            documents, for_pairs = tee(documents)
            pairs = (document.metadata.get(self.pair_field) for document in for_pairs)
        texts = (document.text for document in documents)
        return client.iter_classify(
            texts, pairs, max_tokens=self.max_tokens, model=self.model, return_errors=True
        )

    def _update_stats(self, result: Any) -> None:
        self.stat_update("truncated", value=int(result.truncated))

    def _lacks_score(self, result: Any) -> bool:
        return math.isnan(result.score)


def _nan_to_none(value: Any) -> Any:
    """Replace NaN with None, since JSON has no NaN and datatrove would write one as it is."""
    if isinstance(value, dict):
        return {key: _nan_to_none(each) for key, each in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
