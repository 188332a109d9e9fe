"""Measuring how well a score separates the rows labelled true from those labelled false.

`wayra evaluate` prints these metrics, and the scripts that judge the junk signal and the grounding
check use them too. A high score is taken to predict "true".
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class BinaryMetrics:
    """The quality of a score as a binary classifier.

    The first five fields are None unless both labels occur. The fields' names are the keys that
    `wayra evaluate --json` prints, so they must not change.
    """

    auc: float | None = None
    """The probability that a true row scores above a false one. A tie counts half."""
    threshold: float | None = None
    """This score and those above it count as "true". By default it is the best threshold."""
    balanced_accuracy: float | None = None
    """The mean of the two recalls."""
    recall_of_true: float | None = None
    """The share of the true rows that score at or above `threshold`."""
    recall_of_false: float | None = None
    """The share of the false rows that score below `threshold`."""
    rows: int
    """The number of rows that have both a score and a label."""
    true: int
    """The number of those rows that are labelled true."""
    false: int
    """The number of those rows that are labelled false."""
    skipped: int
    """The number of rows that lack a score or a label."""


def binary_metrics(
    scores: NDArray[np.float64], labels: NDArray[np.float64], threshold: float | None = None
) -> BinaryMetrics:
    """Compare scores with labels of 1.0 (true) and 0.0 (false). A row with a NaN is skipped.

    Without a `threshold`, it takes the score that gives the best balanced accuracy.
    """
    is_usable = ~np.isnan(scores) & ~np.isnan(labels)
    labels = labels[is_usable]

    # Every distinct score is a candidate threshold. The arrays below have an entry for each one,
    # in ascending order.
    thresholds, threshold_index = np.unique(scores[is_usable], return_inverse=True)
    true_counts = np.bincount(threshold_index[labels == 1], minlength=len(thresholds))
    false_counts = np.bincount(threshold_index[labels == 0], minlength=len(thresholds))
    totals = {
        "rows": len(labels),
        "true": int(true_counts.sum()),
        "false": int(false_counts.sum()),
        "skipped": len(scores) - len(labels),
    }
    if totals["true"] == 0 or totals["false"] == 0:
        return BinaryMetrics(**totals)

    # These are the shares of the true rows, and of the false rows, at and below each threshold.
    true_at = true_counts / totals["true"]
    false_at = false_counts / totals["false"]
    true_below = true_at.cumsum() - true_at
    false_below = false_at.cumsum() - false_at

    auc = float(true_at @ (false_below + false_at / 2))
    if threshold is None:
        threshold = float(thresholds[(1 - true_below + false_below).argmax()])
    recall_of_true = float(true_counts[thresholds >= threshold].sum() / totals["true"])
    recall_of_false = float(false_counts[thresholds < threshold].sum() / totals["false"])
    return BinaryMetrics(
        auc=min(auc, 1.0),  # rounding can take the sum just above 1
        threshold=threshold,
        balanced_accuracy=(recall_of_true + recall_of_false) / 2,
        recall_of_true=recall_of_true,
        recall_of_false=recall_of_false,
        **totals,
    )
