"""`StudentRunner`, which takes a request through a student: texts, then sums, then results.

It does for a student what `wayra_core.runner.Runner` and an engine do for any other model, in
process and in a server's stage alike. A request is a dict of arrays: the texts, and any options.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from wayra.protocol import SCHEMAS
from wayra.protocol.buffers import Buffer
from wayra.protocol.errors import InputError
from wayra.protocol.schema import FINGERPRINT
from wayra_core import limits
from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import request as checks
from wayra_core.students import classify, loading, perplexity

SUMS_PER_TEXT = {"perplexity": 4, "classify": 2}
"""The tasks that a student can serve, each with the number of sums that it needs of a text."""
UNREPEATED = "unrepeated"
"""This is the only option that a student honours."""


class StudentRunner:
    """Scores requests with the student whose files are in `folder`. Threads may share it."""

    def __init__(self, folder: Path, task: str, spec: ModelSpec) -> None:
        self.schema = SCHEMAS[task]
        self.student = loading.load(folder, spec.name)
        self._spec = spec

    def run(self, request: Tensors, check_cancelled: Callable[[], None] = lambda: None) -> Tensors:
        """Score a request. `check_cancelled` is called as the work goes on, and may raise.

        Raises:
            InputError: The request is not valid. Its `index` names any one text to blame.
        """
        texts = self.read_texts(request)
        sums = [np.empty((0, SUMS_PER_TEXT[self.schema.name]))]
        for part in texts.split(limits.STUDENT_BATCH_BYTES, limits.REQUEST_TEXTS):
            check_cancelled()
            sums.append(self.student.sums(part))
        unrepeated = checks.bool_option(request, UNREPEATED)
        return results(self._spec, np.concatenate(sums), np.diff(texts.offsets), unrepeated)

    def read_texts(self, request: Tensors) -> Buffer:
        """Check a request, and return its texts."""
        for tensor in (*self.schema.texts[1:], *self.schema.options):
            is_given = tensor.name in request
            if tensor.dtype == "bool":
                is_given = checks.bool_option(request, tensor.name)
            if is_given and tensor.name != UNREPEATED:
                raise InputError(
                    f"{tensor.name} does not apply to {self._spec.name}, a student, which reads "
                    "one whole text"
                )
        texts = Buffer(*checks.text_buffer(request, self.schema.texts[0].name))
        sizes = np.diff(texts.offsets)
        if self._spec.labels and not sizes.all():
            reason = "the text is empty, so the student has nothing to read"
            raise InputError(reason, int(sizes.argmin()))
        return texts


def results(spec: ModelSpec, sums: Array, sizes: Array, unrepeated: bool) -> Tensors:
    """Make a task's outputs from the sums of texts that have `sizes` bytes."""
    if spec.labels:
        outputs = classify.results(sums, spec)
    else:
        outputs = perplexity.results(sums, sizes, unrepeated)
    return outputs | {FINGERPRINT.name: np.frombuffer(bytes.fromhex(spec.fingerprint), np.uint8)}
