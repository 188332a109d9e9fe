"""Lets a plain `tritonserver` run a folder that 0.2.0 built of a student.

`wayra serve` writes today's configs for such a folder, and needs nothing here. A plain Triton reads
the stored ones, which chain a tokenize, a forward and a reduce stage. So the first of those stages
does all the work, and passes the student's sums to the last in its `layout`. The forward stage is
given one row of zeros, and what it answers is ignored.
"""

import json
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from wayra.protocol import names
from wayra_core.arrays import Tensors
from wayra_core.manifest import Manifest, student_files
from wayra_core.pipeline.request import bool_option
from wayra_core.students import runner
from wayra_server.triton.stages import tags
from wayra_server.triton.stages.stage import Request, Stage, arrays

_LAYOUT_COLUMNS = 3
_NUMBERS_PER_TEXT = 6
"""A text takes two rows of the layout: its size, whether `unrepeated` was asked, and its sums."""


class OrStudent(Stage):
    """Makes a stage hand its work to the class `for_student`, if its model is a student."""

    for_student: ClassVar[type[Stage]]

    def initialize(self, args: dict[str, str]) -> None:
        model = args["model_name"].rpartition("_")[0]
        if Manifest.load(Path(args["model_repository"]).parent).spec(model).is_student:
            stage = self.for_student()
            stage.initialize(args)
            vars(self).update(execute=stage.execute, finalize=stage.finalize)
        else:
            super().initialize(args)


class Tokenize(Stage):
    """Scores the texts, and fills the outputs that the stored config declares."""

    def load(self, args: dict[str, str]) -> None:
        folder = student_files(self.repository, self.model)
        self._runner = runner.StudentRunner(folder, names.task_of(self.model), self.spec)
        row = (1, self.spec.widths[0])
        self._placeholders = {
            "input_ids": np.zeros((*row, _last_dim(args, "input_ids")), self.spec.input_type),
            "position_ids": np.zeros(row, np.int32),
            "picks": np.zeros(1, np.int32),
            "token_spans": np.zeros((0, 2), np.int64),
        }

    def handle(self, request: Request) -> Tensors:
        inputs = self.admit(request)
        texts = self._runner.read_texts(inputs)
        sums = self._runner.student.sums(texts)
        table = np.zeros((len(texts), _NUMBERS_PER_TEXT))
        table[:, 0] = np.diff(texts.offsets)
        table[:, 1] = bool_option(inputs, runner.UNREPEATED)
        table[:, 2 : 2 + sums.shape[1]] = sums
        return self._placeholders | {"layout": table.view(np.int64).reshape(-1, _LAYOUT_COLUMNS)}

    def identifying_outputs(self, request_id: str, outputs: Tensors) -> Tensors:
        return {"layout": tags.attach(outputs["layout"], request_id, axis=0)}


class Forward(Stage):
    """Answers with zeros."""

    def load(self, args: dict[str, str]) -> None:
        self._value_count = _last_dim(args, "values")

    def handle(self, request: Request) -> Tensors:
        rows, width = arrays(request.inputs())["position_ids"].shape
        return {"values": np.zeros((rows, width, self._value_count), np.float32)}

    def identifying_outputs(self, request_id: str, outputs: Tensors) -> Tensors:
        return {}


class Reduce(Stage):
    """Makes the results from the sums in the layout."""

    def handle(self, request: Request) -> Tensors:
        layout = tags.detach(arrays(request.inputs())["layout"], request.request_id(), axis=0)
        table = layout.reshape(-1, _NUMBERS_PER_TEXT).view(np.float64)
        sums = table[:, 2 : 2 + runner.SUMS_PER_TEXT[names.task_of(self.model)]]
        self.metrics.add("texts", len(table))
        return runner.results(self.spec, sums, table[:, 0], bool(table[:, 1].any()))


def _last_dim(args: dict[str, str], output: str) -> int:
    """Return the last dimension that the stage's config declares for one of its outputs."""
    outputs: list[Any] = json.loads(args["model_config"])["output"]
    return next(int(tensor["dims"][-1]) for tensor in outputs if tensor["name"] == output)
