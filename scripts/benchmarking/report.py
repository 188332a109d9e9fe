"""The benchmark's table and plot."""

from itertools import groupby
from pathlib import Path

from benchmarking.timing import Row

HEADER = (
    "| Workload | System | Median | Range | Of the limit | Off by (median, max) |\n"
    "|---|---|--:|--:|--:|--:|"
)


def line(row: Row) -> str:
    cells = (
        row.workload,
        row.system,
        f"{_number(row.median)} {row.unit}",
        f"{_number(row.least)} to {_number(row.most)}" if row.least < row.most else "",
        f"{row.share_of_limit:.0%}" if row.share_of_limit else "",
        f"{row.median_difference:.1e}, {row.largest_difference:.1e}"
        if row.largest_difference
        else "",
    )
    return f"| {' | '.join(cells)} |"


def plot(rows: list[Row], hardware: str, path: Path) -> None:
    from matplotlib.figure import Figure

    rates = sorted((row for row in rows if row.share_of_limit), key=lambda row: row.workload)
    panels = [(name, list(group)) for name, group in groupby(rates, lambda row: row.workload)]
    if not panels:
        return
    figure = Figure(figsize=(8, 0.6 + 1.5 * len(panels)), layout="constrained")
    figure.suptitle(f"From strings to scores, on {hardware}")
    for axes, (name, group) in zip(
        figure.subplots(len(panels), squeeze=False).flat, panels, strict=True
    ):
        bars = axes.barh(
            [row.system.partition(" (")[0] for row in group],
            [row.median for row in group],
            color=["#c2410c" if row.system.startswith("Wayra") else "#94a3b8" for row in group],
        )
        axes.bar_label(bars, [_number(row.median) for row in group], padding=3)
        axes.set_title(f"{name}: {group[0].unit}", loc="left", fontsize=10, fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _number(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded / 1e6:.2f} M" if rounded >= 1e6 else f"{rounded:,g}"
