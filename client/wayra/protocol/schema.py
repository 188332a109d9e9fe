"""`Schema`, the description of a task that the client, the core and Triton's configs all follow.

A task takes a list of items. Each item has one string for each of the task's text inputs, such as a
premise and a hypothesis, and gets one row of each of its results. A request also has options, which
apply to all its items. Each task subclasses `Schema` in a module of its own beside this one.

Triton is the inference server that Wayra runs on. The self-check scores a few stored items when a
model is loaded, and compares the results with references. A model's fingerprint is a hash of what
decides its scores, and its window is the most tokens that it reads at once.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wayra.protocol.info import ModelInfo

Array: TypeAlias = NDArray[Any]
Tensors: TypeAlias = dict[str, Array]
"""The inputs or the outputs of a request, by name."""
Options: TypeAlias = Mapping[str, float]
"""The options that a call has set, by name. One that is unset or False is absent."""
Row: TypeAlias = tuple[bytes, ...]
"""The texts of one item, in UTF-8."""
Span = tuple[int, int]
"""`(start, end)` in characters, as in `text[start:end]`."""


@dataclass(frozen=True, slots=True)
class Tensor:
    """The declaration of one input or output."""

    name: str
    dtype: str = "string"
    """Either "string", or the name of a numpy type."""
    dims: tuple[int, ...] = (-1,)
    """The shape, with -1 for a size that varies."""
    about: str = ""
    """The help for its command-line flag, and the comment in Triton's config."""
    optional: bool = False
    smallest: str = "a"
    """For a text input, a short valid value, which a server sends to try its own model."""


def option(name: str, dtype: str, about: str) -> Tensor:
    """Declare an option, which is an optional input with a single value."""
    return Tensor(name, dtype, (1,), about, optional=True)


def spans(array: Array) -> Iterator[Span]:
    """Turn an `[n, 2]` array into tuples, several times as fast as a loop over its rows."""
    return zip(*array.T.tolist(), strict=True)


FINGERPRINT = Tensor("fingerprint", "uint8", (8,), "equal on servers whose scores are comparable")
"""An output of every answer, by which the client notices that the model has changed."""
REPLICA = Tensor("replica", "uint8", (8,), "differs between servers, to tell those behind one name")
"""An output by which the client counts the replicas, and spreads a call's requests over them."""


class Schema(ABC):
    """A task's inputs and outputs, and how much work its items are."""

    name: str
    about: str
    default_model: str | None = None
    """The model used when none is named. A task without one is served only when one is named."""
    texts: tuple[Tensor, ...]
    options: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    """The outputs that every answer has, each with a row for each item."""
    details: tuple[Tensor, ...] = ()
    """The outputs that are filled only when an option asks for them."""
    stages: tuple[str, ...] = ("tokenize", "reduce", "forward", "sliced")
    """The parts of a built model, each of which has a folder and is a Triton model."""
    tolerances: Mapping[str, float] = {"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
    """For each dtype, how far `measure` may be from that of transformers in float32."""

    @abstractmethod
    def measure(self, results: Tensors) -> Array:
        """Pick from the results the numbers that the self-check compares with its references."""

    def item_cost(self, row: Row, options: Options, model: ModelInfo) -> int:
        """Estimate the work of one item, in bytes of plain text. Requests are cut by this."""
        return sum(map(len, row))

    def shared_cost(self, row: Row, previous_text: bytes, model: ModelInfo) -> int:
        """Estimate how much of an item's cost is saved because it follows a like item.

        `previous_text` is the last text of the item before it. Perplexity uses this for neighbours
        that have the same context, which the model reads only once.
        """
        return 0

    def sharing_allowance(self, model: ModelInfo) -> int:
        """Return how far a request may exceed its usual cost to keep sharing items together."""
        return 0

    def max_tokens_read(self, options: Options, window: int) -> float:
        """Return the most tokens of one item that the model will read."""
        return math.inf

    def passes_per_token(self, options: Options, window: int) -> float:
        """Return how many times each token goes through the model."""
        return 1

    def requested_details(self, options: Options) -> Sequence[str]:
        """Name the `details` that these options fill."""
        return ()

    def fingerprint(self, options: Options, model: ModelInfo) -> str:
        """Return the fingerprint that every answer to a request with these options must have."""
        return model.fingerprint

    def verdicts(self, results: Tensors) -> Mapping[str, int]:
        """Count an answer's items by verdict, if the server's metrics should show those."""
        return {}

    def direct_inputs(self) -> dict[str, tuple[str, ...]]:
        """Map each input tensor of the direct route to the names of one item's texts in it.

        The direct route is a server's quick way to score a small call, in a single process.
        """
        return {"texts": self.required}

    def gpu_concurrency(self) -> int:
        """Return how many requests must be in flight to keep one of a server's GPUs busy."""
        return 16

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The names of the text inputs that every item must have."""
        return tuple(text.name for text in self.texts if not text.optional)

    @cached_property
    def has_ensemble(self) -> bool:
        """Whether tokenizing and reducing can be separate stages. If not, "sliced" does both."""
        return "reduce" in self.stages

    @cached_property
    def takes_max_tokens(self) -> bool:
        """Whether a call can limit the tokens read. The user may then choose the window too."""
        return any(declared.name == "max_tokens" for declared in self.options)

    @cache  # noqa: B019  # schemas last as long as the process
    def record(self, label_count: int) -> np.dtype[Any]:
        """Return the numpy type that packs all of one item's results, and the fingerprint.

        The route for small calls answers with such records, since one tensor is quicker to send
        than several. A result's second dimension, where it varies, is the number of labels.
        """
        fields = []
        for result in self.results:
            dtype = "O" if result.dtype == "string" else result.dtype
            shape = tuple(label_count if size < 0 else size for size in result.dims[1:])
            fields.append((result.name, dtype, shape))
        return np.dtype([*fields, (FINGERPRINT.name, FINGERPRINT.dtype, FINGERPRINT.dims)])
