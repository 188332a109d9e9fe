"""Reports how close a student comes to the truth: as figures, as a table and as a plot.

A *student* is the small model that `wayra distill` trains. It is measured on *held-out* texts,
which it was not trained on. The truth is a language model's log perplexity, or a field of the rows.
"""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from wayra.protocol.schema import Array
from wayra.terminal import printable

PLOT = "held_out.png"
_PERCENTILES = 30, 60
"""The figures say how often a filter that cuts at each of these would choose as the truth does."""
_HEADINGS = {
    "texts": "texts",
    "spearman": "Spearman",
    "auc": "AUC",
    "accuracy": "accuracy",
    "mean_error": "mean error",
    **{f"same_side_of_{each}": f"same side of {each}th" for each in _PERCENTILES},
}
_MOST_GROUPS, _PLOTTED_GROUPS, _PLOTTED_TEXTS = 50, 10, 5000
Figures = dict[str, float | None]


@dataclass(frozen=True)
class HeldOut:
    """The true and the estimated values of the texts that were not trained on."""

    measure: str
    """The name of what is predicted: "log perplexity", or the field's name."""
    true: Array
    estimated: Array
    """The student's value for each text. It is a log-odds if `true` holds booleans."""
    groups: Sequence[str] | None
    """Each text's group, such as its language, if the user asked for figures by group."""

    def figures(self) -> dict[str, Any]:
        """Return the figures of all the texts under "all", and those of each group under "by"."""
        found = {"measure": self.measure, "all": self._of(np.ones(len(self.true), bool))}
        return found | {"by": {name: self._of(inside) for name, inside in self._groups()}}

    def plot(self, path: Path) -> None:
        """Save a scatter plot of estimates against the truth, or histograms if it is boolean."""
        axes = (figure := Figure(figsize=(6, 5.5), layout="constrained")).subplots()
        shown = np.arange(len(self.true)) < _PLOTTED_TEXTS
        if self.true.dtype == bool:
            sides = [self.estimated[self.true == each] for each in (False, True)]
            axes.hist(sides, 30, label=["false", "true"])
            axes.set_xlabel(f"The student's log-odds of {self.measure}", parse_math=False)
            axes.legend()
        else:
            groups = list(self._groups())[:_PLOTTED_GROUPS] or [("all", shown)]
            points = [
                axes.scatter(self.true[own & shown], self.estimated[own & shown], 6, alpha=0.5)
                for _, own in groups
            ]
            legend = axes.legend(
                points, [printable(name[:30]) for name, _ in groups], markerscale=2
            )
            for text in legend.get_texts():
                text.set_parse_math(False)
            axes.axline((self.true.mean(),) * 2, slope=1, color="grey", linewidth=0.8)
            axes.set_xlabel(f"{self.measure}, true", parse_math=False)
            axes.set_ylabel(f"{self.measure}, by the student", parse_math=False)
        axes.set_title(f"{len(self.true):,} held-out texts")
        with warnings.catch_warnings(action="ignore"):  # of scripts that its font lacks
            figure.savefig(path, dpi=120)

    def _groups(self) -> Iterator[tuple[str, Array]]:
        """Yield the name of each group and a mask of its texts, the largest group first."""
        for name, _ in Counter(self.groups or ()).most_common(_MOST_GROUPS):
            yield name, np.array([each == name for each in self.groups or ()])

    def _of(self, inside: Array) -> Figures:
        """Compute the figures for the texts in the mask `inside`.

        A figure is None where there are too few different values to tell.
        """
        true, estimated = self.true[inside], self.estimated[inside]
        varied = len(set(true)) > 1 and len(set(estimated)) > 1
        found: Figures = {"texts": len(true)}
        if true.dtype == bool:
            ranks = _ranks(estimated) / max(len(true), 1)
            found["auc"] = 0.5 + ranks[true].mean() - ranks[~true].mean() if varied else None
            found["accuracy"] = ((estimated > 0) == true).mean() if len(true) else None
        else:
            found["spearman"] = spearman(true, estimated) if varied else None
            found["mean_error"] = np.abs(true - estimated).mean() if len(true) else None
            for each in _PERCENTILES:
                found[f"same_side_of_{each}"] = same_side(true, estimated, each) if varied else None
        return {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in found.items()}


def spearman(one: Array, other: Array) -> float:
    """Return Spearman's rank correlation of two arrays."""
    return float(np.corrcoef(_ranks(one), _ranks(other))[0, 1])


def _ranks(values: Array) -> Array:
    """Return each value's rank, counted from 0.5. Equal values share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Array = (counts.cumsum() - counts / 2)[which]
    return ranks


def same_side(true: Array, estimated: Array, percentile: int) -> float:
    """Return the share of texts that the truth and the estimates put on the same side of a cut.

    The truth is cut at `percentile`, and the estimates where as large a share of them lies below.
    """
    below = true <= np.percentile(true, percentile)
    return float((below == (estimated <= np.quantile(estimated, below.mean()))).mean())


def table(figures: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of an aligned table of what `HeldOut.figures` returned."""
    keys = list(figures["all"])
    rows = [["", *map(_HEADINGS.__getitem__, keys)]]
    for name, found in [("all", figures["all"]), *figures["by"].items()]:
        rows.append([printable(name[:30]), *(_cell(key, found[key]) for key in keys)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, widths)])


def _cell(key: str, value: float | None) -> str:
    share = key.startswith(("same", "accuracy"))
    return (
        "-" if value is None else f"{value:{',' if key == 'texts' else '.1%' if share else '.3f'}}"
    )
