"""The stages that hold an engine: an ensemble's middle, and the model for small calls."""

import math
import os
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from wayra_core import engines
from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import files_of
from wayra_core.packed import Engine
from wayra_core.pipeline import forward, tags
from wayra_server.triton.stages.stage import Stage, arrays, send
from wayra_server.triton.supervision import heartbeat

_OVERLAP_SLOTS = 2048
"""For each request. A late answer costs a round trip of its own, which only large ones repay."""
_CAREFUL_SECONDS = 10.0  # longer than a client pauses before it tries again


class _Computing(Stage):
    def load_engine(self, args: dict[str, str]) -> Engine:
        on_gpu = args["model_instance_kind"] == "GPU"
        device = f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu"
        folder = files_of(self.repository, self.model, "forward")
        engine = engines.named(self.manifest.engine)
        return engine.load(folder, self.spec, self.manifest.dtype, device, self.heartbeat.beat)

    def failure(self, request_id: str, error: Exception) -> Any:
        if isinstance(error, RuntimeError) and "CUDA" in str(error) and self.heartbeat.folder:
            # The context is lost for good. Ending is what gets this stage a new one.
            traceback.print_exception(error)
            os._exit(1)
        return super().failure(request_id, error)


class Direct(_Computing):
    """Handing tensors from stage to stage takes longer than a GPU needs for a sentence."""

    def load(self, args: dict[str, str]) -> None:
        self._pipeline, self._engine = self.load_pipeline(), self.load_engine(args)

    def respond(self, requests: list[Any]) -> list[Any]:
        ids = [request.request_id() for request in requests]
        try:
            self.refuse_unless_open(ids, heartbeat.CLOSED)
            texts = [each.inputs()[0].as_numpy() for each in requests]
            answers, tokens = self._pipeline.at_once(texts, self._engine)
        except Exception as error:
            if len(requests) == 1:
                return [self.failure(ids[0], error)]
        else:
            self.metrics.add("tokens", tokens)
            self.metrics.add("slots", tokens)
            self.metrics.add("texts", sum(each.shape[1] for each in answers))
            return list(map(_records, answers, ids))
        # In halves, so that only the request at fault fails, and the others still share passes.
        middle = len(requests) // 2
        return self.respond(requests[:middle]) + self.respond(requests[middle:])


def _records(records: Array, request_id: str) -> Any:
    """The id follows the last record, since a tensor of its own would slow a small call."""
    if request_id:
        raw = records.tobytes() + request_id.encode()
        records = np.ndarray((1, 1, len(raw)), np.uint8, raw)
    return triton.InferenceResponse([triton.Tensor("records", records)])


class Forward(_Computing):
    def load(self, args: dict[str, str]) -> None:
        self._forward = forward.Forward(self.spec, self.load_engine(args))
        self._overlaps_from = 0.0 if self.spec.runtime == "kernels" else math.inf
        self._has_room = int(self.config["output"][0]["dims"][0]) < 0
        self._sender = ThreadPoolExecutor(1)

    def respond(self, requests: list[Any]) -> list[Any] | None:
        ids = [request.request_id() for request in requests]
        batch = [arrays(request.inputs()) for request in requests]
        try:
            finish = self._start(batch)
            slots = sum(request[self.spec.inputs[1]].size for request in batch)
            if slots > _OVERLAP_SLOTS * len(requests) and time.monotonic() > self._overlaps_from:
                # Answering later lets Triton hand over the next batch while the GPU computes.
                self.heartbeat.begin()
                senders = [each.get_response_sender() for each in requests]
                self._sender.submit(self._send, finish, ids, senders)
                return None
            return list(map(self.answer, ids, finish()))
        except Exception as error:
            if len(batch) == 1:
                return [self.failure(ids[0], error)]
        # One at a time, so that only the request at fault fails.
        return super().respond(requests)

    def handle(self, request: Any) -> Tensors:
        return self._start([arrays(request.inputs())])()[0]

    def tags(self, request_id: str, outputs: Tensors) -> Tensors:
        if not self._has_room:
            return {}
        values = outputs[self.spec.output]
        rows = values.reshape(-1, 1) if self.spec.padded else values
        return {self.spec.output: tags.attach(rows, request_id, 1)}

    def finalize(self) -> None:
        self._sender.shutdown()
        super().finalize()

    def _start(self, batch: list[Tensors]) -> Callable[[], list[Tensors]]:
        for request in batch:
            self._forward.check(request)
        return self._forward.start(batch)

    def _send(
        self, finish: Callable[[], list[Tensors]], ids: list[str], senders: list[Any]
    ) -> None:
        try:
            responses = list(map(self.answer, ids, finish()))
        except Exception as error:
            # Only a batch that is answered at once can be taken apart to find whose fault it is.
            self._overlaps_from = time.monotonic() + _CAREFUL_SECONDS
            responses = [self.failure(request_id, error) for request_id in ids]
        try:
            for sender, response in zip(senders, responses, strict=True):
                send(sender, response)
        finally:
            self.heartbeat.end()
