"""What is particular to `wayra classify`, which adds a classifier's label and score to each row.

The shared runner in `cli/score.py` reads the rows, has them scored, and writes them with the fields
that `columns` makes. It sums `counts` over the whole job, and gives the sums to `summary`.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np

from wayra.cli import files
from wayra.cli.hints import Hints
from wayra.cli.tasks.base import UNSCORED, TaskCommand, chosen_field
from wayra.protocol import classify
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Array, Tensors
from wayra.terminal import printable

_LABEL_COUNT = "label "
"""In the counts, this comes before each label, so that no label is taken for another count."""
_LABELS_IN_SUMMARY = 5


class ClassifyCommand(TaskCommand):
    """The options, output fields and summary of `wayra classify`."""

    name = "classify"
    about = "add a classifier's label and score to each row"
    schema = classify.SCHEMA

    @classmethod
    def add_field_arguments(cls, group: argparse._ArgumentGroup) -> None:
        files.add_field(group, "text")
        files.add_field(group, "pair", "a second text, such as a passage for a query")
        group.add_argument("--whole-files", action="store_true", help="each file is one text")

    @classmethod
    def add_scoring_arguments(cls, group: argparse._ArgumentGroup) -> None:
        cls.add_option(group, "max_tokens")
        group.add_argument(
            "--scores", action="store_true", help='also add "scores", with a value for every label'
        )

    def __init__(self, args: argparse.Namespace) -> None:
        self.fields = {"text": chosen_field(args, "text")}
        if args.pair_field is not None:
            self.fields["text_pair"] = chosen_field(args, "pair")
        self.options = {"max_tokens": args.max_tokens}
        self._adds_all_scores: bool = args.scores

    def settings(self) -> dict[str, object]:
        """Return the flags that change the output, which a resumed job must repeat."""
        return {
            "--max-tokens": self.options["max_tokens"],
            "--scores": self._adds_all_scores or None,
        }

    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        """Make the added fields: the best label, its score, and whether the text was cut short.

        A model with one output gets a null label. `--scores` adds the score of every label. A text
        to which a student gives no score has null for all of those.
        """
        import pyarrow as pa

        scores = results["scores"].astype(np.float64)
        unscored = np.isnan(scores[:, 0])
        reported_labels = pa.array(classify.reported_labels(labels), pa.string())
        columns = {
            "label": reported_labels.take(pa.array(scores.argmax(axis=1), mask=unscored)),
            "score": pa.array(scores.max(axis=1), mask=unscored),
            "truncated": pa.array(results["truncated"]),
        }
        if self._adds_all_scores:
            by_label = [pa.array(column, mask=unscored) for column in scores.T]
            columns["scores"] = pa.StructArray.from_arrays(by_label, labels)
        return columns

    def counts(self, results: Tensors, labels: list[str]) -> dict[str, float]:
        """Count the rows of each best label, or sum the scores of a model with one output."""
        counts = {"truncated": float(results["truncated"].sum())}
        scores = results["scores"][~np.isnan(results["scores"][:, 0])]
        if unscored := len(results["scores"]) - len(scores):
            counts[UNSCORED] = unscored
        if len(labels) == 1:
            counts["total"] = float(scores.sum(dtype=np.float64))
            return counts
        return counts | count_best_labels(scores, labels)

    def summary(self, counts: Mapping[str, float]) -> str:
        """Word the job's commonest labels, or its mean score, and how many texts were cut short."""
        facts = describe_best_labels(counts)
        scored_rows = counts["rows"] - counts.get(UNSCORED, 0)
        if "total" in counts and scored_rows:
            facts.append(f"mean score {counts['total'] / scored_rows:.4g}")
        facts.append(f"{counts['truncated']:,.0f} truncated")
        return ", ".join(facts)

    def hints(self, model: ModelInfo, hints: Hints) -> list[str]:
        """Say how to keep the highest scores or, as an example, the rows of the last label.

        By custom that is the good one, as in `false` and `true`, or `NEGATIVE` and `POSITIVE`.
        """
        is_multi_label = model.problem_type == "multi_label_classification"
        if len(model.labels) == 1:
            is_like = model.student and is_multi_label
            meaning = "most like the target" if is_like else "with the highest scores"
            return hints.for_one_output(meaning)
        sums_to_one = not is_multi_label and model.problem_type != "regression"
        return hints.for_label(
            model.labels[-1],
            has_scores=self._adds_all_scores,
            is_one_of_two=sums_to_one and len(model.labels) == 2,
        )


def count_best_labels(scores: Array, labels: list[str]) -> dict[str, float]:
    """Count the rows on which each label has the highest of the `[rows, labels]` scores."""
    best, frequencies = np.unique(scores.argmax(axis=1), return_counts=True)
    return {
        _LABEL_COUNT + labels[index]: int(frequency)
        for index, frequency in zip(best, frequencies, strict=True)
    }


def describe_best_labels(counts: Mapping[str, float]) -> list[str]:
    """Say how many rows have each of the commonest labels, from the sums of `count_best_labels`."""
    label_keys = [key for key in counts if key.startswith(_LABEL_COUNT)]
    label_keys.sort(key=lambda key: -counts[key])
    facts = [
        f"{counts[key]:,} {printable(key.removeprefix(_LABEL_COUNT))}"
        for key in label_keys[:_LABELS_IN_SUMMARY]
    ]
    if other_rows := sum(counts[key] for key in label_keys[_LABELS_IN_SUMMARY:]):
        facts.append(f"{other_rows:,} with other labels")
    return facts
