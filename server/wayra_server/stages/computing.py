"""The stages that hold an engine: an ensemble's middle, and the model for small calls."""

import os
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import triton_python_backend_utils as triton

from wayra_server import engines
from wayra_server.arrays import Tensors
from wayra_server.manifest import files_of
from wayra_server.packed import Engine
from wayra_server.pipeline import forward
from wayra_server.stages.stage import Stage, arrays, response_of
from wayra_server.supervision import pulse

_OVERLAP_SLOTS = 2048
"""For each request. A late answer costs a round trip of its own, which only large ones repay."""


class _Computing(Stage):
    def load_engine(self, args: dict[str, str]) -> Engine:
        on_gpu = args["model_instance_kind"] == "GPU"
        device = f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu"
        folder = files_of(self.repository, self.task, "forward")
        engine = engines.named(self.manifest.engine)
        return engine.load(folder, self.spec, self.manifest.dtype, device, self.pulse.beat)

    def failure(self, error: Exception) -> Any:
        if isinstance(error, RuntimeError) and "CUDA" in str(error) and self.pulse.folder:
            # The context is lost for good. Ending is what gets this stage a new one.
            traceback.print_exception(error)
            os._exit(1)
        return super().failure(error)


class Direct(_Computing):
    """Handing tensors from stage to stage takes longer than a GPU needs for a sentence."""

    def load(self, args: dict[str, str]) -> None:
        self._pipeline, self._engine = self.load_pipeline(), self.load_engine(args)

    def respond(self, requests: list[Any]) -> list[Any]:
        try:
            self.refuse_unless_open(requests, pulse.CLOSED)
            texts = [each.inputs()[0].as_numpy() for each in requests]
            answers, tokens = self._pipeline.at_once(texts, self._engine)
        except Exception as error:
            if len(requests) == 1:
                return [self.failure(error)]
        else:
            self.metrics.add("tokens", tokens)
            self.metrics.add("slots", tokens)
            self.metrics.add("texts", sum(each.shape[1] for each in answers))
            return [triton.InferenceResponse([triton.Tensor("records", each)]) for each in answers]
        # In halves, so that only the request at fault fails, and the others still share passes.
        middle = len(requests) // 2
        return self.respond(requests[:middle]) + self.respond(requests[middle:])


class Forward(_Computing):
    def load(self, args: dict[str, str]) -> None:
        self._forward = forward.Forward(self.spec, self.load_engine(args))
        self._overlaps = self.spec.runtime == "kernels"
        self._sender = ThreadPoolExecutor(1)

    def respond(self, requests: list[Any]) -> list[Any] | None:
        batch = [arrays(request.inputs()) for request in requests]
        try:
            finish = self._start(batch)
            slots = sum(request["input_ids"].size for request in batch)
            if self._overlaps and slots > _OVERLAP_SLOTS * len(requests):
                # Answering later lets Triton hand over the next batch while the GPU computes.
                self.pulse.take_on()
                self._sender.submit(
                    self._send, finish, [each.get_response_sender() for each in requests]
                )
                return None
            return list(map(response_of, finish()))
        except Exception as error:
            if len(batch) == 1:
                return [self.failure(error)]
        # One at a time, so that only the request at fault fails.
        return [self.guarded(lambda one: self._start([one])()[0], request) for request in batch]

    def finalize(self) -> None:
        self._sender.shutdown()
        super().finalize()

    def _start(self, batch: list[Tensors]) -> Callable[[], list[Tensors]]:
        for request in batch:
            self._forward.check(request)
        return self._forward.start(batch)

    def _send(self, finish: Callable[[], list[Tensors]], senders: list[Any]) -> None:
        try:
            responses = list(map(response_of, finish()))
        except Exception as error:
            responses = [self.failure(error) for _ in senders]
        try:
            for sender, response in zip(senders, responses, strict=True):
                sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        finally:
            self.pulse.hand_over()
