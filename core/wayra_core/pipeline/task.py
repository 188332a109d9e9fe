"""The contract between a task, such as perplexity or NLI, and the runner that executes it.

A request is a dict of arrays that holds *items*, such as texts or pairs. It is served in 3 steps:

1. The `Task` prepares a `Workload`: the token *sequences* that the model must read. One item may
   need several sequences, as a long text needs several windows.
2. The runner batches the sequences, and puts them through the model.
3. The `Task` reduces the model's outputs to one result for each item.

Behind Triton, steps 1 and 3 may run in different processes. So all that step 3 knows of the request
is a table of integers, the *layout*. A *one-stage* task needs more than that, such as the texts
themselves. It runs in one process, and supplies `Workload.finish` in place of `Task.reduce`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import numpy as np

from wayra.protocol.schema import Schema
from wayra_core.arrays import Array, Tensors, concat_ranges, starts_of
from wayra_core.manifest import Head, ModelSpec
from wayra_core.packed import Packed


@dataclass(frozen=True, slots=True)
class Workload:
    """The sequences that a request needs the model to read, and what to do with their outputs."""

    lengths: Array
    """The number of tokens in each sequence."""
    output_counts: Array
    """The number of outputs that each sequence gives."""
    item_indices: Array
    """For each sequence, the index of the request's item that it belongs to."""
    gather: Callable[[Array], Packed]
    """Writes out the tokens of the sequences with the given indices, in that order.

    Sequences may overlap, so writing all of them at once could take far too much memory.
    """
    layout: Array
    """An int64 table, whose columns the task defines, that is passed to `Task.reduce`."""
    ready_outputs: Tensors = field(default_factory=dict)
    """The results that are known without the model, such as the spans of tokens."""
    finish: Callable[[Array], Tensors] | None = None
    """For a one-stage task, turns the model's outputs into the results."""
    background_tasks: Sequence[Callable[[], object]] = ()
    """Functions that the runner may call while it waits for the model, to spare `finish` time."""
    unshared: "Workload | None" = None
    """If items share sequences, the same work without that, so a fault can be traced to an item."""

    @classmethod
    def for_one_item(
        cls, lengths: Array, n_outputs: Array, gather: Callable[[Array], Packed]
    ) -> Self:
        """Make the workload of a single item of a one-stage task, which has no layout."""
        return cls(lengths, n_outputs, np.zeros_like(lengths), gather, layout=lengths[:0])

    @classmethod
    def concatenate(
        cls, parts: Sequence["Workload"], finish: Callable[[Array], Tensors] | None
    ) -> Self:
        """Join workloads, without their layouts. A one-stage task's `finish` gets all outputs."""
        empty = np.zeros(0, np.int64)
        lengths = np.concatenate([empty, *(work.lengths for work in parts)])
        part_offsets = np.cumsum([0, *(len(work.lengths) for work in parts)])

        def gather(sequences: Array) -> Packed:
            if not sequences.size:
                return parts[0].gather(sequences)
            # Sorting lets each part write all its sequences in one call.
            order = sequences.argsort()
            ascending = sequences[order]
            by_part = np.split(ascending, ascending.searchsorted(part_offsets[1:]))
            batches = [
                work.gather(indices - offset)
                for work, offset, indices in zip(parts, part_offsets, by_part, strict=False)
                if indices.size
            ]
            sorted_batch = Packed(batches[0].head, np.hstack([batch.table for batch in batches]))
            starts_as_asked = starts_of(lengths[ascending])[order.argsort()]
            return sorted_batch.take(concat_ranges(starts_as_asked, lengths[sequences]))

        return cls(
            lengths=lengths,
            output_counts=np.concatenate([empty, *(work.output_counts for work in parts)]),
            item_indices=np.concatenate([empty, *(work.item_indices for work in parts)]),
            gather=gather,
            layout=empty,
            finish=finish,
            background_tasks=[task for work in parts for task in work.background_tasks],
        )


def _not_for_one_stage_tasks(*_: object) -> NoReturn:
    raise NotImplementedError


def _keep_checkpoint_labels(
    model: str, checkpoint_labels: list[str], user_labels: Sequence[str] | None
) -> list[str]:
    return checkpoint_labels


def _no_format(model: str, config: dict[str, Any]) -> str:
    return ""


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that building and running need to know about one task, for one kind of model."""

    schema: Schema
    """The task's name, and the inputs and results that callers see."""
    head: Head
    """What the model must output: for example, a value for each token or for each sequence."""
    window: int | None
    """The default limit on a sequence's tokens, where the model's context allows it.

    None stands for the length at which the checkpoint's own tokenizer truncates.
    """
    outgrows_trained_length: bool = False
    """Whether that default holds even if the model was pretrained on shorter sequences."""

    # Running a request.
    prepare: Callable[[ModelSpec, Any], Callable[[Tensors], Workload]]
    """Takes the model's spec and `Tokenizer`, and returns the function that prepares a request.

    Several threads may call the function at once.
    """
    ready_output_names: tuple[str, ...] = ()
    """The names of the results that are known once a request is prepared."""
    layout_columns: int = 0
    """The width of the layout, which Triton's config must state."""
    reduce: Callable[[ModelSpec, Array, Array], Tensors] = _not_for_one_stage_tasks
    """Takes the spec, the layout and the model's outputs in order, and returns the results."""
    rereads: int = 1
    """About how many times each token of a request goes through the model. It sizes requests."""

    # Building a model.
    probes: Callable[[ModelSpec, Any], Iterator[list[str]]]
    """Takes the spec and the tokenizer, and yields the items with which a build checks itself."""
    expected: Callable[[ModelSpec, Array], Any] = _not_for_one_stage_tasks
    """Turns the reference model's outputs for one probe into the value that the check expects."""
    labels: Callable[[str, list[str], Sequence[str] | None], list[str]] = _keep_checkpoint_labels
    """Takes a model's name, its own class names and any from the user, and returns those to use."""
    format_of: Callable[[str, dict[str, Any]], str] = _no_format
    """Tells a checkpoint's input format, a key of `formats`, from its name and its config.json."""

    # The same task, for other kinds of model.
    estimator: "Task | None" = None
    """The variant for a ready-made graph that takes padded rows and outputs the result itself."""
    formats: Mapping[str, "Task"] = field(default_factory=dict)
    """The variant for each input format, where checkpoints differ in how they want their input."""

    def in_format(self, name: str) -> "Task":
        """Return the variant for this input format, or the task itself if there is none."""
        return self.formats.get(name, self)
