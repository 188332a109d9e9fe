"""`Runner`, the core's one entry point: it takes a task's request, and returns its results.

A request is a dict of arrays: the texts as UTF-8, and any options. It goes through three steps.

1. Prepare. The task turns the texts into sequences of tokens, its `Workload`. Those are packed
   into the `[rows, width]` tensors that the model takes.
2. Forward. The model gives an output for each slot of those rows. The runner is handed this step as
   a function, which is a local engine or a call to Triton's shared forward model.
3. Reduce. The task folds the outputs that count into one result for each item.

`run_chunked` does all three for a request of any size. A server also has two quicker ways for a
request that fits one pass: `tokenize` and `reduce` as the ends of an ensemble, and `run_batch`.

A *pass* is one run of the model. An *ensemble* is Triton's chain of three models, one for each
step. The *layout* is the table of integers in which step 1 tells step 3 what the outputs belong to.

A student, which is a model from `wayra distill`, has no such steps: see `students/runner.py`.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np

from wayra.protocol.constants import SLICED
from wayra.protocol.errors import InputError, NotFiniteError, RequestTooLargeError, StageInputError
from wayra.protocol.schema import FINGERPRINT
from wayra_core import limits, tasks
from wayra_core.arrays import Array, Tensors, concat_ranges, starts_of
from wayra_core.manifest import Manifest, ModelSpec, tokenizer_of
from wayra_core.packed import Engine
from wayra_core.pipeline import packing, tokens
from wayra_core.pipeline import request as checks
from wayra_core.pipeline.forward import start_within_memory
from wayra_core.pipeline.task import Task, Workload

Forward: TypeAlias = Callable[[Tensors], Tensors]
"""Runs the model on one pass of rows, and returns its output by name."""
BackgroundTasks: TypeAlias = Sequence[Callable[[], object]]

OUTPUT_INDICES = "picks"
"""The tensor that says which slots of the model's output count. Built folders store this name."""

_MAX_BYTES_PER_TOKEN = 16
_OVERFLOW = (
    "the model gave a value that is not finite; if it overflows float16, serve it with --dtype "
    "bfloat16 or float32"
)


class Runner:
    """Scores requests for one model of a built folder. Threads may share it.

    Args:
        repository: The built folder.
        model: The served name, such as `nli-es`. It also says which task is run.
    """

    def __init__(self, repository: Path, manifest: Manifest, model: str) -> None:
        self.spec = manifest.spec(model)
        self.task = tasks.task_for_model(model, self.spec)
        self._model = model
        self._step_tokens = limits.step_tokens(self.spec, manifest.engine)
        folder = tokenizer_of(repository, manifest.owner(model))
        tokenizer = tokens.load(folder, self.spec.vocab_size)
        self._prepare_work = self.task.prepare(self.spec, tokenizer)

    def run_chunked(
        self,
        request: Tensors,
        forward: Forward,
        defer: Callable[[BackgroundTasks], None] = lambda _: None,
    ) -> Tensors:
        """Score a request of any size, calling `forward` once for each slice of it.

        Args:
            defer: Is given any work that can be done ahead of time while `forward` waits. What it
                leaves undone is done afterwards.

        Raises:
            InputError: The request is not valid. Its `index` names any one item to blame.
            NotFiniteError: The model overflows on the items that the error lists.
        """
        work = self._prepare(request)
        defer(work.background_tasks)
        return self._run_work(work, forward)

    def tokenize(self, request: Tensors) -> Tensors:
        """Do an ensemble's first stage: return the model's inputs, and what `reduce` will need."""
        if checks.text_bytes(request) > self.spec.capacity * _MAX_BYTES_PER_TOKEN:
            # No route takes a request past a limit, so that is the better refusal to give.
            checks.check_limits(request, [text.name for text in self.task.schema.texts])
            raise self._too_large()
        work = self._prepare(request)
        placement = packing.fit_shape(self.spec, work.lengths)
        if placement is None:
            raise self._too_large()
        inputs, output_indices = placement.write(
            work.gather(np.arange(len(work.lengths))), self.spec
        )
        return {
            **inputs,
            OUTPUT_INDICES: output_indices,
            "layout": work.layout,
            **work.ready_outputs,
        }

    def run_batch(
        self, requests: list[Array], engine: Engine, inputs: Sequence[str]
    ) -> tuple[list[Array], int]:
        """Score many callers' small requests in one pass of an engine in this process.

        Args:
            requests: Each is one row of texts, item after item, and has no options.
            inputs: The names of the texts in each item.

        Returns:
            Each request's results as packed records, `[1, items, bytes]`; and the tokens scored.
        """
        spec, schema = self.spec, self.task.schema
        item_counts = [self._count_items(request, inputs) for request in requests]
        item_ranges = list(pairwise(accumulate(item_counts, initial=0)))
        items = np.concatenate(requests, axis=None).reshape(-1, len(inputs))
        work = self._prepare(dict(zip(inputs, items.T, strict=True)))
        if work.lengths.sum() > spec.capacity:
            raise self._too_large()
        batch = work.gather(np.arange(len(work.lengths)))
        if len(batch):
            values = start_within_memory(engine, batch)()
        else:
            values = np.zeros((0, *spec.value_shape), np.float32)
        results = _reduce_values(self.task, spec, work.layout, values)
        records = np.empty(len(items), schema.record(len(spec.labels)))
        for name in records.dtype.names or ():
            records[name] = results[name]
        record_bytes = records.view(np.uint8).reshape(1, len(items), records.itemsize)
        return [record_bytes[:, start:end] for start, end in item_ranges], len(batch)

    def _run_work(self, work: Workload, forward: Forward) -> Tensors:
        """Run all the sequences, retry any that overflow, and make the results."""
        values = np.empty((work.output_counts.sum(), *self.spec.value_shape), np.float32)
        if not self._compute(work, np.arange(len(work.lengths)), forward, values):
            if work.unshared:  # items share sequences, so the one to blame can't be told yet
                return self._run_work(work.unshared, forward)
            self._recompute_alone(work, forward, values)
        if work.finish:
            return _with_fingerprint(self.spec, work.finish(values))
        return {**_reduce_values(self.task, self.spec, work.layout, values), **work.ready_outputs}

    def _compute(self, work: Workload, sequences: Array, forward: Forward, values: Array) -> bool:
        """Write these sequences' outputs into `values`, and return whether all are finite."""
        spec = self.spec
        first_output = starts_of(work.output_counts)
        all_finite = True
        for in_slice, placement in packing.split_to_fit(
            spec, work.lengths[sequences], self._step_tokens
        ):
            chosen = sequences[in_slice]
            inputs, output_indices = placement.write(work.gather(chosen), spec)
            outputs = forward(inputs)[spec.output].reshape(-1, *spec.value_shape)[output_indices]
            values[concat_ranges(first_output[chosen], work.output_counts[chosen])] = outputs
            all_finite &= bool(np.isfinite(outputs).all())
        return all_finite

    def _recompute_alone(self, work: Workload, forward: Forward, values: Array) -> None:
        """Run each sequence that has a value which is not finite again, by itself.

        An overflow spreads to the sequences beside it, so only one that fails alone is to blame.
        """
        bad_outputs = np.nonzero(~np.isfinite(values))[0]
        bad_sequences = np.unique(
            starts_of(work.output_counts).searchsorted(bad_outputs, "right") - 1
        )
        at_fault: set[int] = set()
        for sequence in bad_sequences:
            item = int(work.item_indices[sequence])
            if item not in at_fault and not self._compute(work, sequence[None], forward, values):
                at_fault.add(item)
        if at_fault:
            raise NotFiniteError(_OVERFLOW, sorted(at_fault))

    def _prepare(self, request: Tensors) -> Workload:
        """Do the task's first step. If the tokenizer fails, find the item that it fails on."""
        try:
            return self._prepare_work(request)
        except Exception as error:
            if type(error) is not Exception:  # only the tokenizers library raises the bare class
                raise
            columns = {name: array for name, array in request.items() if array.dtype == object}
            item_count = len(next(iter(columns.values())))
            if item_count == 1:
                raise InputError(f"the model's tokenizer can't read it: {error}", 0) from None
            for index in range(item_count):
                item = {name: column[[index]] for name, column in columns.items()}
                try:
                    self._prepare(request | item)
                except InputError as refusal:
                    raise InputError(refusal.reason, index) from None
            raise

    def _count_items(self, request: Array, inputs: Sequence[str]) -> int:
        """Count the items in one request of `run_batch`, after checking its shape and size."""
        item_count, left_over = divmod(request.size, len(inputs))
        if left_over or len(request) != 1:
            raise InputError(f"texts must be one row, of {' then '.join(inputs)} in turn")
        if request.size + sum(map(len, request[0].tolist())) > limits.DIRECT_BYTES:
            raise RequestTooLargeError(
                f"the request does not fit one pass; send it to the model '{self._model}'"
            )
        return int(item_count)

    def _too_large(self) -> RequestTooLargeError:
        return RequestTooLargeError(
            f"the request does not fit one pass ({self.spec.max_rows} rows of "
            f"{self.spec.widths[-1]} tokens); send it to the model '{self._model}{SLICED}', which "
            "has the same inputs and outputs"
        )


def reduce(task: Task, spec: ModelSpec, request: Tensors) -> Tensors:
    """Do an ensemble's last stage, given the model's `scores` and what `tokenize` passed on.

    It is no method of `Runner`, so that the stage need not load a tokenizer.
    """
    try:
        values = request["scores"].reshape(-1, *spec.value_shape)[request[OUTPUT_INDICES]]
        return _reduce_values(task, spec, request["layout"], values)
    except (IndexError, ValueError):
        raise StageInputError(f"{OUTPUT_INDICES} and layout do not describe these scores") from None


def _reduce_values(task: Task, spec: ModelSpec, layout: Array, values: Array) -> Tensors:
    if not np.isfinite(values).all():
        raise NotFiniteError(_OVERFLOW)
    return _with_fingerprint(spec, task.reduce(spec, layout, values))


def _with_fingerprint(spec: ModelSpec, results: Tensors) -> Tensors:
    """Add the model's fingerprint, unless the task has given a more exact one."""
    return {FINGERPRINT.name: np.frombuffer(bytes.fromhex(spec.fingerprint), np.uint8)} | results
