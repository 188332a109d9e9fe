"""What is particular to `wayra nli`, which adds whether a row's premise entails its hypothesis.

The shared runner in `cli/score.py` reads the rows, has them scored, and writes them with the fields
that `columns` makes. It sums `counts` over the whole job, and gives the sums to `summary`.
"""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np

from wayra.cli import files
from wayra.cli.tasks.base import TaskCommand, chosen_field
from wayra.protocol import nli
from wayra.protocol.schema import Array, Tensors


class NliCommand(TaskCommand):
    """The options, output fields and summary of `wayra nli`."""

    name = "nli"
    about = "add to each row whether its premise entails its hypothesis"
    schema = nli.SCHEMA

    @classmethod
    def add_field_arguments(cls, group: argparse._ArgumentGroup) -> None:
        files.add_field(group, "premise")
        files.add_field(group, "hypothesis")

    @classmethod
    def add_scoring_arguments(cls, group: argparse._ArgumentGroup) -> None:
        cls.add_option(group, "passages")

    def __init__(self, args: argparse.Namespace) -> None:
        self.fields = {name: chosen_field(args, name) for name in ("premise", "hypothesis")}
        self.options = {"passages": args.passages}

    def settings(self) -> dict[str, object]:
        """Return the flags that change the output, which a resumed job must repeat."""
        return {"--passages": self.options["passages"] or None}

    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        """Make the added fields: the likeliest label, the three probabilities, and two locations.

        A long premise is judged in passages. `span` is the characters of the passage that gave the
        verdict, and `conflict` is a passage that contradicts the hypothesis, if there is one.
        """
        import pyarrow as pa

        probabilities = results["probabilities"].astype(np.float64)
        contradiction = results["conflict"].astype(np.float64)
        return {
            "label": pa.array(nli.LABELS).take(probabilities.argmax(axis=1)),
            **dict(zip(nli.LABELS, map(pa.array, probabilities.T), strict=True)),
            "span": _span_lists(results["span"]),
            "conflict": pa.StructArray.from_arrays(
                [_span_lists(results["conflict_span"]), pa.array(contradiction)],
                ["span", "contradiction"],
                mask=pa.array(contradiction == 0),  # null where no passage conflicts
            ),
        }

    def counts(self, results: Tensors, labels: list[str]) -> dict[str, float]:
        """Count the rows for which each label is the likeliest."""
        verdicts = np.bincount(results["probabilities"].argmax(axis=1), minlength=len(nli.LABELS))
        return dict(zip(nli.LABELS, verdicts.tolist(), strict=True))

    def summary(self, counts: Mapping[str, float]) -> str:
        return ", ".join(f"{counts[label]:,} {label}" for label in nli.LABELS)


def _span_lists(spans: Array) -> Any:
    """Make an Arrow column of `[start, end]` lists from an `[n, 2]` array."""
    import pyarrow as pa

    return pa.ListArray.from_arrays(np.arange(0, spans.size + 1, 2, np.int32), spans.flatten())
