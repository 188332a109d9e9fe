#!/usr/bin/env python3
"""Measure how closely quick perplexities, from a student or in float8, follow the exact ones.

    wayra score texts.jsonl -o exact.jsonl
    wayra score texts.jsonl --model student/ -o quick.jsonl
    scripts/compare_scores.py exact.jsonl quick.jsonl --by lang

The two files must have the same rows in the same order. The result is a Markdown table of the
difference in log perplexity, Spearman's correlation, and the share of rows that a cut at some
percentiles would treat otherwise. A row that lacks either score is left out, and counted.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from json_rows import read_rows
from wayra.protocol.schema import Array
from wayra_core.training.figures import same_side, spearman

PERCENTILES = (30, 60, 95)
HEADINGS = (
    "Texts",
    "Count",
    "Spearman",
    "Difference: mean, median size, largest size",
    *(f"Treated otherwise at the {percentile}th" for percentile in PERCENTILES),
)


def compare(exact: Array, quick: Array) -> list[str]:
    """Return the table's cells, after the first, for two arrays of log perplexities."""
    sizes = np.abs(quick - exact)
    return [
        f"{len(exact):,}",
        f"{spearman(exact, quick):.4f}" if len(exact) > 1 else "",
        f"{(quick - exact).mean():+.4f}, {np.median(sizes):.4f}, {sizes.max():.4f}",
        *(f"{1 - same_side(exact, quick, percentile):.1%}" for percentile in PERCENTILES),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("exact", type=Path, help="JSON Lines from `wayra score`")
    parser.add_argument("quick", type=Path, help="the same rows, scored in another way")
    parser.add_argument("--by", metavar="FIELD", help="report each value of this field separately")
    parser.add_argument("--text-field", default="text", help="the field that was scored")
    args = parser.parse_args()

    fields = [args.text_field, "perplexity", *([args.by] if args.by else [])]
    exact_rows, quick_rows = read_rows(args.exact, fields), read_rows(args.quick, fields)
    if [row[args.text_field] for row in exact_rows] != [row[args.text_field] for row in quick_rows]:
        sys.exit(f"{args.exact} and {args.quick} don't have the same texts in the same order")
    # As a float, a null is NaN.
    exact = np.log(np.array([row["perplexity"] for row in exact_rows], float))
    quick = np.log(np.array([row["perplexity"] for row in quick_rows], float))
    has_both = np.isfinite(exact) & np.isfinite(quick)
    groups = np.array([str(row[args.by]) if args.by else "all" for row in exact_rows])

    print(f"| {' | '.join(HEADINGS)} |\n|---|{'--:|' * (len(HEADINGS) - 1)}")
    for group in np.unique(groups[has_both]):
        inside = has_both & (groups == group)
        print(f"| {group} | {' | '.join(compare(exact[inside], quick[inside]))} |")
    if not has_both.all():
        print(f"\nRows that lack a score: {(~has_both).sum():,}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"error: {error}")
