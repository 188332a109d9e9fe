"""The steps that need no model: cleaning, the signals, and applying saved cut-offs.

Cleaning removes a page's menus and footers, and `removed` is the share of the text that went. The
signals are a text's language, its share of repeated characters, and a `junk` score from 0 for prose
to 1 for boilerplate. Cut-offs are a saved rule of `wayra filter`, with the scores that it came to.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep

from wayra import InputError, corpus, extras
from wayra.corpus.read.batching import group_by_size
from wayra.datatrove.base import FieldsStep, check_no_name_clash, with_results

if TYPE_CHECKING:
    from datatrove.pipeline.writers.disk_base import DiskWriter


def _in_batches(
    documents: Iterator[Document], compute: Callable[[list[str]], Sequence[Any]]
) -> Iterator[Any]:
    """Yield what `compute` makes of each document's text, or an `InputError` if it is unusable."""
    from wayra.corpus.api.texts import why_unusable

    for texts in group_by_size((document.text, len(str(document.text))) for document in documents):
        reasons = [why_unusable(text) for text in texts]
        usable = [text for text, reason in zip(texts, reasons, strict=True) if not reason]
        results = iter(compute(usable))
        for reason in reasons:
            yield InputError(reason) if reason else next(results)


class Cleaner(FieldsStep):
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
        extras.require("corpus", type(self).__name__)

    def _compute(self, documents: Iterator[Document]) -> Iterator[Any]:
        return _in_batches(documents, corpus.clean)

    def _on_result(self, document: Document, result: Any) -> None:
        document.text = result.text
        self.stat_update("removed", value=result.removed)


class SignalsScorer(FieldsStep):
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
        extras.require("corpus", type(self).__name__)
        self.language = language

    def _compute(self, documents: Iterator[Document]) -> Iterator[Any]:
        def compute(texts: list[str]) -> Sequence[Any]:
            return corpus.compute_signals(texts, language=self.language)

        return _in_batches(documents, compute)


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
        with self.exclusion_writer or nullcontext():
            for document, verdict in with_results(self, data, self._judge):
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

    def _judge(self, documents: Iterator[Document]) -> Iterator["corpus.Verdict"]:
        return self.cutoffs.iter_judge(map(_as_row, documents))


def _as_row(document: Document) -> dict[str, Any]:
    metadata = document.metadata
    return {"metadata": metadata, **metadata, "id": document.id, "text": document.text}
