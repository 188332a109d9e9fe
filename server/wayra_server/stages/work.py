"""What a request becomes once it is tokenized."""

from collections.abc import Callable
from dataclasses import dataclass, field

from wayra_server.arrays import Array, Tensors
from wayra_server.packed import Packed


@dataclass(frozen=True, slots=True)
class Work:
    lengths: Array
    """Tokens in each sequence that the model must see."""
    counts: Array
    """Outputs that each sequence gives."""
    gather: Callable[[Array], Packed]
    """Writes out the chosen sequences. They may overlap, so all at once could be very large."""
    layout: Array
    """An int64 table: what the reducer needs to fold outputs back into texts."""
    outputs: Tensors = field(default_factory=dict)
    """Results that need no model."""
