"""`TaskCommand`: the part of a scoring command, such as `wayra nli`, that is its task's own.

Reading, resuming and writing are the same for every task, and are in `cli/score.py`. A subclass
adds its own flags, makes the task's items from rows, and makes the added columns from the results.
"""

import argparse
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from wayra import BatchResult, WayraClient
from wayra.cli import options
from wayra.cli.hints import Hints
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Schema, Tensors

if TYPE_CHECKING:
    from wayra.corpus.read.fields import Field
    from wayra.corpus.read.rows import Rows
    from wayra.corpus.signals.columns import Signals

UNSCORED = "unscored"
"""The counts have this key for the rows to which a student gave no score."""


class TaskCommand(ABC):
    """One run of a command, made from its parsed arguments. It is pickled for worker processes."""

    name: ClassVar[str]
    """The subcommand, such as "score"."""
    about: ClassVar[str]
    """Its one line of help."""
    schema: ClassVar[Schema]
    """The inputs, options and outputs of the task that it runs."""
    prefix_example: ClassVar[str] = "predicted_"
    """The `--prefix` that an error suggests when a row already has one of the added fields."""

    fields: dict[str, "Field"]
    """Where a row holds each of the task's texts, by the name of the task's input."""
    options: dict[str, Any]
    """The options for the task's requests."""

    @classmethod
    @abstractmethod
    def add_field_arguments(cls, group: argparse._ArgumentGroup) -> None:
        """Add the flags that say where a row holds its texts."""

    @classmethod
    @abstractmethod
    def add_scoring_arguments(cls, group: argparse._ArgumentGroup) -> None:
        """Add the flags that change the scores, or which of them are written."""

    @abstractmethod
    def __init__(self, args: argparse.Namespace) -> None: ...

    @abstractmethod
    def settings(self) -> dict[str, object]:
        """Return the flags that change the output. A resumed job must have the same."""

    @abstractmethod
    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        """Make the Arrow arrays to add, by field name, from results and the model's labels."""

    @abstractmethod
    def counts(self, results: Tensors, labels: list[str]) -> dict[str, float]:
        """Return what to sum over all rows for `summary`. The sums are stored to resume from."""

    @abstractmethod
    def summary(self, counts: Mapping[str, float]) -> str:
        """Describe the finished job in a few words. `counts` also has "rows"."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the texts in each of the items that `items` gives."""
        return tuple(self.fields)

    def method_settings(self, model: ModelInfo) -> dict[str, object]:
        """Return what decides this model's scores, besides its fingerprint and the flags.

        An example is the chat template. A resumed job must have the same, as with `settings`.
        """
        return {}

    def preview(self, rows: "Rows") -> None:  # noqa: B027
        """Look at the first rows, before any is scored. Most commands have no need to."""

    def notes(self) -> list[str]:
        """Return any further lines for the summary."""
        return []

    def hints(self, model: ModelInfo, hints: Hints) -> list[str]:
        """Return lines that say how to filter the rows, if the added fields could be misread."""
        return []

    def chats(self, rows: "Rows") -> dict[int, Any]:
        """Return the rows that are scored as chats, by index, each as a request carries it."""
        return {}

    def items(self, rows: "Rows") -> Iterable[Any]:
        """Give the task's item for each row: its one text, or a tuple of its texts."""
        return zip_columns([rows.values(field) for field in self.fields.values()])

    def call(
        self, client: WayraClient, items: Iterable[Any], model: str | None, are_chats: bool
    ) -> Iterator[BatchResult]:
        """Score the items lazily, and yield the results of each request.

        `model` chooses one of the task's served models, such as "es" for `--nli es=MODEL`, and None
        chooses the default. `are_chats` says that every item is the JSON of a chat.
        """
        inputs = self.schema.required if are_chats else self.inputs
        options = self.options | {"chat": True} if are_chats else self.options
        return client.iter_batches(self.schema.name, items, inputs=inputs, model=model, **options)

    def signals(self) -> "Signals | None":
        """Return the step that adds language, repetition and junk, if those were asked for."""
        return None

    @classmethod
    def add_option(cls, group: argparse._ArgumentGroup, name: str) -> None:
        """Add the flag for one of the schema's options, with the type and help declared there."""
        option = next(option for option in cls.schema.options if option.name == name)
        flag = options.flag(name)
        if option.dtype == "bool":
            group.add_argument(flag, action="store_true", help=option.about)
        elif option.dtype == "float32":
            group.add_argument(flag, type=float, metavar="X", help=option.about)
        else:
            group.add_argument(flag, type=options.positive_int, metavar="N", help=option.about)


def chosen_field(args: argparse.Namespace, name: str, *, required: bool = True) -> "Field":
    """Return the field that the flag `--NAME-field` chooses."""
    from wayra.corpus.read.fields import Field

    return Field(getattr(args, f"{name}_field"), f"--{name}-field", required)


def zip_columns(columns: list[list[Any]]) -> Iterable[Any]:
    """Give a lone column's values as they are, and those of several columns as tuples."""
    return columns[0] if len(columns) == 1 else zip(*columns, strict=True)
