"""How a task is described. Triton's configs, the routes and the commands all follow from this."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pkgutil import resolve_name
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Tensors: TypeAlias = dict[str, Array]
Options: TypeAlias = Mapping[str, float]
Span = tuple[int, int]
"""`(start, end)` in characters: `text[start:end]`."""


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    dtype: str = "string"
    """Or a numpy type's name."""
    dims: tuple[int, ...] = (-1,)
    about: str = ""
    optional: bool = False
    smallest: str = "a"
    """For a text, a value that makes the model run."""


def option(name: str, dtype: str, about: str) -> Tensor:
    return Tensor(name, dtype, (1,), about, optional=True)


def spans(array: Array) -> Iterator[Span]:
    return zip(*array.T.tolist(), strict=True)


FINGERPRINT = Tensor("fingerprint", "uint8", (8,), "equal on servers whose scores are comparable")


@dataclass(frozen=True, kw_only=True, eq=False)
class Schema:
    name: str
    about: str
    default_model: str | None = None
    """Without one, the task is served only when a model is named."""
    texts: tuple[Tensor, ...]
    """An item has one value of each."""
    options: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    """A row for each item. Released clients know `record`, so a new output goes in `details`."""
    details: tuple[Tensor, ...] = ()
    details_by_option: Mapping[str, str] = field(default_factory=dict)
    """Those that have a row for each item, and so join the results, when an option is set."""
    measure: Callable[[Tensors], Array]
    """Of the results, the numbers that `tolerances` bound."""
    tolerances: Mapping[str, float]
    """For each dtype, the largest difference from float32 transformers."""
    limit_option: str | None = None
    """The option that keeps a text to one window. Such a task's window is the user's to choose."""
    truncates: bool = False
    """Whether no more than one window of an item is ever read."""
    labels_example: str | None = None
    """For a task whose checkpoints have classes, which the user may name."""
    formats: tuple[str, ...] = ()
    """The ways in which its checkpoints want their input, where there are several."""
    one_stage: bool = False
    """Whether its results need the texts again, so that the sliced model does all the work.

    An item can then fail alone, with its reason in a result named `error`.
    """
    borrows: str | None = None
    """The task whose default model serves this one too, unless it is given its own."""
    shared: str | None = None
    """The second text, if neighbouring items that have the same one can have it read once."""
    split_above: Callable[[Options], float] = lambda _: np.inf
    """The bytes past which an item's first text is read in passages, which costs much more."""
    rereads: Callable[[Options, int], float] = lambda *_: 1
    """How often a token passes through a model with this window."""

    @property
    def stages(self) -> tuple[str, ...]:
        return (
            ("forward", "sliced") if self.one_stage else ("tokenize", "reduce", "forward", "sliced")
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (f"{__package__}.{self.name}:SCHEMA",)

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.texts if not each.optional)

    def most_tokens(self, options: Options, window: int) -> float:
        """That are read of one item."""
        asked = options.get(self.limit_option or "", np.inf)
        return min(asked, window) if self.truncates else asked

    @cache  # noqa: B019  # schemas last as long as the process
    def record(self, labels: int) -> np.dtype[Any]:
        """The direct model's answer for one item. A result's free dimension is the labels."""
        sized = [
            (
                t.name,
                t.dtype.replace("string", "O"),
                tuple(labels if n < 0 else n for n in t.dims[1:]),
            )
            for t in self.results
        ]
        return np.dtype([*sized, (FINGERPRINT.name, FINGERPRINT.dtype, FINGERPRINT.dims)])
