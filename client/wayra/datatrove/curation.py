"""The steps that need no model: cleaning, the signals, and applying saved cut-offs.

Cleaning removes a page's menus and footers, and `removed` is the share of the text that went. The
signals are a text's language, its share of repeated characters, and a `junk` score from 0 for prose
to 1 for boilerplate. Cut-offs are a saved rule of `wayra filter`, with the scores that it came to.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import tee
from typing import TYPE_CHECKING, Any

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep
from datatrove.utils.logging import logger

from wayra import corpus, extras
from wayra.corpus.read.batching import group_by_size
from wayra.datatrove.metadata import check_no_name_clash

if TYPE_CHECKING:
    from datatrove.pipeline.writers.disk_base import DiskWriter


class _TextStep(PipelineStep):  # type: ignore[misc]
    """Adds fields to documents, a batch at a time. A subclass says how to compute them."""

    def __init__(self, fields: Sequence[str], prefix: str) -> None:
        super().__init__()
        extras.require("corpus", type(self).__name__)
        self.fields = fields
        self.prefix = prefix

    def run(
        self, data: Iterable[Document], rank: int = 0, world_size: int = 1
    ) -> Iterator[Document]:
        """Yield each document with its fields. datatrove calls this once for each of its tasks."""
        from wayra.corpus.api.texts import why_unusable

        keys = [self.prefix + field for field in self.fields]
        for batch in group_by_size((document, len(str(document.text))) for document in data):
            usable = []
            for document in batch:
                check_no_name_clash(document, keys)
                self.stat_update("total")
                if reason := why_unusable(document.text):
                    logger.warning(f"document {document.id} is unscored: {reason}")
                    self.stat_update("unscored")
                    document.metadata.update(dict.fromkeys(keys))
                else:
                    usable.append(document)
            with self.track_time("batch"):
                results = self._process(usable)
            for document, result in zip(usable, results, strict=True):
                for key, field in zip(keys, self.fields, strict=True):
                    document.metadata[key] = getattr(result, field)
            yield from batch

    def _process(self, documents: list[Document]) -> Sequence[Any]:
        """Return a result for each document, which has an attribute for each of `fields`."""
        raise NotImplementedError


class Cleaner(_TextStep):
    """Replaces each document's text with its main text, as `wayra clean` does, and adds `removed`.

    No document is dropped, and an emptied one is passed on. One that has no usable text is passed
    on with None for `removed`, and counted as `unscored`.

    Args:
        prefix: Is put before the added name.

    Raises:
        InputError: When it runs, if a document's metadata already has the added name.

    Example:
        >>> LocalPipelineExecutor([WetReader("crawl/"), Cleaner(), JsonlWriter("clean/")]).run()
    """

    type = "FORMAT"
    name = "Wayra cleaner"

    def __init__(self, *, prefix: str = "") -> None:
        super().__init__(["removed"], prefix)

    def _process(self, documents: list[Document]) -> Sequence[Any]:
        results = corpus.clean([document.text for document in documents])
        for document, result in zip(documents, results, strict=True):
            document.text = result.text
            self.stat_update("removed", value=result.removed)
        return results


class SignalsScorer(_TextStep):
    """Adds the fields of `wayra signals` to each document's metadata.

    A document that has no usable text is passed on with None for each, and counted as `unscored`.

    Args:
        language: Whether to add `language` and `language_score`. Pass False for documents that
            have their own, as FineWeb's do.
        prefix: Is put before each added name.

    Raises:
        InputError: When it runs, if a document's metadata already has one of the added names.

    Example:
        >>> pipeline = [ParquetReader("fineweb/"), SignalsScorer(language=False), writer]
    """

    type = "SCORE"
    name = "Wayra signals"

    def __init__(self, *, language: bool = True, prefix: str = "") -> None:
        language_fields = ["language", "language_score"] if language else []
        super().__init__([*language_fields, "repetition", "junk"], prefix)
        self.language = language

    def _process(self, documents: list[Document]) -> Sequence[Any]:
        texts = [document.text for document in documents]
        return corpus.compute_signals(texts, language=self.language)


class CutoffsFilter(PipelineStep):  # type: ignore[misc]
    """Passes on the documents that `wayra filter --cutoffs` would keep.

    The rule can read `text`, `id` and the metadata's keys. It may also name those as
    `metadata.KEY`, as it does if it was chosen on files that datatrove wrote.

    Args:
        cutoffs: A `wayra.corpus.Cutoffs`, or the path of a file from `--save-cutoffs`.
        exclusion_writer: Gets the dropped documents, each with its `filter_reason`.
        prefix: Is put before `bucket`, which is added if the rule has `--buckets`.

    Raises:
        InputError: If the file can't be read. When it runs, if the documents lack a field that the
            rule reads.

    Example:
        >>> step = CutoffsFilter("cutoffs.json", exclusion_writer=JsonlWriter("dropped/"))
    """

    type = "FILTER"
    name = "Wayra cut-offs"

    def __init__(
        self,
        cutoffs: "corpus.Cutoffs | str | os.PathLike[str]",
        *,
        exclusion_writer: "DiskWriter | None" = None,
        prefix: str = "",
    ) -> None:
        super().__init__()
        self.cutoffs = (
            cutoffs if isinstance(cutoffs, corpus.Cutoffs) else corpus.Cutoffs.load(cutoffs)
        )
        self.exclusion_writer = exclusion_writer
        self.prefix = prefix

    def run(
        self, data: Iterable[Document], rank: int = 0, world_size: int = 1
    ) -> Iterator[Document]:
        """Yield the kept documents. datatrove calls this once for each of its tasks."""
        documents, for_rows = tee(data)
        verdicts = self.cutoffs.iter_judge(map(_as_row, for_rows))
        with self.exclusion_writer or nullcontext():
            for verdict, document in zip(verdicts, documents, strict=True):
                self.stat_update("total")
                if verdict.kept:
                    if self.cutoffs.has_buckets:
                        check_no_name_clash(document, [self.prefix + "bucket"])
                        document.metadata[self.prefix + "bucket"] = verdict.bucket
                    self.stat_update("forwarded")
                    yield document
                else:
                    self.stat_update("dropped", f"dropped_{verdict.reason}")
                    if self.exclusion_writer:
                        document.metadata["filter_reason"] = verdict.reason
                        self.exclusion_writer.write(document, rank)


def _as_row(document: Document) -> dict[str, Any]:
    metadata = document.metadata
    return {"metadata": metadata, **metadata, "id": document.id, "text": document.text}
