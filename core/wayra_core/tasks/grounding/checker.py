"""The contract of a *checker*, which uses one kind of model to check an answer against its sources.

A checker works in two steps, so that many answers can share the model's batches. It is first given
a `Case`, which is one answer with its sources, and plans the sequences that the model must read.
Once the model has run, it turns the logits of those sequences into the answer's verdict.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wayra.protocol.grounding import Grounding
from wayra_core.arrays import Array
from wayra_core.pipeline.task import Workload
from wayra_core.tasks.grounding.case import Case

MIN_SOURCE_TOKENS = 8
"""An item is refused if its claim or question leaves the sources fewer tokens of a sequence."""


@dataclass(frozen=True, slots=True)
class PreparedCheck:
    """The sequences for one answer, and the function that makes its verdict."""

    work: Workload
    verdict: Callable[[Array, float], Grounding]
    """Takes the model's logits for `work`, and the threshold from which a score is supported."""


Checker = Callable[[Case], PreparedCheck | None]
"""Takes a case, and returns None if the model has nothing to read for it."""


def second_class_probability(logits: Array) -> Array:
    """Return the softmax probability of class 1, for logits of the shape `[rows, 2]`."""
    probabilities: Array = np.exp(-np.logaddexp(logits[:, 0] - logits[:, 1], 0))
    return probabilities
