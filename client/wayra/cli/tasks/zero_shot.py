"""What is particular to `wayra zero-shot`, which sorts rows into classes that the user names.

It runs the NLI task, on one pair for each label of each row: the row's text as the premise, and a
hypothesis such as "This example is sport.". A label scores higher the more the text entails that.

The shared runner in `cli/score.py` reads the rows, has `call` score them, and writes them with the
fields that `columns` makes. It sums `counts` over the whole job, and gives the sums to `summary`.
"""

import argparse
import csv
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from wayra import BatchResult, WayraClient
from wayra.cli import files
from wayra.cli.hints import Hints
from wayra.cli.tasks.base import TaskCommand, chosen_field
from wayra.cli.tasks.classify import count_best_labels, describe_best_labels
from wayra.protocol import nli, zero_shot
from wayra.protocol.errors import InputError
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Array, Tensors
from wayra.protocol.validation import text_fault


class ZeroShotCommand(TaskCommand):
    """The options, output fields and summary of `wayra zero-shot`."""

    name = "zero-shot"
    about = "add to each row the label, of those that you name, which fits it best"
    schema = nli.SCHEMA

    @classmethod
    def add_field_arguments(cls, group: argparse._ArgumentGroup) -> None:
        files.add_field(group, "text")
        group.add_argument("--whole-files", action="store_true", help="each file is one text")

    @classmethod
    def add_scoring_arguments(cls, group: argparse._ArgumentGroup) -> None:
        group.add_argument(
            "--labels",
            type=_parse_labels,
            action="extend",
            required=True,
            metavar="A,B",
            help="the classes; put one that has a comma in double quotes",
        )
        group.add_argument(
            "--template",
            default=zero_shot.TEMPLATE,
            help="the hypothesis, with {} for the label (default: %(default)s)",
        )
        group.add_argument(
            "--multi-label",
            action="store_true",
            help="score each label by itself, so that a row's scores need not sum to 1",
        )

    def __init__(self, args: argparse.Namespace) -> None:
        self.fields = {"text": chosen_field(args, "text")}
        self.options = {}
        self._labels: list[str] = args.labels
        self._template: str = args.template
        self._multi_label: bool = args.multi_label
        self._hypotheses = zero_shot.write_hypotheses(self._labels, self._template)

    def settings(self) -> dict[str, object]:
        """Return the flags that change the output, which a resumed job must repeat."""
        return {
            "--labels": self._labels,
            "--template": self._template,
            "--multi-label": self._multi_label or None,
        }

    def call(
        self, client: WayraClient, items: Iterable[Any], model: str | None, are_chats: bool
    ) -> Iterator[BatchResult]:
        """Score each text with every hypothesis, and give results in which a text is one item."""
        label_count = len(self._labels)
        first_text = 0
        # A request can end among the pairs of one text. Those wait here for the next request.
        logits = np.zeros((0, len(nli.LABELS)), np.float32)
        pair_errors: dict[int, InputError] = {}
        for batch in client.iter_batches("nli", self._pairs(items), model=model):
            logits = np.concatenate([logits, _logits_of_every_pair(batch)])
            pair_errors |= batch.errors
            text_count = len(logits) // label_count
            if not text_count:
                continue
            finished, logits = np.split(logits, [text_count * label_count])
            errors: dict[int, InputError] = {}
            for pair in sorted(pair_errors):
                text = pair // label_count
                if text < first_text + text_count:
                    errors.setdefault(text, InputError(pair_errors.pop(pair).reason, text))
            by_text = finished.reshape(text_count, label_count, len(nli.LABELS))
            scored = np.delete(by_text, [text - first_text for text in errors], axis=0)
            yield BatchResult(first_text, text_count, {"logits": scored}, errors, batch.model)
            first_text += text_count

    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        """Make the added fields: the best of the user's labels, its score, and every label's.

        The argument `labels` holds the NLI model's own classes, and not the user's labels.
        """
        import pyarrow as pa

        scores = self._scores(results, labels)
        return {
            "label": pa.array(self._labels).take(scores.argmax(axis=1)),
            "score": pa.array(scores.max(axis=1)),
            "scores": pa.StructArray.from_arrays(list(scores.T), self._labels),
        }

    def counts(self, results: Tensors, labels: list[str]) -> dict[str, float]:
        return count_best_labels(self._scores(results, labels), self._labels)

    def summary(self, counts: Mapping[str, float]) -> str:
        return ", ".join(describe_best_labels(counts)) or "none was labelled"

    def hints(self, model: ModelInfo, hints: Hints) -> list[str]:
        """Say how to keep the rows of the first label, as an example."""
        return hints.for_label(self._labels[0], has_scores=True, is_one_of_two=False)

    def _pairs(self, texts: Iterable[Any]) -> Iterator[tuple[str, str] | InputError]:
        """Yield a pair for each text and label. A bad text gets an error in each pair's place."""
        for text in texts:
            fault = text_fault("text", text)
            for hypothesis in self._hypotheses:
                yield InputError(fault) if fault else (text, hypothesis)

    def _scores(self, results: Tensors, model_labels: list[str]) -> Array:
        logits = results["logits"].reshape(-1, len(self._labels), len(nli.LABELS))
        return zero_shot.label_scores(logits, self._multi_label, model_labels)


def _logits_of_every_pair(batch: BatchResult) -> Array:
    """Return a row of logits for each pair of the batch, with zeros for those that failed."""
    logits = np.zeros((batch.size, len(nli.LABELS)), np.float32)
    if batch.row_count:
        is_scored = np.ones(batch.size, bool)
        is_scored[[index - batch.start for index in batch.errors]] = False
        logits[is_scored] = batch.outputs["logits"]
    return logits


def _parse_labels(text: str) -> list[str]:
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    labels = [label.strip() for row in rows for label in row]
    if not labels or not all(labels):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty label")
    return labels
