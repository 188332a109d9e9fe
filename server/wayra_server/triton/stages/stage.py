"""What every stage does: show its pulse, admit requests, and turn errors into statuses."""

import json
import traceback
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import triton_python_backend_utils as triton

from wayra.protocol import request_ids
from wayra.protocol.errors import InputError, OverloadedError, UnavailableError, WayraError
from wayra_core import tasks
from wayra_core.arrays import Tensors
from wayra_core.manifest import Manifest, ModelSpec
from wayra_core.runner import Pipeline
from wayra_server.triton.stages.metrics import Metrics
from wayra_server.triton.supervision import heartbeat


class Stage:
    def initialize(self, args: dict[str, str]) -> None:
        _hide_shared_memory()
        self.name = args["model_name"]
        self.model = self.name.rpartition("_")[0] or self.name
        self.repository = Path(args["model_repository"]).parent
        self.manifest = Manifest.load(self.repository)
        self.config = json.loads(args["model_config"])
        self.heartbeat = heartbeat.Heartbeat(self.name)
        self.load(args)
        self.metrics = Metrics(self.model)

    @cached_property
    def spec(self) -> ModelSpec:
        return self.manifest.spec(self.model)

    def load_pipeline(self) -> Pipeline:
        task = tasks.served_by(self.model, self.spec)
        return Pipeline(self.repository, self.manifest, self.model, task)

    def load(self, args: dict[str, str]) -> None:
        """Read what the stage needs."""

    def handle(self, request: Any) -> Tensors:
        raise NotImplementedError

    def tags(self, request_id: str, outputs: Tensors) -> Tensors:
        """The outputs that say which request the others are for."""
        return {request_ids.OUTPUT.name: np.array([request_id.encode()], object)}

    def respond(self, requests: list[Any]) -> list[Any] | None:
        responses = []
        for request in requests:
            try:
                responses.append(self.answer(request.request_id(), self.handle(request)))
            except Exception as error:
                responses.append(self.failure(request.request_id(), error))
        return responses

    def execute(self, requests: list[Any]) -> list[Any] | None:
        self.heartbeat.begin()
        try:
            return self.respond(requests)
        finally:
            self.heartbeat.end()

    def finalize(self) -> None:
        self.metrics.close()

    def refuse_unless_open(self, ids: list[str], closing_notice: str) -> None:
        if not all(map(self.heartbeat.admits, ids)):
            raise UnavailableError("Server not ready: it is checking its scores")
        if self.heartbeat.told(closing_notice):
            raise UnavailableError("Server is stopping")

    def answer(self, request_id: str, outputs: Tensors) -> Any:
        tagged = (outputs | self.tags(request_id, outputs)).items()
        return triton.InferenceResponse(
            [triton.Tensor(name, np.ascontiguousarray(array)) for name, array in tagged]
        )

    def failure(self, request_id: str, error: Exception) -> Any:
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
        message = request_ids.stamp(request_id) + message
        return triton.InferenceResponse(error=triton.TritonError(message, code))


def arrays(tensors: list[Any]) -> Tensors:
    return {tensor.name(): tensor.as_numpy() for tensor in tensors}


def send(sender: Any, response: Any) -> None:
    # Triton drops the outputs that were not asked for without the GIL, which crashes Python 3.12.
    held = response.output_tensors()
    sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    del held


def _hide_shared_memory() -> None:
    """Texts pass through it, and a plain `tritonserver` lets every user of the machine read it."""
    mapped = Path("/proc/self/maps").read_text("utf-8", "replace")
    for argument in psutil.Process().cmdline():  # one of them names this stage's region
        if f" /dev/shm/{argument}\n" in mapped:
            Path("/dev/shm", argument).chmod(0o600)
