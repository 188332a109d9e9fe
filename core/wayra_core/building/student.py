"""Describes a student for a manifest, and copies it into a built folder.

A *student* is a small model that `wayra distill` made. It runs on the CPU from its own files,
whatever the engine, so nothing is exported, compiled or cached. In process, only `describe` is
needed. A server needs the files in its model repository too, and `build` puts them there.
"""

import hashlib
import math
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wayra.protocol import SCHEMAS
from wayra.protocol.buffers import Buffer
from wayra.protocol.errors import SetupError
from wayra_core.building.job import BuildJob, digest
from wayra_core.manifest import STUDENT_FIELDS, ModelSpec, files_of
from wayra_core.pipeline import probes
from wayra_core.pipeline.labels import resolve_labels
from wayra_core.students import byte_student, runner
from wayra_core.students.format import CONFIG, MODEL_TYPE, WEIGHTS

_LONG_PROBE_COPIES = 62
"""This many copies of the short texts make about 17 KB, which a student reads in several parts."""


def build(job: BuildJob, out: Path) -> ModelSpec:
    """Copy the student's files into the folder of its stage, and return its spec."""
    folder = files_of(out, job.task, "student")
    folder.mkdir(parents=True)
    for name in (CONFIG, WEIGHTS):
        shutil.copyfile(job.source.folder / name, folder / name)
    spec = describe(job)
    return with_probes(runner.StudentRunner(folder, job.task, spec), spec)


def describe(job: BuildJob) -> ModelSpec:
    """Return the student's spec, without its probes."""
    source, config = job.source, job.source.student
    assert config is not None
    if job.window:
        raise SetupError(f"--window does not apply to {source.name}, a student, which reads all")
    if bool(config.labels) != (job.task == "classify"):
        raise SetupError(f"the labels in the {CONFIG} of {source.name} don't suit {job.task}")
    labels = resolve_labels(source.name, config.labels, job.labels) if config.labels else []
    # Outputs and cut-offs store the fingerprint, so neither way of computing it may change.
    if config.weights_sha256 is None:
        contents = source.content_digest()
        fingerprint = digest(contents, byte_student.WINDOW_BLOCKS, labels)
    else:  # the config holds the weights' hash, which loading checks
        contents = hashlib.sha256((source.folder / CONFIG).read_bytes()).hexdigest()
        fingerprint = digest(contents, labels)
    return ModelSpec(
        name=source.name,
        revision=source.commit or f"sha256:{contents[:16]}",
        fingerprint=fingerprint,
        build=fingerprint,
        architecture=MODEL_TYPE,
        warnings=[f"is a weak student: {warning}" for warning in config.warnings],
        labels=labels,
        problem_type=config.problem_type,
        **STUDENT_FIELDS,
    )


def with_probes(loaded: runner.StudentRunner, spec: ModelSpec) -> ModelSpec:
    """Add the items of the self-check, each with what the student gives it now.

    The check then shows that every route, and every later machine, gives the same. A text that the
    student can't score has None for its reference, and must go on getting no score.
    """
    task = loaded.schema.name
    texts = [*probes.SHORT_TEXTS, " ".join(probes.SHORT_TEXTS * _LONG_PROBE_COPIES)]
    buffer = Buffer.of([text.encode() for text in texts])
    sums = loaded.student.sums(buffer)
    if sums.shape[1] != runner.SUMS_PER_TEXT[task]:
        raise SetupError(f"the {WEIGHTS} of {spec.name} is not that of its {CONFIG}")
    measures = SCHEMAS[task].measure(runner.results(spec, sums, np.diff(buffer.offsets), False))
    stored = [
        {"input": [text], "expected": _without_nan(measure), "dtype": "float32"}
        for text, measure in zip(texts, measures.tolist(), strict=True)
    ]
    return replace(spec, probes=stored)


def _without_nan(measure: Any) -> Any:
    """Replace NaN, which JSON lacks, with None in a number or in a list of numbers."""
    if isinstance(measure, list):
        return [_without_nan(value) for value in measure]
    return None if math.isnan(measure) else measure
