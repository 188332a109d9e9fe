"""What a task is to the server, and what it makes of a request."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from wayra.protocol.schema import Schema
from wayra_server.arrays import Array, Tensors
from wayra_server.manifest import Head, ModelSpec
from wayra_server.packed import Packed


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
    layout_columns: int
    reduce: Callable[[ModelSpec, Array, Array], Tensors]
    """The results, from a layout and the model's outputs."""
    probes: Callable[[ModelSpec, Any], Iterator[list[str]]]
    """Items for the self-check."""
    expected: Callable[[ModelSpec, Array], Any]
    """The schema's measure of one probe, from the plain model's outputs."""
    labels: Callable[[str, list[str], Sequence[str] | None], list[str]] = lambda _, own, __: own
    """Names for a model's classes, from its own or from those that the user gave."""
    estimator: "Task | None" = None
    """The task as a ready-made graph of padded rows does it."""
    student: "Task | None" = None
    """The task as a student does it."""
    block_values: int = 0
