"""What the steps share: adding fields to a document's metadata, and recording their runtime."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep
from datatrove.utils.logging import logger

from wayra import InputError

_Result = TypeVar("_Result")


class FieldsStep(PipelineStep):  # type: ignore[misc]
    """Adds fields to each document's metadata. A subclass says how to compute them."""

    def __init__(self, fields: Sequence[str], prefix: str) -> None:
        """`fields` are the attributes of a result that go into the metadata, after `prefix`."""
        super().__init__()
        self.fields = fields
        self.prefix = prefix

    def run(
        self, data: Iterable[Document], rank: int = 0, world_size: int = 1
    ) -> Iterator[Document]:
        """Yield each document with its fields. datatrove calls this once for each of its tasks."""
        field_by_key = {self.prefix + field: field for field in self.fields}

        def checked_documents() -> Iterator[Document]:
            for document in data:
                check_no_name_clash(document, field_by_key)
                yield document

        for document, result in with_results(self, checked_documents(), self._compute):
            self.stat_update("total")
            if isinstance(result, InputError):
                logger.warning(f"document {document.id} is unscored: {result.reason}")
                self.stat_update("unscored")
                document.metadata.update(dict.fromkeys(field_by_key))
            else:
                for key, field in field_by_key.items():
                    document.metadata[key] = _nan_to_none(getattr(result, field))
                self._on_result(document, result)
            yield document

    def _compute(self, documents: Iterator[Document]) -> Iterator[Any]:
        """Yield each document's result, or its `InputError`. This may read documents ahead."""
        raise NotImplementedError

    def _on_result(self, document: Document, result: Any) -> None:
        """Do what else a result calls for, such as adding to the step's statistics."""


def with_results(
    step: PipelineStep,
    documents: Iterable[Document],
    compute: Callable[[Iterator[Document]], Iterator[_Result]],
) -> Iterator[tuple[Document, _Result]]:
    """Pair each document with its result, and record the wait for that as the step's runtime.

    `compute` reads documents ahead, which runs the earlier steps of the pipeline. Their time is
    left out, so datatrove's own `track_time` won't do.
    """
    waiting: deque[Document] = deque()
    earlier_steps_seconds = 0.0

    def read_ahead() -> Iterator[Document]:
        nonlocal earlier_steps_seconds
        asked_at = time.perf_counter()
        for document in documents:
            earlier_steps_seconds += time.perf_counter() - asked_at
            waiting.append(document)
            yield document
            asked_at = time.perf_counter()
        earlier_steps_seconds += time.perf_counter() - asked_at

    resumed_at = time.perf_counter()
    for result in compute(read_ahead()):
        step.stats.time_stats.update(time.perf_counter() - resumed_at - earlier_steps_seconds)
        earlier_steps_seconds = 0.0
        yield waiting.popleft(), result
        resumed_at = time.perf_counter()


def check_no_name_clash(document: Document, keys: Iterable[str]) -> None:
    """Raise `InputError` if the metadata already has one of the keys that a step would add."""
    if taken := sorted(document.metadata.keys() & keys):
        raise InputError(
            f'document {document.id} already has "{taken[0]}"; keep both by giving the new fields '
            'a prefix, such as prefix="new_"'
        )


def _nan_to_none(value: Any) -> Any:
    """Replace NaN with None, since JSON has no NaN and datatrove would write one as it is."""
    if isinstance(value, dict):
        return {key: _nan_to_none(each) for key, each in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
