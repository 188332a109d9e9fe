"""Steps for datatrove's pipelines, which run on one machine, on Slurm or on Ray."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import tee
from typing import Any

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep
from datatrove.utils.logging import logger

from wayra._client import WayraClient
from wayra.protocol.errors import InputError
from wayra.tasks import classify, perplexity
from wayra.tasks.calls import Stream

__all__ = ["ClassifierScorer", "PerplexityScorer"]


class _Scorer(PipelineStep):  # type: ignore[misc]
    type = "SCORE"
    model: str | None = None  # for a step that release 1 pickled
    client: WayraClient | None
    prefix: str

    def run(
        self, data: Iterable[Document], rank: int = 0, world_size: int = 1
    ) -> Iterator[Document]:
        waiting: deque[Document] = deque()
        names = {self.prefix + field: field for field in self._fields()}

        def documents() -> Iterator[Document]:
            for document in data:
                if taken := sorted(names.keys() & document.metadata.keys()):
                    raise InputError(
                        f'document {document.id} already has "{taken[0]}"; keep both by giving '
                        'the new fields a prefix, such as prefix="new_"'
                    )
                waiting.append(document)
                yield document

        # A copy has its own connection, and closing it stops no server that the original owns.
        with copy(self.client) if self.client else WayraClient() as client:
            for outcome in client._stream(self._stream(documents()), with_errors=True):
                document = waiting.popleft()
                self.stat_update("total")
                if isinstance(outcome, InputError):
                    logger.warning(f"document {document.id} is unscored: {outcome.reason}")
                    self.stat_update("unscored")
                    document.metadata.update(dict.fromkeys(names))
                else:
                    self._count(outcome)
                    for name, field in names.items():
                        document.metadata[name] = _or_none(getattr(outcome, field))
                yield document

    def _fields(self) -> Sequence[str]:
        raise NotImplementedError

    def _stream(self, documents: Iterator[Document]) -> Stream:
        raise NotImplementedError

    def _count(self, result: Any) -> None:
        raise NotImplementedError


class PerplexityScorer(_Scorer):
    """Adds the fields of `wayra score` to each document's metadata, and keeps their order.

    A document that can't be scored is passed on with None for each, and counted as `unscored`.

    Args:
        client: Whom to ask. Default: a `WayraClient()` made in each task, from its `$WAYRA_URL`
            and `$WAYRA_TOKEN`. A client that is given is pickled with its token.
        prefix: Put before each added name. A name that the metadata already has is an error.
        stride, max_tokens, model: As for `WayraClient.score`.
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
    ) -> None:
        super().__init__()
        self.client, self.prefix, self.model = client, prefix, model
        self.stride, self.max_tokens = stride, max_tokens

    def _fields(self) -> Sequence[str]:
        return perplexity.FIELDS

    def _stream(self, documents: Iterator[Document]) -> Stream:
        texts, options = (each.text for each in documents), {"max_tokens": self.max_tokens}
        return perplexity.stream(texts, None, self.model, stride=self.stride, **options)

    def _count(self, result: Any) -> None:
        self.stat_update("tokens", value=result.n_tokens)


class ClassifierScorer(_Scorer):
    """As `PerplexityScorer`, for the fields of `wayra classify`.

    Args:
        pair_field: The key in the metadata of each document's second text.
        scores: Also add `scores`, with a value for every label.
        max_tokens, model: As for `WayraClient.classify`.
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
        super().__init__()
        self.client, self.prefix, self.model = client, prefix, model
        self.pair_field, self.scores, self.max_tokens = pair_field, scores, max_tokens

    def _fields(self) -> Sequence[str]:
        return ["label", "score", "truncated", *["scores"] * self.scores]

    def _stream(self, documents: Iterator[Document]) -> Stream:
        pairs = None
        if self.pair_field is not None:
            documents, again = tee(documents)
            pairs = (each.metadata.get(self.pair_field) for each in again)
        texts = (each.text for each in documents)
        return classify.stream(texts, pairs, self.max_tokens, self.model)

    def _count(self, result: Any) -> None:
        self.stat_update("truncated", value=int(result.truncated))


def _or_none(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value
