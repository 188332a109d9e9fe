"""`BatchResult`: the outcome of one request, with its results still in arrays.

Every call is cut into requests. `client.iter_batches` yields these as they are, and the client's
other methods make a result object from each of their rows.
"""

from dataclasses import dataclass

from wayra.protocol.errors import InputError
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Tensors


@dataclass(slots=True)
class BatchResult:
    """The outcome for the items from `start` to `start + size` of a call."""

    start: int
    """The index in the whole call of this batch's first item."""
    size: int
    """How many items the batch covers, counting those that have an error."""
    outputs: Tensors
    """Arrays by output name, with a row for each item that has no error. Empty if all have one."""
    errors: dict[int, InputError]
    """Why an item has no row, by its index in the whole call."""
    model: ModelInfo
    """The model that gave these results."""

    @property
    def row_count(self) -> int:
        """The number of items that have a row in `outputs`."""
        return self.size - len(self.errors)

    def raise_first_error(self) -> None:
        """Raise the `InputError` of the first item that has one, if any has."""
        if self.errors:
            raise self.errors[min(self.errors)]
