"""The steps that add a model's scores to each document's metadata."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import groupby, tee
from typing import Any

from datatrove.data import Document

from wayra import InputError, WayraClient
from wayra.datatrove.base import FieldsStep
from wayra.protocol import chat
from wayra.protocol.perplexity import NO_TEMPLATE, RESULT_FIELDS


class _ModelScorer(FieldsStep):
    """Streams documents through a client. A subclass says what to ask of it."""

    type = "SCORE"

    def __init__(
        self, client: WayraClient | None, fields: Sequence[str], prefix: str, model: str | None
    ) -> None:
        super().__init__(fields, prefix)
        self.client = client
        self.model = model

    def _compute(self, documents: Iterator[Document]) -> Iterator[Any]:
        # Closing a copy leaves the original, and any server that it owns, as they are.
        with copy(self.client) if self.client else WayraClient() as client:
            yield from self._score(client, documents)

    def _score(self, client: WayraClient, documents: Iterator[Document]) -> Iterator[Any]:
        """Yield each document's result, or its `InputError`."""
        raise NotImplementedError


class PerplexityScorer(_ModelScorer):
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
        fields = [*RESULT_FIELDS, "unrepeated_perplexity"] if unrepeated else RESULT_FIELDS
        super().__init__(client, fields, prefix, model)
        self.unrepeated = unrepeated
        self.stride = stride
        self.max_tokens = max_tokens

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

    def _on_result(self, document: Document, result: Any) -> None:
        self.stat_update("tokens", value=result.n_tokens)
        # A student gives no score to a script or language that it never saw. An empty text has no
        # perplexity either, but its log-likelihood is 0.
        if result.log_likelihood is not None and math.isnan(result.log_likelihood):
            self.stat_update("unscored")


class ClassifierScorer(_ModelScorer):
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
        fields = ["label", "score", "truncated"]
        super().__init__(client, [*fields, "scores"] if scores else fields, prefix, model)
        self.pair_field = pair_field
        self.max_tokens = max_tokens

    def _score(self, client: WayraClient, documents: Iterator[Document]) -> Iterator[Any]:
        pairs = None
        if self.pair_field is not None:
            documents, for_pairs = tee(documents)
            pairs = (document.metadata.get(self.pair_field) for document in for_pairs)
        texts = (document.text for document in documents)
        return client.iter_classify(
            texts, pairs, max_tokens=self.max_tokens, model=self.model, return_errors=True
        )

    def _on_result(self, document: Document, result: Any) -> None:
        self.stat_update("truncated", value=int(result.truncated))
        if math.isnan(result.score):  # a student never saw the text's script or language
            self.stat_update("unscored")
