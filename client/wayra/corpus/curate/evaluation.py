"""The work of `wayra evaluate`: comparing a corpus's scores with its true-or-false labels.

It reads one score and one label from each row, and measures how well the scores predict the labels
(AUC and balanced accuracy). It does so for all rows together, and for each group of rows that
share a value of the `--by` field.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wayra.corpus.curate.groups import check_group_count
from wayra.corpus.curate.metrics import BinaryMetrics, binary_metrics
from wayra.corpus.curate.scan import scan
from wayra.corpus.curate.scores import Floats, ScoreReader, row_location
from wayra.corpus.curate.spelling import parse_truth
from wayra.corpus.read import readers
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.terminal import printable

_NO_LABEL = ("", "nan")


def evaluate(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    score_reader: ScoreReader,
    label_field: Field,
    threshold: float | None,
    quiet: bool,
) -> tuple[BinaryMetrics, dict[str, BinaryMetrics]]:
    """Return the metrics of all rows, and those of each group by name if there is a `--by`.

    Without a `threshold`, each gets its best one. It is an `InputError` unless both labels occur
    among the scored rows.
    """
    # Each table has the shape [2, rows]: the scores, and then the labels.
    batch_tables: defaultdict[str, list[Floats]] = defaultdict(list)
    search = score_reader.field_search(label_field)
    for rows, source in scan(sources, replace(read_options, fields_only=True), quiet):
        search.add(rows, source)
        scores = score_reader.read(rows, source)
        table = np.stack([scores.values, _read_labels(rows, label_field, source)])
        for name, members in scores.groups.items():
            batch_tables[name].append(table[:, members])
        check_group_count(len(batch_tables))
    search.finish()
    group_tables = {name: np.hstack(batch_tables[name]) for name in sorted(batch_tables)}

    no_rows = np.empty((2, 0))  # np.hstack needs one array, and an empty corpus has no group
    all_scores, all_labels = np.hstack([no_rows, *group_tables.values()])
    overall = binary_metrics(all_scores, all_labels, threshold)
    if overall.auc is None:
        raise InputError(
            f'"{label_field.path}" must be true in some scored rows and false in others, but '
            f"{overall.true:,} are true and {overall.false:,} false"
        )

    by_group = {}
    if score_reader.group_field:
        for name, (group_scores, group_labels) in group_tables.items():
            by_group[name] = binary_metrics(group_scores, group_labels, threshold)
    return overall, by_group


def _read_labels(rows: Rows, field: Field, source: Source) -> Floats:
    """Return 1.0 for each true row, 0.0 for each false row, and NaN for a row with no label."""
    labels = []
    for index, value in enumerate(rows.values(field)):
        spelling = "" if value is None or value is ABSENT else str(value).strip().lower()
        label = np.nan if spelling in _NO_LABEL else parse_truth(spelling)
        if label is None:
            problem = f'"{field.path}" is {value!r:.40}, not true or false'
            raise InputError(printable(f"{row_location(rows, index, source)}: {problem}"))
        labels.append(label)
    return np.array(labels, np.float64)
