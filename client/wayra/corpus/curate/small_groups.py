"""Telling the user of groups that have too few rows for a rule's percentiles.

A group is the rows that share a value of the `--by` field. Percentiles are by the nearest rank, so
with fewer than 10 rows the 90th is the highest score, and the 10th is the lowest. Such a group is
still cut there, whether the rule is run at once or saved.
"""

import math
from fractions import Fraction

from wayra.corpus.curate.cutoffs import GroupCutoffs, Rule
from wayra.corpus.curate.filter_summary import list_groups


def describe_small_groups(cutoffs: GroupCutoffs, *, is_saved: bool) -> str | None:
    """Say which groups are too small, how many rows they need, and what becomes of them.

    `is_saved` says that the cut-offs are for other rows too, so that these rows are a sample.
    """
    rule = cutoffs.rule
    percentiles = [percent for percent in rule.percentiles if 0 < percent < 100]
    if not percentiles:
        return None
    percent = max(percentiles, key=_rows_needed)
    needed = _rows_needed(percent)
    counts = {name: count for name, count in cutoffs.row_counts.items() if 0 < count < needed}
    if not counts:
        return None

    if rule.by:
        sizes = list_groups([f'"{name}" has {count:,}' for name, count in counts.items()])
        sizes = f"in the sample {sizes}" if is_saved else sizes
    else:
        sizes = f"the {'sample' if is_saved else 'input'} has {sum(counts.values()):,}"
    end = "highest" if percent >= 50 else "lowest"
    if is_saved:
        consequence = "which is a rough cut-off for other rows; choose it on a larger sample"
    else:
        consequence = f"so {_effect(rule, percent)}"
    return (
        f"percentile {percent:g} needs at least {needed:,} ranked rows, and {sizes}; there it is "
        f"simply the {end} score, {consequence}"
    )


def _rows_needed(percent: float) -> int:
    """Return the size at which the smaller side of a percentile comes to one whole row."""
    exact = Fraction(str(percent))  # as floats, 100 - 99.9 is less than 0.1
    return math.ceil(100 / min(exact, 100 - exact))


def _effect(rule: Rule, percent: float) -> str:
    """Say what a percentile does to a group that is too small for it."""
    if percent == rule.high_percentile:
        return "it drops no row" if percent >= 50 else f"it keeps more than {percent:g}%"
    if percent == rule.low_percentile:
        return "it keeps no row" if percent >= 50 else f"it drops more than {percent:g}%"
    return f'more than {percent:g}% of the rows are "head"'
