"""What the tasks that a student serves have in common: texts into blocks, and blocks into sums."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from wayra.protocol.errors import InputError
from wayra.protocol.schema import Schema
from wayra_core.arrays import Array, Tensors, concat_ranges, positions_within, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed
from wayra_core.pipeline import probes
from wayra_core.pipeline import request as checks
from wayra_core.pipeline.task import Task, Workload
from wayra_core.students import format as f
from wayra_core.students.blocks import Blocks, table_rows

Results = Callable[[ModelSpec, Array, Array, bool], Tensors]
"""From each text's bytes, its sums of the blocks' values, and whether the option was set."""


def variant(task: Task, values: int, results: Results, option: str | None = None) -> Task:
    """`option` is the only one that the student honours."""
    return replace(
        task,
        head="block",
        prepare=lambda spec, _: partial(_prepare, task, option, spec),
        layout_columns=3,
        reduce=partial(_reduce, results),
        probes=_probes,
        expected=partial(_expected, task.schema, results),
        block_values=values,
    )


def _prepare(task: Task, option: str | None, spec: ModelSpec, request: Tensors) -> Workload:
    for each in (*task.schema.texts[1:], *task.schema.options):
        given = (
            checks.bool_option(request, each.name) if each.dtype == "bool" else each.name in request
        )
        if given and each.name != option:
            raise InputError(
                f"{each.name} does not apply to {spec.name}, a student, which reads the bytes of "
                "one whole text"
            )
    data, offsets = checks.text_buffer(request, task.schema.texts[0].name)
    blocks = Blocks.of(data, offsets)
    if spec.labels and not blocks.counts.all():  # a mean of nothing, and labels have no NaN
        raise InputError(
            "the text is empty, so the student has nothing to read", int(blocks.counts.argmin())
        )
    items, lengths = blocks.windows()
    starts = starts_of(lengths)

    def gather(chosen: Array) -> Packed:
        contents = blocks.values[concat_ranges(starts[chosen], lengths[chosen])]
        table = np.zeros((3, len(contents)), np.int32)
        table[1] = positions_within(lengths[chosen])
        if spec.token_width > f.BLOCK:  # TensorRT has no sort, so a graph is given the rows
            rows = table_rows(contents, table[1], f.table_bits(spec.vocab_size))
            contents = rows.reshape(-1, spec.token_width)
        return Packed("block", table, contents)

    asked = np.full(len(blocks.counts), option is not None and checks.bool_option(request, option))
    layout = np.stack([blocks.counts, np.diff(offsets), asked], axis=1)
    details = (each for each in task.schema.details if each.name in task.ready_output_names)
    empty = {each.name: np.zeros((0, *each.dims[1:]), each.dtype) for each in details}
    return Workload(lengths, lengths, items, gather, layout, empty)


def _reduce(results: Results, spec: ModelSpec, layout: Array, values: Array) -> Tensors:
    counts, sizes, asked = layout.T
    sums, some = np.zeros((len(layout), *spec.value_shape)), counts > 0
    sums[some] = np.add.reduceat(values, starts_of(counts)[some], dtype=np.float64)
    return results(spec, sizes, sums, bool(asked.any()))


def _probes(*_: object) -> Iterator[list[str]]:
    passage = " ".join(probes.SHORT_TEXTS)
    several_windows = " ".join([passage] * (f.WINDOW * f.BLOCK // len(passage) + 2))
    return ([text] for text in (*probes.SHORT_TEXTS, several_windows))


def _expected(schema: Schema, results: Results, spec: ModelSpec, values: Array) -> object:
    sums = values.sum(axis=0, dtype=np.float64, keepdims=True)
    return schema.measure(results(spec, np.ones(1), sums, False))[0].tolist()
