"""The stage for small calls, which tokenizes, runs and reduces in one process.

Handing tensors from stage to stage takes longer than a GPU needs for a sentence. So this stage has
its own copy of the model, and takes each call as one tensor of texts and answers in one tensor of
packed records. Triton hands it all the calls that are waiting, and they share one pass.

A *stage* is one of Wayra's Python models inside Triton. A *record* holds one item's results as
bytes.
"""

import numpy as np
import triton_python_backend_utils as triton

from wayra.protocol.errors import InputError
from wayra_core.arrays import Array
from wayra_core.runner import Runner
from wayra_server.triton.stages.engine_stage import EngineStage
from wayra_server.triton.stages.stage import Request, Response
from wayra_server.triton.supervision import heartbeat


class Direct(EngineStage):
    """Answers a batch of small calls with its own copy of the tokenizer and the model."""

    def load(self, args: dict[str, str]) -> None:
        """Load the tokenizer and the model. The base class calls this once, at the start."""
        self._runner = Runner(self.repository, self.manifest, self.model)
        self._inputs = self._runner.task.schema.direct_inputs()
        self._engine = self.load_engine(args)

    def respond(self, requests: list[Request]) -> list[Response]:
        """Score all the waiting requests in one pass, and return a response for each.

        They are refused while the server is still checking its scores, and once it has closed in
        order to stop. A request that fails gets an error as its response.
        """
        ids = [request.request_id() for request in requests]
        try:
            self.refuse_unless_open(ids, heartbeat.CLOSED)
            tensors = [tensor for request in requests for tensor in request.inputs()]
            names = {tensor.name() for tensor in tensors}
            if len(tensors) != len(requests) or len(names) != 1:
                raise InputError(f"give exactly one of the inputs {', '.join(self._inputs)}")
            texts = [tensor.as_numpy() for tensor in tensors]
            inputs = self._inputs[names.pop()]
            answers, token_count = self._runner.run_batch(texts, self._engine, inputs)
        except Exception as error:
            if len(requests) == 1:
                return [self.failure(ids[0], error)]
        else:
            self.metrics.add("tokens", token_count)
            # Slots are tokens and padding together, and no padding is counted here.
            self.metrics.add("slots", token_count)
            self.metrics.add("texts", sum(records.shape[1] for records in answers))
            return list(map(_response, answers, ids))
        # Try each half, so that only the request at fault fails, and the others still share passes.
        middle = len(requests) // 2
        return self.respond(requests[:middle]) + self.respond(requests[middle:])


def _response(records: Array, request_id: str) -> Response:
    """Put the request's id after the last record, since a tensor of its own would slow the call."""
    if request_id:
        raw = records.tobytes() + request_id.encode()
        records = np.ndarray((1, 1, len(raw)), np.uint8, raw)
    return triton.InferenceResponse([triton.Tensor("records", records)])
