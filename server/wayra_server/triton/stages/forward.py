"""The middle stage of an ensemble, which runs the model on the `cpu` or the `cuda` engine.

Triton hands it the rows of all the requests that are waiting, and they share one pass. On a GPU, a
large pass is answered from another thread, so that the next can be started while it still runs.

A *stage* is one of Wayra's Python models inside Triton, and an *ensemble* is the chain of tokenize,
forward and reduce. A *slot* is one place in a row, which holds a token or padding. The stage's
`heartbeat` tells `wayra serve` whether it is at work, so that a hang is noticed.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from wayra_core.arrays import Tensors
from wayra_core.pipeline.forward import EngineForward
from wayra_server.triton.stages import tags
from wayra_server.triton.stages.engine_stage import EngineStage
from wayra_server.triton.stages.stage import Request, Response, arrays, send

_MIN_SLOTS_TO_OVERLAP = 2048
"""Answering later costs a round trip for each request, which only requests of this size repay."""
_NO_OVERLAP_SECONDS = 10.0
"""How long passes are answered at once after a failure. It outlasts a client's pause to retry."""


class Forward(EngineStage):
    """Runs the rows that Triton has batched, and gives each request its own outputs."""

    def load(self, args: dict[str, str]) -> None:
        """Load the model. The base class calls this once, at the start."""
        self._forward = EngineForward(self.spec, self.load_engine(args))
        # Passes may overlap from this time on. Only Wayra's kernels return before the GPU has
        # finished, so for any other runtime that time never comes.
        self._overlap_from = 0.0 if self.spec.runtime == "kernels" else math.inf
        self._output_has_room_for_tag = int(self.config["output"][0]["dims"][0]) < 0
        self._sender_thread = ThreadPoolExecutor(1)

    def respond(self, requests: list[Request]) -> list[Response] | None:
        """Run the requests in one pass. Return their responses, or None if a thread sends them."""
        ids = [request.request_id() for request in requests]
        batch = [arrays(request.inputs()) for request in requests]
        try:
            finish = self._start(batch)
            slots = sum(inputs[self.spec.inputs[1]].size for inputs in batch)
            is_large = slots > _MIN_SLOTS_TO_OVERLAP * len(requests)
            if is_large and time.monotonic() > self._overlap_from:
                self.heartbeat.begin()
                senders = [request.get_response_sender() for request in requests]
                self._sender_thread.submit(self._send_when_finished, finish, ids, senders)
                return None
            return list(map(self.answer, ids, finish()))
        except Exception as error:
            if len(batch) == 1:
                return [self.failure(ids[0], error)]
        # Run them again one at a time, so that only the request at fault fails.
        return super().respond(requests)

    def handle(self, request: Request) -> Tensors:
        """Run one request alone. The base class calls this for each request of a failed pass."""
        finish = self._start([arrays(request.inputs())])
        return finish()[0]

    def identifying_outputs(self, request_id: str, outputs: Tensors) -> Tensors:
        """Return the model's output with a *tag*, a hash of the request's id, after each row.

        `answer` sends this in place of the plain output. After a stall, Triton can hand an answer
        to the wrong request, so the next stage checks the tag. An output of fixed width gets none.
        """
        if not self._output_has_room_for_tag:
            return {}
        values = outputs[self.spec.output]
        # An estimator is a ready-made graph that gives just one number, a perplexity, for each row.
        rows = values.reshape(-1, 1) if self.spec.is_estimator else values
        return {self.spec.output: tags.attach(rows, request_id, axis=1)}

    def finalize(self) -> None:
        """Wait for the answers that are still to be sent. Triton calls this to unload the stage."""
        self._sender_thread.shutdown()
        super().finalize()

    def _start(self, batch: list[Tensors]) -> Callable[[], list[Tensors]]:
        """Check the inputs and start a pass. Return the function that waits for its outputs."""
        for inputs in batch:
            self._forward.check(inputs)
        return self._forward.start(batch)

    def _send_when_finished(
        self, finish: Callable[[], list[Tensors]], ids: list[str], senders: list[Any]
    ) -> None:
        try:
            responses = list(map(self.answer, ids, finish()))
        except Exception as error:
            # Only a pass that is answered at once can be taken apart to find whose fault this is.
            self._overlap_from = time.monotonic() + _NO_OVERLAP_SECONDS
            responses = [self.failure(request_id, error) for request_id in ids]
        try:
            for sender, response in zip(senders, responses, strict=True):
                send(sender, response)
        finally:
            self.heartbeat.end()
