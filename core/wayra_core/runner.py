"""The steps around the forward model: as two stages of an ensemble, at once, or in slices."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from wayra.protocol.constants import AT_FAULT, NOT_FINITE, SLICED, TOO_LARGE
from wayra.protocol.errors import InputError, ServerError
from wayra_core import limits
from wayra_core.arrays import Array, Tensors, ranges, starts_of
from wayra_core.manifest import Manifest, ModelSpec, tokenizer_of
from wayra_core.packed import Engine
from wayra_core.pipeline import packing, tokens
from wayra_core.pipeline import request as checks
from wayra_core.pipeline.forward import start_within_memory
from wayra_core.pipeline.work import Task, Work
from wayra_core.students.format import BLOCK

OUTPUT_SLOTS = "picks"
"""The tensor that says where the values that count lie. Built folders have it by this name."""
_MOST_BYTES_A_TOKEN = 16
_OVERFLOW = f"{NOT_FINITE}; if it overflows float16, serve it with --dtype bfloat16 or float32"


class Pipeline:
    def __init__(self, repository: Path, manifest: Manifest, model: str, task: Task) -> None:
        self.task, self._model, self._spec = task, model, manifest.spec(model)
        self._budget = limits.step_tokens(self._spec, manifest.engine)
        folder, has_tokens = tokenizer_of(repository, manifest.owner(model)), task.head != "block"
        tokenizer = tokens.load(folder, self._spec.vocab_size) if has_tokens else None
        self._work = task.prepare(self._spec, tokenizer)

    def tokenize(self, request: Tensors) -> Tensors:
        """The first stage of the ensemble."""
        spec = self._spec
        most = BLOCK if spec.head == "block" else _MOST_BYTES_A_TOKEN
        if checks.text_bytes(request) > spec.capacity * most:
            # Past a limit, that is the refusal to give.
            checks.check_limits(request, [each.name for each in self.task.schema.texts])
        else:
            work = self._prepare(request)
            if placement := packing.place(spec, work.lengths):
                batch = work.gather(np.arange(len(work.lengths)))
                inputs, slots = placement.write(batch, spec)
                return {**inputs, OUTPUT_SLOTS: slots, "layout": work.layout, **work.outputs}
        raise self._too_large()

    def at_once(self, requests: list[Array], engine: Engine) -> tuple[list[Array], int]:
        """Many small calls through an engine in this process: their records, and all their tokens.

        A request is one row of texts, item after item. Its answer is `[1, items, bytes]`.
        """
        spec, schema = self._spec, self.task.schema
        bounds = list(pairwise(accumulate(map(self._items, requests), initial=0)))
        table = np.concatenate(requests, axis=None).reshape(-1, len(schema.required))
        work = self._prepare(dict(zip(schema.required, table.T, strict=True)))
        if work.lengths.sum() > spec.capacity:
            raise self._too_large()
        batch = work.gather(np.arange(len(work.lengths)))
        nothing = np.zeros((0, *spec.value_shape), np.float32)
        values = start_within_memory(engine, batch)() if len(batch) else nothing
        results = _results(self.task, spec, work.layout, values)
        records = np.empty(len(table), schema.record(len(spec.labels)))
        for name in records.dtype.names or ():
            records[name] = results[name]
        raw = records.view(np.uint8).reshape(1, len(table), records.itemsize)
        return [raw[:, start:end] for start, end in bounds], len(batch)

    def in_slices(
        self,
        request: Tensors,
        forward: Callable[[Tensors], Tensors],
        offer: Callable[[Sequence[Callable[[], object]]], None] = lambda _: None,
    ) -> Tensors:
        """A whole request of any size, with one call of `forward` a slice.

        `offer` is given what `forward` may do while it waits.
        """
        work = self._prepare(request)
        offer(work.background_tasks)
        return self._in_slices(work, forward)

    def _in_slices(self, work: Work, forward: Callable[[Tensors], Tensors]) -> Tensors:
        spec = self._spec
        starts = starts_of(work.counts)
        values = np.empty((work.counts.sum(), *spec.value_shape), np.float32)

        def computed(sequences: Array) -> bool:
            """Whether all their outputs came out finite."""
            finite = True
            for some, placement in packing.slices(spec, work.lengths[sequences], self._budget):
                chosen = sequences[some]
                inputs, slots = placement.write(work.gather(chosen), spec)
                outputs = forward(inputs)[spec.output].reshape(-1, *spec.value_shape)[slots]
                values[ranges(starts[chosen], work.counts[chosen])] = outputs
                finite &= bool(np.isfinite(outputs).all())
            return finite

        if not computed(np.arange(len(starts))):
            if work.apart:
                return self._in_slices(work.apart, forward)
            # An overflow spreads to the sequences beside it, so each is tried alone.
            places = np.nonzero(~np.isfinite(values))[0]
            at_fault: set[int] = set()
            for sequence in np.unique(starts.searchsorted(places, "right") - 1):
                item = int(work.items[sequence])
                if item not in at_fault and not computed(sequence[None]):
                    at_fault.add(item)
            if at_fault:
                raise ServerError(f"{_OVERFLOW}{AT_FAULT}{sorted(at_fault)}")
        if work.finish:
            return _signed(spec, work.finish(values))
        return {**_results(self.task, spec, work.layout, values), **work.outputs}

    def _prepare(self, request: Tensors) -> Work:
        try:
            return self._work(request)
        except Exception as error:
            if type(error) is not Exception:  # which only the tokenizers library raises
                raise
            texts = {name: each for name, each in request.items() if each.dtype == object}
            if (count := len(next(iter(texts.values())))) == 1:
                raise InputError(f"the model's tokenizer can't read it: {error}", 0) from None
            for index in range(count):
                try:
                    self._prepare(request | {name: each[[index]] for name, each in texts.items()})
                except InputError as refusal:
                    raise InputError(refusal.reason, index) from None
            raise

    def _items(self, request: Array) -> int:
        name, texts = self._model, self.task.schema.required
        count, odd = divmod(request.size, len(texts))
        if odd or len(request) != 1:
            raise InputError(f"texts must be one row, of {' then '.join(texts)} in turn")
        if request.size + sum(map(len, request[0].tolist())) > limits.DIRECT_BYTES:
            raise InputError(f"the request {TOO_LARGE}; send it to the model '{name}'")
        return int(count)

    def _too_large(self) -> InputError:
        spec = self._spec
        return InputError(
            f"the request {TOO_LARGE} ({spec.max_rows} rows of {spec.widths[-1]} tokens); send it "
            f"to the model '{self._model}{SLICED}', which has the same inputs and outputs"
        )


def reduce(task: Task, spec: ModelSpec, request: Tensors) -> Tensors:
    """The last stage of the ensemble."""
    try:
        values = request["scores"].reshape(-1, *spec.value_shape)[request[OUTPUT_SLOTS]]
        return _results(task, spec, request["layout"], values)
    except (IndexError, ValueError):
        raise InputError(f"{OUTPUT_SLOTS} and layout do not describe these scores") from None


def _results(task: Task, spec: ModelSpec, layout: Array, values: Array) -> Tensors:
    if not np.isfinite(values).all():
        raise ServerError(_OVERFLOW)
    return _signed(spec, task.reduce(spec, layout, values))


def _signed(spec: ModelSpec, results: Tensors) -> Tensors:
    return results | {"fingerprint": np.frombuffer(bytes.fromhex(spec.fingerprint), np.uint8)}
