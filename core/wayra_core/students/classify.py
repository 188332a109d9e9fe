"""The results of the `classify` task, from a student's sums.

The ratio of a text's two sums is the student's prediction. There are three kinds:

| The student learnt | Its labels | The prediction | Its scores |
|---|---|---|---|
| A field of numbers | The field's name | The number | The number |
| A field of true and false | `false`, `true` | The log-odds of `true` | Both probabilities |
| A target, with `--like` | `like` | The log-odds of the target | That probability |
"""

import numpy as np

from wayra_core.arrays import Array, Tensors, sigmoid
from wayra_core.manifest import ModelSpec


def results(sums: Array, spec: ModelSpec) -> Tensors:
    """Make the results. A text that the student can't score has NaN for every label."""
    prediction = sums[:, :1] / np.where(sums[:, 1:] > 0, sums[:, 1:], np.nan)
    if len(spec.labels) == 2:
        logits = np.hstack([np.where(np.isnan(prediction), np.nan, 0), prediction])
        scores = sigmoid(np.hstack([-prediction, prediction]))
    elif spec.problem_type == "multi_label_classification":
        logits, scores = prediction, sigmoid(prediction)
    else:
        logits = scores = prediction
    return {
        "scores": scores.astype(np.float32),
        "logits": logits.astype(np.float32),
        "truncated": np.zeros(len(sums), bool),
    }
