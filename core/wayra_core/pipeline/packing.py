"""How sequences are laid into the `[rows, width]` tensors that a forward model takes."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wayra_core.arrays import Array, Tensors, ranges, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.packed import PADDING, Packed

_LIKE_LENGTH = 0.6


@dataclass(frozen=True, slots=True)
class Placement:
    rows: int
    width: int
    offsets: Array
    """Each sequence's first slot, counting row after row."""

    def write(self, batch: Packed, spec: ModelSpec) -> tuple[Tensors, Array]:
        """The model's inputs, and where in its flattened output each value that counts will be."""
        slots = ranges(self.offsets, batch.lengths)
        table = np.empty((3, self.rows * self.width), spec.type_of(spec.inputs[1]))
        for row, padding, values in zip(table, PADDING, batch.table, strict=True):
            row.fill(padding)
            row[slots] = values
        planes = list(table.reshape(3, self.rows, self.width))
        output_slots = slots[batch.has_output]
        if spec.padded:
            planes = [planes[0], (planes[1] >= 0).astype(spec.input_type)]
            output_slots //= self.width
        elif batch.contents is not None:
            contents = np.zeros((table.shape[1], spec.token_width), spec.input_type)
            contents[slots] = batch.contents
            planes = [contents.reshape(self.rows, self.width, -1), planes[1]]
        return dict(zip(spec.inputs, planes, strict=True)), output_slots.astype(np.int32)


def place(spec: ModelSpec, lengths: Array) -> Placement | None:
    """The narrowest shape of the model's that holds these sequences, if one does."""
    total = int(lengths.sum())
    if total > spec.capacity:
        return None
    if spec.ragged:
        # Rows mean nothing to the engine. They let Triton, which counts rows, bound the tokens.
        rows = max(-(-total // spec.widths[-1]), 1)
        return Placement(rows, max(-(-total // rows), 1), starts_of(lengths))
    for width in spec.widths[bisect_left(spec.widths, lengths.max(initial=0)) :]:
        if total <= width * spec.max_rows:
            found = one_a_row(lengths, width) if spec.padded else pack(lengths, width)
            if found.rows <= spec.max_rows:
                return found
    return None


def one_a_row(lengths: Array, width: int) -> Placement:
    return Placement(max(len(lengths), 1), width, np.arange(len(lengths)) * width)


def pack(lengths: Array, width: int) -> Placement:
    """Open each row with the longest sequences left, and fill it up with the shortest."""
    order = np.argsort(-lengths, kind="stable")
    edges = np.concatenate([[0], lengths[order].cumsum()])
    offsets = np.empty_like(lengths)
    first, last, rows = 0, len(lengths), 0
    while first < last:
        long_end = min(int(edges.searchsorted(edges[first] + width, "right")) - 1, last)
        used = edges[long_end] - edges[first]
        short_start = max(int(edges.searchsorted(edges[last] - (width - used))), long_end)
        offsets[order[first:long_end]] = rows * width + edges[first:long_end] - edges[first]
        offsets[order[short_start:last]] = (
            rows * width + used + edges[short_start:last] - edges[short_start]
        )
        first, last, rows = long_end, short_start, rows + 1
    return Placement(max(rows, 1), width, offsets)


def slices(spec: ModelSpec, lengths: Array, budget: int) -> Iterator[tuple[Array, Placement]]:
    """Any number of sequences, as groups of about `budget` tokens that each fit the model."""
    for chosen in groups(lengths, budget, _LIKE_LENGTH if spec.padded else 0):
        waiting = [chosen]
        while waiting:
            chosen = waiting.pop()
            if placement := place(spec, lengths[chosen]):
                yield chosen, placement
            else:
                waiting += np.array_split(chosen, 2)


def groups(lengths: Array, budget: int, likeness: float, short: int = 16) -> Iterator[Array]:
    """Sequences, longest first, in groups whose shortest is `likeness` of their longest or more.

    All those of up to `short` tokens count as alike.
    """
    order = np.argsort(-lengths, kind="stable")
    negated = -lengths[order]
    edges = np.concatenate([[0], lengths[order].cumsum()])
    first = 0
    while first < len(order):
        longest = -int(negated[first])
        shortest = int(longest * likeness) if longest > short else 0
        alike = int(negated.searchsorted(-shortest, "right"))
        within_budget = int(edges.searchsorted(edges[first] + budget, "right")) - 1
        last = max(min(alike, within_budget), first + 1)
        yield order[first:last]
        first = last
