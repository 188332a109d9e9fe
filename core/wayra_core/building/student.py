"""Building the stages' files from a student's folder."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from wayra.protocol.errors import SetupError
from wayra_core import engines
from wayra_core.arrays import Array, positions_within
from wayra_core.building.job import BuildJob
from wayra_core.manifest import ModelSpec, files_of
from wayra_core.students import format as f
from wayra_core.students.blocks import Blocks, table_rows
from wayra_core.students.network import PackedStudent, Student
from wayra_core.tasks import TASKS


def build(job: BuildJob, out: Path) -> ModelSpec:
    source, config, task = job.source, job.source.student, TASKS[job.task].student
    assert config is not None and task is not None
    if job.window:
        raise SetupError(f"--window does not apply to {source.name}, a student, which reads all")
    student = Student.load(source.folder, source.name)
    for name, weight in student.state_dict().items():
        if not weight.isfinite().all():
            raise SetupError(f"{source.name} has NaN or infinity in its weights, in {name}")
    if len(student.usual) != task.block_values:
        raise SetupError(f"the {f.WEIGHTS} of {source.name} is not that of its {f.CONFIG}")
    labels = config.labels and task.labels(source.name, config.labels, job.labels)
    spec = ModelSpec(
        **job.identity(f.WINDOW, labels),
        head=task.head,
        architecture=f.MODEL_TYPE,
        parameters=sum(each.numel() for each in student.parameters()) - student.table.numel(),
        vocab_size=len(student.table),
        window=f.WINDOW,
        profiles=job.profiles,
        warnings=[f"is a weak student: {warning}" for warning in config.warnings],
        labels=labels,
        block_values=task.block_values,
        token_width=f.BLOCK * f.LOOKUPS,
    )
    probes = [
        {"input": item, "expected": task.expected(spec, reference(student, item[0]))}
        for item in task.probes(spec, None)
    ]
    folder = files_of(out, job.task, "forward")
    saved = engines.named(job.engine).save(PackedStudent(student, spec), job.dtype, folder)
    return replace(saved, probes=probes)


def reference(student: Student, text: str) -> Array:
    """Each block's values, from the plain model."""
    data = np.frombuffer(text.encode(), np.uint8)
    blocks = Blocks.of(data, np.array([0, len(data)]))
    positions = positions_within(blocks.windows()[1])
    rows = table_rows(blocks.values, positions, f.table_bits(len(student.table)))
    values: Array = student(torch.from_numpy(rows), torch.from_numpy(positions)).numpy()
    return values
