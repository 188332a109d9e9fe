"""An ensemble's first and last stages."""

from typing import Any

import numpy as np

from wayra_core import runner as steps
from wayra_core import tasks
from wayra_core.arrays import Tensors
from wayra_core.pipeline import tags
from wayra_server.triton.stages.stage import Stage, arrays
from wayra_server.triton.supervision import heartbeat


class Entry(Stage):
    """A stage that callers' texts enter by."""

    def load(self, args: dict[str, str]) -> None:
        self.pipeline = self.load_pipeline()

    def admit(self, request: Any) -> Tensors:
        self.refuse_unless_open([request.request_id()], heartbeat.CLOSED)
        return arrays(request.inputs())

    def count(self, inputs: Tensors) -> None:
        positions = inputs.get("position_ids")
        filled = inputs["attention_mask"] if positions is None else positions >= 0
        self.metrics.add("tokens", np.count_nonzero(filled))
        self.metrics.add("slots", filled.size)


class Tokenize(Entry):
    def handle(self, request: Any) -> Tensors:
        outputs = self.pipeline.tokenize(self.admit(request))
        self.count(outputs)
        return outputs

    def tags(self, request_id: str, outputs: Tensors) -> Tensors:
        return {"layout": tags.attach(outputs["layout"], request_id, 0)}


class Reduce(Stage):
    def handle(self, request: Any) -> Tensors:
        task, inputs = tasks.served_by(self.model, self.spec), arrays(request.inputs())
        inputs["layout"] = tags.detach(inputs["layout"], request.request_id(), 0)
        inputs["scores"] = tags.checked_scores(inputs["scores"], request.request_id(), self.spec)
        results = steps.reduce(task, self.spec, inputs)
        self.metrics.add("texts", len(results[task.schema.results[0].name]))
        return results
