"""What a task's methods and command are made of.

A method is written once. It describes a `Call`, which the blocking client's `_run` finishes and
the asyncio client's awaits. Its overloads on `Sync` and `Async` tell a type checker so.
"""

from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any, Protocol, TypeAlias, TypedDict, TypeVar

from wayra.protocol.errors import InputError, ServerError
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Schema, Tensors
from wayra.transport.batching import Job, ordered
from wayra.transport.retry import NO_SUCH_MODEL
from wayra.transport.session import Part

T = TypeVar("T")
Texts = str | Iterable[str]
Later: TypeAlias = Coroutine[Any, Any, T]
_ABSENT = object()


class Named(TypedDict, total=False):
    """The option that every call has: which of the task's models answers."""

    model: str | None


class Sync(Protocol):
    def __enter__(self) -> object: ...


class Async(Protocol):
    async def __aenter__(self) -> object: ...


@dataclass(frozen=True, slots=True)
class Call:
    """A job, how each part is read as it arrives, and how the readings become the result."""

    job: Job
    read: Callable[[Part], Any]
    collect: Callable[[list[Any]], Any]
    blame: Callable[[InputError, int], InputError] | None = lambda error, _: error
    """Restates an item's error in the caller's terms. None leaves errors to `read`."""
    slow_items: bool = False
    """Whether making the items would hold up an event loop."""
    instead: "Callable[[], Call] | None" = None
    """What to do if a replica lacks the job's model."""

    def absorb(self, part: Part) -> Any:
        if self.blame and (errors := part.batch.errors):
            raise self.blame(errors[min(errors)], min(errors))
        return self.read(part)

    def after(self, refusal: ServerError) -> "Call":
        if self.instead is None or NO_SUCH_MODEL not in str(refusal):
            raise refusal
        return self.instead()


Planned: TypeAlias = Call | Callable[[Mapping[str, ModelInfo]], Call]
"""A call may depend on what the server has."""


@dataclass(frozen=True, slots=True)
class Stream:
    """A job that has one result an item."""

    job: Job
    read: Callable[[Part], list[Any]]

    def outcomes(self, part: Part) -> list[Any]:
        """Each item's result, or the `InputError` that it has instead."""
        batch = part.batch
        results = self.read(part) if batch.rows else []
        if not batch.errors:
            return results
        good = iter(results)
        indices = range(batch.start, batch.start + batch.size)
        return [batch.errors.get(index) or next(good) for index in indices]

    def results(self, part: Part) -> Iterator[Any]:
        """Every result up to the first bad item, and then that item's error."""
        for outcome in self.outcomes(part):
            if isinstance(outcome, InputError):
                raise outcome
            yield outcome

    def whole(self, *, single: bool) -> Call:
        def collect(parts: list[list[Any]]) -> Any:
            results = list(chain.from_iterable(parts))
            return results[0] if single else results

        return Call(self.job, self.read, collect)


@dataclass(frozen=True, kw_only=True)
class Command:
    """How a task runs over a corpus. Its fields and flags come from the schema."""

    name: str
    about: str
    schema: Schema
    flags: tuple[str, ...]
    """The options that the command offers."""
    prefix_example: str
    field_flags: Mapping[str, str] = field(default_factory=dict)
    """For a text whose flag is not `--NAME-field`, the word in its place."""
    assumed: tuple[str, ...] = ()
    """The optional texts that are read from a field of their name, in the rows that have it."""
    item: Callable[[Mapping[str, Any]], Any] | None = None
    """A job's item from a row's values by text, where those are not simply its texts."""
    columns: Callable[[Tensors, list[str]], dict[str, Any]]
    """The Arrow arrays that it adds, from results and the model's labels."""
    on_request: Mapping[str, str] = field(default_factory=dict)
    """The columns that are added only with a flag of their name, and its help."""
    signal_option: str | None = None
    """For a command that offers `--signals`, the option that goes with it."""
    chat_option: str | None = None
    """The option that is set when the first text is found to be a list of messages."""
    separated: str | None = None
    """The text that `--NAME-separator` adds to the end of."""
    counts: Callable[[Tensors, list[str]], dict[str, float]]
    """What is summed over the rows, in the resume record too, and given to `summary`."""
    summary: Callable[[Mapping[str, float]], str]


def paired(texts: Iterable[Any], others: Any, name: str) -> Iterator[tuple[Any, Any]]:
    """Each text with its own of `others`, or with the one str that `others` is."""
    if isinstance(others, str):
        yield from ((text, others) for text in texts)
        return
    pairs = zip_longest(texts, ordered(name, others), fillvalue=_ABSENT)
    for index, (text, other) in enumerate(pairs):
        if text is _ABSENT or other is _ABSENT:
            shorter = "texts" if text is _ABSENT else name
            raise InputError(f"texts and {name} differ in number: {shorter} end after {index}")
        yield text, other
