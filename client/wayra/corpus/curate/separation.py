"""How well a score separates true rows from false ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wayra.corpus.curate.scores import Floats, Measure, require_few, scan
from wayra.corpus.read import readers
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.terminal import printable

_LABELS = dict.fromkeys(("true", "yes", "1", "1.0"), 1.0)
_LABELS |= dict.fromkeys(("false", "no", "0", "0.0"), 0.0) | {"": np.nan}


@dataclass(frozen=True)
class BinaryMetrics:
    """The first three are None unless both labels occur."""

    auc: float | None
    """The chance that a true row scores above a false one; a tie counts half."""
    threshold: float | None
    """Calling the rows that score this or more true gives the best balanced accuracy."""
    balanced_accuracy: float | None
    rows: int
    true: int
    false: int
    skipped: int
    """For having no score or no label."""


def separation(scores: Floats, labels: Floats) -> BinaryMetrics:
    known = ~np.isnan(scores) & ~np.isnan(labels)
    values, which = np.unique(scores[known], return_inverse=True)
    true, false = (np.bincount(which[labels[known] == each], None, len(values)) for each in (1, 0))
    counts = len(which), int(true.sum()), int(false.sum()), int((~known).sum())
    if not (true.any() and false.any()):
        return BinaryMetrics(None, None, None, *counts)
    true, false = true / true.sum(), false / false.sum()
    false_below, true_below = false.cumsum() - false, true.cumsum() - true
    balanced = (1 - true_below + false_below) / 2
    best = balanced.argmax()
    auc = min(float(true @ (false_below + false / 2)), 1.0)
    return BinaryMetrics(auc, float(values[best]), float(balanced[best]), *counts)


def evaluate(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    measure: Measure,
    label: Field,
    quiet: bool,
) -> tuple[BinaryMetrics, dict[str, BinaryMetrics]]:
    """Of all rows, and of each group of `--by`."""
    groups: defaultdict[str, list[Floats]] = defaultdict(list)
    for rows, source in scan(sources, replace(read_options, fields_only=True), quiet):
        scores = measure.scores(rows, source)
        pairs = np.stack([scores.values, _labels(rows, label, source.label)])
        for name, members in scores.groups.items():
            groups[name].append(pairs[:, members])
        require_few(len(groups))
    whole = {name: np.hstack(parts) for name, parts in sorted(groups.items())}
    overall = separation(*np.hstack([np.empty((2, 0)), *whole.values()]))
    if overall.auc is None:
        raise InputError(
            f'"{label.path}" must be true in some scored rows and false in others, but '
            f"{overall.true:,} are true and {overall.false:,} false"
        )
    by_group = whole if measure.by else {}
    return overall, {name: separation(*pairs) for name, pairs in by_group.items()}


def _labels(rows: Rows, field: Field, where: str) -> Floats:
    def number(value: Any, place: int) -> float:
        word = "" if value is None or value is ABSENT else str(value).strip().lower()
        if word not in _LABELS:
            found = f'{where}, {rows.unit} {place}: "{field.path}" is {value!r:.40}'
            raise InputError(printable(f"{found}, not true or false"))
        return _LABELS[word]

    return np.fromiter(map(number, rows.values(field), rows.row_numbers), np.float64, len(rows))
