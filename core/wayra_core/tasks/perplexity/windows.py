"""Cuts each item's tokens into windows that fit a language model, so that each is scored once.

An item has some *given* tokens, which are only read (a beginning-of-sequence token, a context, or
both), and then its *target* tokens, which are scored. A window reads up to `window` tokens, and
each of those predicts the next. The first window scores all the targets that it can hold, and at
least `stride` of them even if part of a long context must go. Each later window scores the next
`stride` targets. Every window, the last one too, reads as far back as it can.

With 1 given token, 7 targets, a window of 4 and a stride of 2:

    reads tokens 0 to 3, and scores tokens 1 to 4
    reads tokens 2 to 5, and scores tokens 5 and 6
    reads tokens 3 to 6, and scores token 7

A model whose tokenizer adds a beginning-of-sequence token depends on it. `prepare` then puts that
token in the place of the first one that a window reads, which is never one that the window scores.
"""

from dataclasses import dataclass

import numpy as np

from wayra_core.arrays import Array, positions_within


@dataclass(frozen=True, slots=True)
class Windows:
    """The windows of all a request's items, in order. Each array has a value for each window."""

    item: Array
    """The index of the window's item."""
    start: Array
    """The first token that the window reads, counted from the item's first given token."""
    length: Array
    """The number of tokens that the window reads."""
    n_scored: Array
    """The number of predictions that count, which are the window's last ones."""

    def take(self, mask: Array) -> "Windows":
        """Return the windows for which the mask is true."""
        return Windows(self.item[mask], self.start[mask], self.length[mask], self.n_scored[mask])


def count_windows(given_lengths: Array, target_lengths: Array, window: int, stride: int) -> Array:
    """Return the number of windows that each item needs, which is 0 if it has no targets."""
    first_end = _first_window_end(given_lengths, window, stride)
    remaining = np.maximum(given_lengths + target_lengths - first_end, 0)
    later_windows = (remaining + stride - 1) // stride
    return np.where(target_lengths > 0, 1 + later_windows, 0)


def cut_windows(given_lengths: Array, target_lengths: Array, window: int, stride: int) -> Windows:
    """Return the windows of items that have these numbers of given and target tokens."""
    n_windows = count_windows(given_lengths, target_lengths, window, stride)
    item = np.arange(len(n_windows)).repeat(n_windows)
    step = positions_within(n_windows)

    # A window scores the tokens from `scored_start` up to, but not including, `scored_end`.
    planned_end = _first_window_end(given_lengths, window, stride)[item] + step * stride
    scored_start = np.where(step == 0, given_lengths[item], planned_end - stride)
    scored_end = np.minimum(planned_end, (given_lengths + target_lengths)[item])

    read_end = scored_end - 1  # the last token is predicted, but not read
    start = np.maximum(read_end - window, 0)
    return Windows(item, start, length=read_end - start, n_scored=scored_end - scored_start)


def _first_window_end(given_lengths: Array, window: int, stride: int) -> Array:
    """Return the index after the last token that each item's first window could score."""
    return np.maximum(window + 1, given_lengths + stride)
