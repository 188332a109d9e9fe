"""Lays token sequences into the `[rows, width]` tensors that a forward model takes.

The runner and the engines call this before each forward pass. A *slot* is one cell of such a
tensor, counted row after row. The model's `ModelSpec` lists the allowed widths and the most rows,
and says which of three layouts the model takes:

- Padded (`spec.is_estimator`): each sequence has a row of its own, with an attention mask.
- Ragged (`spec.ragged`): sequences lie end to end, and may run on from one row into the next.
- Packed (neither): several sequences share a row, and none crosses the end of its row.

In the last two, the model tells sequences apart by their positions, which restart at 0.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wayra_core.arrays import Array, Tensors, ceil_div, concat_ranges, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.packed import PADDING, Packed

_MIN_PADDED_LENGTH_RATIO = 0.6
"""In a padded batch, the shortest sequence is at least this share of the longest."""


@dataclass(frozen=True, slots=True)
class Placement:
    """The shape of one batch's tensors, and where each sequence lies in them."""

    rows: int
    width: int
    offsets: Array
    """The first slot of each sequence."""

    def write(self, batch: Packed, spec: ModelSpec) -> tuple[Tensors, Array]:
        """Write the batch's tokens into their slots, and fill the other slots with padding.

        Returns the model's inputs by name, and the indices of the wanted values in the model's
        flattened output.
        """
        slots = concat_ranges(self.offsets, batch.lengths)
        # The three planes are token ids, positions, and either target ids or token types.
        table = np.empty((3, self.rows * self.width), spec.type_of(spec.inputs[1]))
        for plane, padding, values in zip(table, PADDING, batch.table, strict=True):
            plane.fill(padding)
            plane[slots] = values
        ids, positions, extras = table.reshape(3, self.rows, self.width)
        output_indices = slots[batch.has_output]

        if spec.is_estimator:
            attention_mask = (positions >= 0).astype(spec.input_type)
            inputs = [ids, attention_mask]
            output_indices //= self.width  # such a model gives one output for each row
        else:
            inputs = [ids, positions, extras]
        return dict(zip(spec.inputs, inputs, strict=True)), output_indices.astype(np.int32)


def fit_shape(spec: ModelSpec, lengths: Array) -> Placement | None:
    """Place sequences of these lengths in the narrowest of the model's shapes that holds them.

    Returns None if they don't fit into one forward pass.
    """
    total_tokens = int(lengths.sum())
    if total_tokens > spec.capacity:
        return None
    if spec.ragged:
        # Rows mean nothing to the engine. They let Triton, which counts rows, bound the tokens.
        rows = max(ceil_div(total_tokens, spec.widths[-1]), 1)
        width = max(ceil_div(total_tokens, rows), 1)
        return Placement(rows, width, starts_of(lengths))
    first_wide_enough = bisect_left(spec.widths, lengths.max(initial=0))
    for width in spec.widths[first_wide_enough:]:
        if total_tokens <= width * spec.max_rows:
            placement = one_per_row(lengths, width) if spec.is_estimator else pack(lengths, width)
            if placement.rows <= spec.max_rows:
                return placement
    return None


def one_per_row(lengths: Array, width: int) -> Placement:
    """Give each sequence a row of its own."""
    return Placement(max(len(lengths), 1), width, np.arange(len(lengths)) * width)


def pack(lengths: Array, width: int) -> Placement:
    """Pack sequences into few rows of this width, which must hold the longest.

    Each row starts with the longest sequences that are left, and is filled up with the shortest.
    For speed, the loop takes one turn for each row, however many sequences the row holds.
    """
    order = np.argsort(-lengths, kind="stable")
    cumulative = np.concatenate([[0], lengths[order].cumsum()])
    offsets = np.empty_like(lengths)
    first, stop = 0, len(lengths)  # `order[first:stop]` are the sequences without a row
    rows = 0
    while first < stop:
        row_start = rows * width

        long_stop = min(int(cumulative.searchsorted(cumulative[first] + width, "right")) - 1, stop)
        used = cumulative[long_stop] - cumulative[first]
        offsets[order[first:long_stop]] = (
            row_start + cumulative[first:long_stop] - cumulative[first]
        )

        free = width - used
        short_first = max(int(cumulative.searchsorted(cumulative[stop] - free)), long_stop)
        offsets[order[short_first:stop]] = (
            row_start + used + cumulative[short_first:stop] - cumulative[short_first]
        )

        first, stop = long_stop, short_first
        rows += 1
    return Placement(max(rows, 1), width, offsets)


def split_to_fit(
    spec: ModelSpec, lengths: Array, token_budget: int
) -> Iterator[tuple[Array, Placement]]:
    """Split any number of sequences into batches that each fit one forward pass.

    Yields each batch's sequence indices and its placement. A batch has about `token_budget`
    tokens, and is halved for as long as none of the model's shapes holds it.
    """
    min_length_ratio = _MIN_PADDED_LENGTH_RATIO if spec.is_estimator else 0
    for group in group_by_length(lengths, token_budget, min_length_ratio):
        pending = [group]
        while pending:
            indices = pending.pop()
            placement = fit_shape(spec, lengths[indices])
            if placement is None:
                pending += np.array_split(indices, 2)
            else:
                yield indices, placement


def group_by_length(
    lengths: Array, token_budget: int, min_length_ratio: float, short_tokens: int = 16
) -> Iterator[Array]:
    """Yield the indices of the sequences, longest first, in groups that need little padding.

    A group has at most `token_budget` tokens, unless it is a single sequence. Its shortest
    sequence is at least `min_length_ratio` of its longest, except that all sequences of up to
    `short_tokens` may go together.
    """
    order = np.argsort(-lengths, kind="stable")
    negated_lengths = -lengths[order]  # ascending, as `searchsorted` needs
    cumulative = np.concatenate([[0], lengths[order].cumsum()])
    first = 0
    while first < len(order):
        longest = -int(negated_lengths[first])
        shortest = int(longest * min_length_ratio) if longest > short_tokens else 0
        similar_stop = int(negated_lengths.searchsorted(-shortest, "right"))
        budget_stop = int(cumulative.searchsorted(cumulative[first] + token_budget, "right")) - 1
        stop = max(min(similar_stop, budget_stop), first + 1)
        yield order[first:stop]
        first = stop
