"""What a task is to the server, and what it makes of a request."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import numpy as np

from wayra.protocol.schema import Schema
from wayra_core.arrays import Array, Tensors, ranges, starts_of
from wayra_core.manifest import Head, ModelSpec
from wayra_core.packed import Packed


@dataclass(frozen=True, slots=True)
class Work:
    lengths: Array
    """Tokens in each sequence that the model must see."""
    counts: Array
    """Outputs that each sequence gives."""
    items: Array
    """The item that each sequence is of."""
    gather: Callable[[Array], Packed]
    """Writes out the chosen sequences. They may overlap, so all at once could be very large."""
    layout: Array
    """An int64 table: what the reducer needs to fold outputs back into texts."""
    outputs: Tensors = field(default_factory=dict)
    """Results that need no model."""
    finish: Callable[[Array], Tensors] | None = None
    """For a task of one stage, the results from the model's outputs, in the reducer's place."""
    background_tasks: Sequence[Callable[[], object]] = ()
    """What `finish` will need, and is spared if these are called while the model works."""
    apart: "Work | None" = None
    """Where a sequence is of several items, the same work with none that is."""

    @classmethod
    def of(cls, lengths: Array, counts: Array, gather: Callable[[Array], Packed]) -> Self:
        """For one item."""
        return cls(lengths, counts, np.zeros_like(lengths), gather, lengths[:0])

    @classmethod
    def joined(cls, works: Sequence["Work"], finish: Callable[[Array], Tensors]) -> Self:
        none = np.zeros(0, np.int64)
        lengths, counts, items = (
            np.concatenate([none, *(getattr(each, name) for each in works)])
            for name in ("lengths", "counts", "items")
        )
        firsts = np.cumsum([0, *(len(each.lengths) for each in works)])

        def gather(chosen: Array) -> Packed:
            rising = chosen[order := chosen.argsort()]
            shares = zip(
                works, firsts, np.split(rising, rising.searchsorted(firsts[1:])), strict=False
            )
            parts = [work.gather(some - first) for work, first, some in shares if some.size]
            whole = Packed(parts[0].head, np.hstack([each.table for each in parts]))
            return whole.take(ranges(starts_of(lengths[rising])[order.argsort()], lengths[chosen]))

        background_tasks = [chore for each in works for chore in each.background_tasks]
        return cls(
            lengths, counts, items, gather, none, finish=finish, background_tasks=background_tasks
        )


def _in_one_stage(*_: object) -> NoReturn:
    raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Task:
    schema: Schema
    head: Head
    window: int | None
    """The default, where the model's context allows it. None for what the checkpoint reads."""
    prepare: Callable[[ModelSpec, Any], Callable[[Tensors], Work]]
    """Given the model's `Tokenizer`, or None for a student; and so is `probes`."""
    prepared: tuple[str, ...] = ()
    """The outputs that come from `prepare`."""
    layout_columns: int = 0
    reduce: Callable[[ModelSpec, Array, Array], Tensors] = _in_one_stage
    """The results, from a layout and the model's outputs."""
    probes: Callable[[ModelSpec, Any], Iterator[list[str]]]
    """Items for the self-check."""
    expected: Callable[[ModelSpec, Array], Any] = _in_one_stage
    """The schema's measure of one probe, from the plain model's outputs."""
    labels: Callable[[str, list[str], Sequence[str] | None], list[str]] = lambda _, own, __: own
    """Names for a model's classes, from its own or from those that the user gave."""
    estimator: "Task | None" = None
    """The task as a ready-made graph of padded rows does it."""
    student: "Task | None" = None
    """The task as a student does it."""
    block_values: int = 0
    rereads: int = 1
    """About how often it reads each token of a request."""
    formats: Mapping[str, "Task"] = field(default_factory=dict)
    """The task as the checkpoints of each of the schema's formats do it."""
    format_of: Callable[[str, dict[str, Any]], str] = lambda *_: ""
    """By a checkpoint's name and config.json."""

    def in_format(self, name: str) -> "Task":
        return self.formats.get(name, self)
