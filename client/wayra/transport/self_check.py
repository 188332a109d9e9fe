"""The self-check, which scores a model's probes and compares the results with stored references.

A probe is a short item that was scored by plain transformers, in float32, when the model was built.
It is stored as `{"input": [its texts], "expected": the reference}`. The check runs whenever a
server starts or a model is loaded in process, so that a wrong kernel or plan never gives a score.
`client.verify()` and `wayra verify` run it on request.

A plan is a model that TensorRT has compiled. One that came ready-made has None for its references,
so its scores are only checked to be finite. A student, which is a model made by `wayra distill`,
has its own scores for references, and None for a text that it gives no score. A probe has a "dtype"
if its model's precision is not the engine's, as for a student, or an encoder beside float8.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from wayra.protocol import SCHEMAS, names
from wayra.protocol.batch_result import BatchResult
from wayra.protocol.errors import ServerError, UnscorableError
from wayra.protocol.info import ServerInfo
from wayra.protocol.schema import Array, Tensors
from wayra.transport.batching import Job

Probe: TypeAlias = dict[str, Any]
RunJob: TypeAlias = Callable[[Job], Iterable[BatchResult]]


def check_model(
    run: RunJob,
    info: ServerInfo,
    model: str,
    probes: list[Probe],
    *,
    quick: bool = False,
    has_direct_route: bool = False,
) -> str:
    """Check one model, and return a line that says how close it came.

    Args:
        run: Runs a job on the model.
        model: The served name, which is a key of `info.models`.
        quick: Score only the first probe, as is done after Triton has been restarted.
        has_direct_route: Also check the server's route for small calls.

    Raises:
        ServerError: A score is not finite, or is further from its reference than the dtype allows.
    """
    is_student = info.models[model].student
    dtype = probes[0].get("dtype", info.dtype)
    how = "a student, on the CPU" if is_student else f"{info.engine}, {dtype}"
    description = f"{model} ({info.models[model].name}, {how})"
    groups = [probes[:1]] if quick else _alone_and_together(probes)
    measured = []
    expected = []
    try:
        for direct in (False, True) if has_direct_route else (False,):
            for group in groups:
                measured.append(_measure(run, info, model, group, direct))
                expected += [probe["expected"] for probe in group]
    except UnscorableError as error:
        raise ServerError(f"{description} fails its self-check: {error.reason}") from None

    values = np.concatenate(measured)
    references = np.array(expected, float)  # None becomes NaN
    if is_student:
        unscored = np.isnan(references)
        if (np.isnan(values) != unscored).any():
            raise ServerError(f"{description} gives a score to other texts than it did when built")
        values, references = values[~unscored], references[~unscored]
    if not np.isfinite(values).all():
        raise ServerError(f"{description} gives scores that are not finite and positive")
    if np.isnan(references).any():
        return f"{description}: finite and positive; a ready-made plan has no reference"
    drift = np.abs(values - references).max(initial=0)
    allowed = SCHEMAS[names.task_of(model)].tolerances[dtype]
    if drift > allowed:
        advice = "its files may be damaged" if is_student else "try another --dtype or --engine"
        raise ServerError(
            f"{description} is off by {drift:.1e} from its float32 reference, and {allowed:.0e} is "
            f"allowed; {advice}"
        )
    return f"{description}: within {drift:.1e} of its float32 reference ({allowed:.0e} allowed)"


def _alone_and_together(probes: list[Probe]) -> list[list[Probe]]:
    """Group the probes both ways, since an engine takes other paths for other shapes."""
    text_count = len(probes[0]["input"])
    together = [probe for probe in probes if len(probe["input"]) == text_count]
    return [*([probe] for probe in probes), together]


def _measure(run: RunJob, info: ServerInfo, model: str, probes: list[Probe], direct: bool) -> Array:
    """Score probes that have the same number of texts, and return the numbers to compare."""
    schema = SCHEMAS[names.task_of(model)]
    inputs = [text.name for text in schema.texts[: len(probes[0]["input"])]]
    items = [probe["input"] if len(inputs) > 1 else probe["input"][0] for probe in probes]

    def outputs(options: dict[str, int], allow_direct_route: bool) -> list[Tensors]:
        job = Job(schema, items, options, inputs, model=names.name_of(model))
        job.allows_direct_route &= allow_direct_route
        results = list(run(job))
        for result in results:
            result.raise_first_error()
        return [result.outputs for result in results]

    # A reference covers only the first window of a text, unless the model is a student.
    options = {}
    if schema.takes_max_tokens and not info.models[model].student:
        options["max_tokens"] = info.models[model].window
    batches = outputs(options, allow_direct_route=False)
    # The direct route takes no options, so it can be checked only where the limit cut nothing.
    if direct and not any(np.any(batch.get("truncated", False)) for batch in batches):
        batches = outputs({}, allow_direct_route=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.concatenate([schema.measure(batch) for batch in batches])
