"""What all stages have in common: starting up, showing a heartbeat, and answering or failing.

A *stage* is one of Wayra's Python models inside Triton, and has a process of its own.

Triton's Python backend calls `initialize`, `execute` and `finalize` on a stage. A stage's name is
its model's served name and its role, such as `nli-es_tokenize`. Under `wayra serve`, the heartbeat
tells that process, the *launcher*, that the stage is alive, and brings the stage the launcher's
notices, such as "stopping".
"""

import hashlib
import json
import socket
import traceback
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import psutil
import triton_python_backend_utils as triton

from wayra.protocol import error_codes, request_ids
from wayra.protocol.errors import (
    InputError,
    NotFiniteError,
    OverloadedError,
    RestartingError,
    ServerError,
    UnavailableError,
    WayraError,
)
from wayra.protocol.schema import REPLICA
from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import Manifest, ModelSpec
from wayra_core.runner import Runner
from wayra_server.triton.stages.metrics import Metrics
from wayra_server.triton.supervision import heartbeat

Request: TypeAlias = Any  # the backend's classes are made in C++, and have no type stubs
Response: TypeAlias = Any


class Stage:
    """The base of every stage. A subclass overrides `load`, and either `handle` or `respond`."""

    def initialize(self, args: dict[str, str]) -> None:
        """Read the stage's config and the manifest, which describes the models, and call `load`."""
        _hide_shared_memory()
        self.name = args["model_name"]
        self.model = self.name.rpartition("_")[0] or self.name
        self.repository = Path(args["model_repository"]).parent
        self.manifest = Manifest.load(self.repository)
        self.config = json.loads(args["model_config"])
        self.heartbeat = heartbeat.Heartbeat(self.name)
        self.load(args)
        self.metrics = Metrics(self.model)

    def execute(self, requests: list[Request]) -> list[Response] | None:
        """Answer a batch of requests, and meanwhile show in the heartbeat that the stage works."""
        self.heartbeat.begin()
        try:
            return self.respond(requests)
        finally:
            self.heartbeat.end()

    def finalize(self) -> None:
        self.metrics.close()

    @cached_property
    def spec(self) -> ModelSpec:
        """The manifest's description of the model that this stage serves."""
        return self.manifest.spec(self.model)

    @cached_property
    def _replica_id(self) -> Array:
        """An id that all of this server's stages share. Each run folder has a random name."""
        location = f"{socket.gethostname()} {self.repository}".encode(errors="replace")
        return np.frombuffer(hashlib.blake2b(location, digest_size=8).digest(), np.uint8).copy()

    def load(self, args: dict[str, str]) -> None:
        """Load whatever the stage needs, such as a tokenizer or an engine."""

    def handle(self, request: Request) -> Tensors:
        """Compute one request's outputs."""
        raise NotImplementedError

    def respond(self, requests: list[Request]) -> list[Response] | None:
        """Return a response for each request, or None if they will be sent later."""
        responses = []
        for request in requests:
            try:
                responses.append(self.answer(request.request_id(), self.handle(request)))
            except Exception as error:
                responses.append(self.failure(request.request_id(), error))
        return responses

    def identifying_outputs(self, request_id: str, outputs: Tensors) -> Tensors:
        """Return the outputs that identify the request, which replace any of the same names.

        After a stall, Triton can hand a late answer to the wrong request, so whoever gets an answer
        must check it. By default the request's id is an output of its own, and so is this
        server's. A stage that feeds another one instead appends a hash of the request's id to a
        tensor that it passes on anyway.
        """
        return {
            request_ids.OUTPUT.name: np.array([request_id.encode()], object),
            REPLICA.name: self._replica_id,
        }

    def answer(self, request_id: str, outputs: Tensors) -> Response:
        """Make a request's response from its outputs."""
        tagged = outputs | self.identifying_outputs(request_id, outputs)
        return triton.InferenceResponse(
            [triton.Tensor(name, np.ascontiguousarray(array)) for name, array in tagged.items()]
        )

    def failure(self, request_id: str, error: Exception) -> Response:
        """Make the response that fails one request. Only here do errors become statuses."""
        if not isinstance(error, WayraError):
            # Its message is neither sent nor logged, since it may have a path or a caller's text.
            error_type = type(error).__name__
            frames = "".join(traceback.format_tb(error.__traceback__))
            triton.Logger.log_error(f"{self.name}: {error_type}\n{frames}")
            error = ServerError(f"{self.name} failed with {error_type}; see the server's log")
        if isinstance(error, InputError):
            kind, status = "invalid", triton.TritonError.INVALID_ARG
        elif isinstance(error, UnavailableError | OverloadedError):
            kind, status = "unavailable", triton.TritonError.UNAVAILABLE
        else:
            kind, status = "internal", triton.TritonError.INTERNAL
        self.metrics.add("errors", 1, kind)
        if isinstance(error, InputError) and error.index is not None:
            self.metrics.add("item_errors", 1, "invalid")
        elif isinstance(error, NotFiniteError):
            self.metrics.add("item_errors", len(error.indices), "not_finite")
        message = request_ids.stamp(request_id) + error_codes.encode(error)
        return triton.InferenceResponse(error=triton.TritonError(message, status))

    def admit(self, request: Request) -> Tensors:
        """Return the inputs of a caller's request, if the server is open to it."""
        self.refuse_unless_open([request.request_id()], heartbeat.CLOSED)
        return arrays(request.inputs())

    def refuse_unless_open(self, ids: list[str], closing_notice: str) -> None:
        """Refuse the requests with these ids if the server is still starting, or is stopping.

        Until the launcher has checked the scores, only its own requests are admitted. When it
        stops, it gives two notices in turn. The health check closes at `STOPPING`, so that load
        balancers send no more, and the scoring stages close later, at `CLOSED`.
        """
        if not all(map(self.heartbeat.admits, ids)):
            raise RestartingError("Server not ready: it is checking its scores")
        if self.heartbeat.has_notice(closing_notice):
            raise RestartingError("Server is stopping")


class EntryStage(Stage):
    """A stage that takes callers' texts, and so has the core's runner with its tokenizer."""

    def load(self, args: dict[str, str]) -> None:
        self.runner = Runner(self.repository, self.manifest, self.model)

    def count_tokens(self, model_inputs: Tensors) -> None:
        """Add the tokens of one pass to the metrics, and its slots, which include padding."""
        if "position_ids" in model_inputs:
            is_token = model_inputs["position_ids"] >= 0  # Padding has a negative position.
        else:
            is_token = model_inputs["attention_mask"]
        self.metrics.add("tokens", np.count_nonzero(is_token))
        self.metrics.add("slots", is_token.size)


def arrays(tensors: list[Any]) -> Tensors:
    """Return Triton's tensors as numpy arrays, by name."""
    return {tensor.name(): tensor.as_numpy() for tensor in tensors}


def send(sender: Any, response: Response) -> None:
    """Send a response from any thread, after `execute` has returned."""
    # Triton drops the outputs that were not asked for without taking the GIL, which crashes Python
    # 3.12. Holding them here means that they are freed only afterwards.
    held = response.output_tensors()
    sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    del held


def _hide_shared_memory() -> None:
    """Make the memory that texts pass through private. A plain Triton lets every user read it."""
    mapped_files = Path("/proc/self/maps").read_text("utf-8", "replace")
    for argument in psutil.Process().cmdline():  # one of them names this stage's region
        if f" /dev/shm/{argument}\n" in mapped_files:
            Path("/dev/shm", argument).chmod(0o600)
