"""A step for datatrove's pipelines, which run on one machine, on Slurm or on Ray."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep
from datatrove.utils.logging import logger

from wayra._client import WayraClient
from wayra.protocol.errors import InputError
from wayra.tasks.perplexity import FIELDS, stream

__all__ = ["PerplexityScorer"]


class PerplexityScorer(PipelineStep):  # type: ignore[misc]
    """Adds the fields of `wayra score` to each document's metadata, and keeps their order.

    A document that can't be scored is passed on with None for each, and counted as `unscored`.

    Args:
        client: Whom to ask. Default: a `WayraClient()` made in each task, from its `$WAYRA_URL`
            and `$WAYRA_TOKEN`. A client that is given is pickled with its token.
        prefix: Put before each added name. A name that the metadata already has is an error.
        stride: As for `WayraClient.score`.
        max_tokens: As for `WayraClient.score`.
    """

    type = "SCORE"
    name = "Wayra perplexity"

    def __init__(
        self,
        client: WayraClient | None = None,
        *,
        prefix: str = "",
        stride: int | None = None,
        max_tokens: int | None = None,
    ) -> None:
        super().__init__()
        self.client = client
        self.prefix = prefix
        self.stride = stride
        self.max_tokens = max_tokens

    def run(
        self, data: Iterable[Document], rank: int = 0, world_size: int = 1
    ) -> Iterator[Document]:
        waiting: deque[Document] = deque()
        names = {self.prefix + field: field for field in FIELDS}

        def texts() -> Iterator[str]:
            for document in data:
                if taken := sorted(names.keys() & document.metadata.keys()):
                    raise InputError(
                        f'document {document.id} already has "{taken[0]}"; keep both by giving '
                        'the new fields a prefix, such as prefix="new_"'
                    )
                waiting.append(document)
                yield document.text

        scores = stream(texts(), stride=self.stride, max_tokens=self.max_tokens)
        # A copy has its own connection, and closing it stops no server that the original owns.
        with copy(self.client) if self.client else WayraClient() as client:
            for outcome in client._stream(scores, with_errors=True):
                document = waiting.popleft()
                self.stat_update("total")
                if isinstance(outcome, InputError):
                    logger.warning(f"document {document.id} is unscored: {outcome.reason}")
                    self.stat_update("unscored")
                    document.metadata.update(dict.fromkeys(names))
                else:
                    self.stat_update("tokens", value=outcome.n_tokens)
                    for name, field in names.items():
                        document.metadata[name] = _or_none(getattr(outcome, field))
                yield document


def _or_none(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value
