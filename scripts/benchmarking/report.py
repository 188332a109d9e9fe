"""The benchmark's results: the `Row` that holds each figure, and the table and plot of them."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Self

WAYRA = "Wayra"
"""The name of every system that is Wayra starts with this. Any other system is a peer."""
WAYRA_IN_PROCESS = f"{WAYRA} in process"
WAYRA_IN_FLOAT8 = f"{WAYRA} in float8"

TABLE_HEADER = (
    "| Workload | System | Median | Range | Of the limit | Off by (median, max) |\n"
    "|---|---|--:|--:|--:|--:|"
)
_WAYRA_COLOR = "#c2410c"
_PEER_COLOR = "#94a3b8"


@dataclass
class Row:
    """One figure, measured over several runs. The field names are the keys of benchmark.json.

    Attributes:
        workload: The job that was measured, such as "documents, SmolLM2-135M".
        system: What did the job, with any setting in brackets, such as "Wayra (cuda)".
        unit: The unit of `median`, `least` and `most`, such as "tokens/s".
        median, least, most: The median, the minimum and the maximum over the runs.
        share_of_limit: The FLOP/s that the median rate amounts to, as a share of the FLOP/s of a
            large matrix product on the same device. It is None if the job's FLOPs are unknown.
        median_difference, largest_difference: How far the scores are from those of transformers
            in float32, in log perplexity or in probability. They are None if none were compared.
    """

    workload: str
    system: str
    unit: str
    median: float
    least: float
    most: float
    share_of_limit: float | None = None
    median_difference: float | None = None
    largest_difference: float | None = None

    @classmethod
    def from_runs(cls, workload: str, system: str, unit: str, values: Sequence[float]) -> Self:
        """Summarize one value from each run."""
        return cls(workload, system, unit, statistics.median(values), min(values), max(values))

    @property
    def is_wayra(self) -> bool:
        return self.system.startswith(WAYRA)

    @property
    def short_system(self) -> str:
        """The name of the system without the setting in brackets."""
        return self.system.partition(" (")[0]


def table_line(row: Row) -> str:
    """Format a row as a line of the Markdown table that `TABLE_HEADER` begins."""
    median = f"{_format_number(row.median)} {row.unit}"
    spread = share = differences = ""
    if row.least < row.most:
        spread = f"{_format_number(row.least)} to {_format_number(row.most)}"
    if row.share_of_limit:
        share = f"{row.share_of_limit:.0%}"
    if row.largest_difference:
        differences = f"{row.median_difference:.1e}, {row.largest_difference:.1e}"
    cells = (row.workload, row.system, median, spread, share, differences)
    return f"| {' | '.join(cells)} |"


def in_process_beside_served(rows: list[Row]) -> Iterator[str]:
    """Yield a line that compares the two medians of each workload that Wayra ran both ways."""
    served_rows = {row.workload: row for row in rows if row.short_system == WAYRA}
    for row in rows:
        if row.short_system == WAYRA_IN_PROCESS and row.workload in served_rows:
            served = served_rows[row.workload].median
            yield (
                f"{row.workload}: {_format_number(row.median)} {row.unit} in process, "
                f"{_format_number(served)} served (a ratio of {row.median / served:.2f})"
            )


def plot(rows: list[Row], hardware: str, path: Path) -> None:
    """Save a bar chart of the throughput rows, with a panel for each workload and Wayra on top."""
    from matplotlib.figure import Figure  # optional, and needed only for --out

    rates = [row for row in rows if row.share_of_limit]
    rates.sort(key=lambda row: (row.workload, not row.is_wayra, -row.median))
    panels = [list(panel) for _, panel in groupby(rates, key=lambda row: row.workload)]
    if not panels:
        return
    figure = Figure(figsize=(8, 0.6 + 0.4 * len(panels) + 0.27 * len(rates)), layout="constrained")
    figure.suptitle(f"From strings to scores, on {hardware}")
    bar_counts = [len(panel) for panel in panels]
    all_axes = figure.subplots(len(panels), squeeze=False, height_ratios=bar_counts).flat
    for axes, panel in zip(all_axes, panels, strict=True):
        bars = axes.barh(
            [row.short_system for row in panel],
            [row.median for row in panel],
            color=[_WAYRA_COLOR if row.is_wayra else _PEER_COLOR for row in panel],
        )
        axes.bar_label(bars, [_format_number(row.median) for row in panel], padding=3)
        title = f"{panel[0].workload}: {panel[0].unit}"
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _format_number(value: float) -> str:
    """Round to three significant digits, as in "41,100" and "1.39 M"."""
    rounded = float(f"{value:.3g}")
    if rounded >= 1e6:
        return f"{rounded / 1e6:.2f} M"
    return f"{rounded:,g}"
