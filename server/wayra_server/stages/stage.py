"""What every stage does: show its pulse, admit requests, and turn errors into statuses."""

import json
import os
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from wayra.protocol.errors import InputError, OverloadedError, UnavailableError, WayraError
from wayra_server import tasks
from wayra_server.arrays import Tensors
from wayra_server.manifest import Manifest, ModelSpec
from wayra_server.pipeline.steps import Pipeline
from wayra_server.stages.metrics import Metrics
from wayra_server.stages.stalls import Stalls
from wayra_server.supervision import pulse


class Stage:
    def initialize(self, args: dict[str, str]) -> None:
        self.name = args["model_name"]
        self.task = self.name.partition("_")[0]
        self.repository = Path(args["model_repository"]).parent
        self.manifest = Manifest.load(self.repository)
        self.config = json.loads(args["model_config"])
        self.pulse = pulse.Pulse(self.name)
        self.load(args)
        self.metrics = Metrics(self.task)
        self._stalls = Stalls()

    @property
    def spec(self) -> ModelSpec:
        return self.manifest.models[self.task]

    def load_pipeline(self) -> Pipeline:
        return Pipeline(self.repository, self.manifest, tasks.served_by(self.task, self.spec))

    def load(self, args: dict[str, str]) -> None:
        """Read what the stage needs."""

    def handle(self, request: Any) -> Tensors:
        raise NotImplementedError

    def respond(self, requests: list[Any]) -> list[Any] | None:
        return [self.guarded(self.handle, request) for request in requests]

    def execute(self, requests: list[Any]) -> list[Any] | None:
        began = time.monotonic()
        self.pulse.take_on()
        try:
            return self.respond(requests)
        finally:
            self.pulse.hand_over()
            if self.pulse.folder and self._stalls.touched(began):
                # Ending makes the launcher restart Triton, and the clients try again.
                print(f"{self.name} was stalled, so it ends rather than answer late", flush=True)
                os._exit(1)

    def finalize(self) -> None:
        self._stalls.close()
        self.metrics.close()

    def refuse_unless_open(self, requests: list[Any], closing_notice: str) -> None:
        if not all(self.pulse.admits(request.request_id()) for request in requests):
            raise UnavailableError("Server not ready: it is checking its scores")
        if self.pulse.told(closing_notice):
            raise UnavailableError("Server is stopping")

    def guarded(self, handle: Callable[[Any], Tensors], request: Any) -> Any:
        try:
            return response_of(handle(request))
        except Exception as error:
            return self.failure(error)

    def failure(self, error: Exception) -> Any:
        """The one place where errors become statuses. It fails one request, and names no path."""
        codes, message = triton.TritonError, str(error)
        if isinstance(error, InputError):
            kind, code = "invalid", codes.INVALID_ARG
        elif isinstance(error, UnavailableError | OverloadedError):
            kind, code = "unavailable", codes.UNAVAILABLE
        else:
            kind, code = "internal", codes.INTERNAL
            if not isinstance(error, WayraError):
                # Not its message, which may quote a caller's text.
                message = f"{self.name} failed with {type(error).__name__}; see the server's log"
                frames = "".join(traceback.format_tb(error.__traceback__))
                triton.Logger.log_error(f"{self.name}: {type(error).__name__}\n{frames}")
        self.metrics.add("errors", 1, kind)
        return triton.InferenceResponse(error=triton.TritonError(message, code))


def arrays(tensors: list[Any]) -> Tensors:
    return {tensor.name(): tensor.as_numpy() for tensor in tensors}


def response_of(outputs: Tensors) -> Any:
    return triton.InferenceResponse(
        [triton.Tensor(name, np.ascontiguousarray(array)) for name, array in outputs.items()]
    )
