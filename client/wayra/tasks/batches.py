"""The clients' `iter_batches` method, which runs any task and leaves its results in arrays."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any, overload

from wayra.protocol import SCHEMAS
from wayra.protocol.batch_result import BatchResult
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Schema
from wayra.protocol.validation import ordered
from wayra.tasks.calls import Async, Stream, Sync
from wayra.transport.batching import Job


class BatchMethods:
    """A mixin of both clients. On `AsyncWayraClient`, the results are awaited or iterated."""

    @overload
    def iter_batches(
        self: Sync, task: str, items: Iterable[Any], **options: Any
    ) -> Iterator[BatchResult]: ...
    @overload
    def iter_batches(
        self: Async, task: str, items: Iterable[Any], **options: Any
    ) -> AsyncIterator[BatchResult]: ...
    def iter_batches(
        self: Any,
        task: str,
        items: Iterable[Any],
        *,
        inputs: Sequence[str] = (),
        model: str | None = None,
        **options: Any,
    ) -> Any:
        """Run a task lazily, and yield the results of each request as numpy arrays.

        This suits a program that writes columns, since it makes no object for each item. Inputs,
        options and outputs have the names and forms of the task's Triton tensors.

        Args:
            task: "perplexity", "nli", "classify" or "grounding".
            items: Each is a str, or a tuple of strs if there are several inputs.
            inputs: The names of an item's texts, such as `("text", "context")`. Default: those
                that the task requires.
            model: The NAME in `wayra serve --TASK NAME=MODEL`. Default: the task's default.
            options: The task's options, such as `max_tokens=512`.

        Returns:
            An iterator of `BatchResult`, in the items' order. A bad item is not raised: its error
            is in its batch's `errors`, and it has no row in `outputs`.

        Raises:
            InputError: The task, an input or an option is not valid.

        Example:
            >>> for batch in client.iter_batches("perplexity", texts, max_tokens=512):
            ...     print(batch.start, batch.outputs["perplexity"], batch.errors)
        """
        if task not in SCHEMAS:
            raise InputError(f"task must be one of {', '.join(SCHEMAS)}, not {task!r}")
        schema = SCHEMAS[task]
        inputs = tuple(ordered("inputs", inputs)) or schema.required
        _check_inputs(schema, inputs)
        job = Job(schema, ordered("items", items), options, inputs, model=model)
        return self._stream(Stream(job, lambda batch: [batch]))


def _check_inputs(schema: Schema, inputs: tuple[str, ...]) -> None:
    declared = [text.name for text in schema.texts]
    in_declared_order = tuple(name for name in declared if name in inputs)
    if inputs != in_declared_order or not set(schema.required) <= set(inputs):
        raise InputError(
            f"the inputs of {schema.name} are {', '.join(declared)}, in that order, and it needs "
            f"{' and '.join(schema.required)}; got {inputs!r}"
        )
