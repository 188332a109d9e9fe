"""How a text's tokens are cut into windows."""

from dataclasses import dataclass

import numpy as np

from wayra_core.arrays import Array, counting


@dataclass(frozen=True, slots=True)
class Windows:
    """Window `i` reads `length[i]` tokens of `text[i]` from `start[i]`, each predicting the next.

    Only its last `scored[i]` predictions count.
    """

    text: Array
    start: Array
    length: Array
    scored: Array

    def take(self, which: Array) -> "Windows":
        return Windows(self.text[which], self.start[which], self.length[which], self.scored[which])


def count(given: Array, scored: Array, window: int, stride: int) -> Array:
    """Windows for each text, which has `given` tokens of prefix or context, then `scored` more."""
    remaining = np.maximum(given + scored - _first_end(given, window, stride), 0)
    return np.where(scored > 0, 1 - (-remaining // stride), 0)


def cut(given: Array, scored: Array, window: int, stride: int) -> Windows:
    """Score every token once. Each window reaches as far back as it can, the last one too."""
    counts = count(given, scored, window, stride)
    text, step = np.arange(len(counts)).repeat(counts), counting(counts)
    planned_end = _first_end(given, window, stride)[text] + step * stride
    begin = np.where(step == 0, given[text], planned_end - stride)
    end = np.minimum(planned_end, (given + scored)[text])
    start = np.maximum(end - 1 - window, 0)
    return Windows(text, start, end - 1 - start, end - begin)


def _first_end(given: Array, window: int, stride: int) -> Array:
    return np.maximum(window + 1, given + stride)
