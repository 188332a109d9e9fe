"""The stages that hold no model: an ensemble's first and last, and the two as one."""

import time
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from wayra.protocol.errors import ServerError, UnavailableError
from wayra_server import tasks
from wayra_server.arrays import Tensors
from wayra_server.pipeline import steps
from wayra_server.stages.stage import Stage, arrays
from wayra_server.supervision import pulse


class _Entry(Stage):
    """A stage that callers' texts enter by."""

    def load(self, args: dict[str, str]) -> None:
        self.pipeline = self.load_pipeline()

    def admit(self, request: Any) -> Tensors:
        self.refuse_unless_open([request], pulse.CLOSED)
        return arrays(request.inputs())

    def count(self, inputs: Tensors) -> None:
        positions = inputs.get("position_ids")
        filled = inputs["attention_mask"] if positions is None else positions >= 0
        self.metrics.add("tokens", np.count_nonzero(filled))
        self.metrics.add("slots", filled.size)


class Tokenize(_Entry):
    def handle(self, request: Any) -> Tensors:
        outputs = self.pipeline.tokenize(self.admit(request))
        self.count(outputs)
        return outputs


class Reduce(Stage):
    def handle(self, request: Any) -> Tensors:
        task = tasks.served_by(self.task, self.spec)
        results = steps.reduce(task, self.spec, arrays(request.inputs()))
        self.metrics.add("texts", len(results[task.schema.results[0].name]))
        return results


class Sliced(_Entry):
    def handle(self, request: Any) -> Tensors:
        def forward_slice(inputs: Tensors) -> Tensors:
            self.count(inputs)
            return self._forward(inputs, request)

        results = self.pipeline.in_slices(self.admit(request), forward_slice)
        self.metrics.add("texts", len(results[self.pipeline.task.schema.results[0].name]))
        return results

    def _forward(self, inputs: Tensors, request: Any) -> Tensors:
        call = triton.InferenceRequest(
            model_name=f"{self.task}_forward",
            inputs=[triton.Tensor(name, array) for name, array in inputs.items()],
            requested_output_names=[self.spec.output],
            # A plan's output would otherwise stay on the GPU.
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        )
        while not request.is_cancelled():
            self.pulse.beat(pulse.State.WAITING)
            response = call.exec()
            self.pulse.beat()
            if not response.has_error():
                return arrays(response.output_tensors())
            message = response.error().message()
            if "maximum queue size" not in message:
                raise ServerError(message)
            time.sleep(0.05)  # giving up now would waste the slices that are done
        raise UnavailableError("the caller has gone")
