"""The stages as Triton's Python backend sees them. No other module talks to Triton.

Built folders import these classes by name, so the names stay.
"""

import json
import os
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from wayra.protocol.constants import DIRECT, STAGE_DOWN
from wayra.protocol.errors import (
    InputError,
    OverloadedError,
    ServerError,
    UnavailableError,
    WayraError,
)
from wayra_server import engines, limits, pulse
from wayra_server.arrays import Tensors
from wayra_server.manifest import Manifest, files_of
from wayra_server.packed import OUTPUT, Engine
from wayra_server.stages import direct, forward, pipeline
from wayra_server.stalls import Stalls

_COUNTERS = {
    "texts": "Texts or pairs scored",
    "tokens": "Tokens sent to the forward model",
    "slots": "Slots of the rows sent to the forward model: tokens and padding",
    "errors": "Requests that a stage failed, by kind",
}
_REPORT_SECONDS = 0.5
_OVERLAP_SLOTS = 2048
"""For each request. A late answer costs a round trip of its own, which only large ones repay."""


class _Metrics:
    """Counts locally and reports twice a second: each report is a round trip to the server."""

    def __init__(self, task: str) -> None:
        self._task = task
        self._families = {
            name: triton.MetricFamily(f"wayra_{name}_total", text, triton.MetricFamily.COUNTER)
            for name, text in _COUNTERS.items()
        }
        self._metrics: dict[tuple[str, str], Any] = {}
        self._totals: Counter[tuple[str, str]] = Counter()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._report, daemon=True)
        self._thread.start()

    def add(self, name: str, amount: int, kind: str = "") -> None:
        self._totals[name, kind] += amount

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._metrics.clear()  # before their families, as Triton requires

    def _report(self) -> None:
        reported: Counter[tuple[str, str]] = Counter()
        while not self._stop.wait(_REPORT_SECONDS):
            totals = self._totals.copy()
            for (name, kind), amount in (totals - reported).items():
                if (name, kind) not in self._metrics:
                    labels = {"model": self._task, **({"kind": kind} if kind else {})}
                    self._metrics[name, kind] = self._families[name].Metric(labels=labels)
                self._metrics[name, kind].increment(amount)
            reported = totals


class _Stage:
    def initialize(self, args: dict[str, str]) -> None:
        self.name = args["model_name"]
        self.task = self.name.partition("_")[0]
        self.repository = Path(args["model_repository"]).parent
        self.manifest = Manifest.load(self.repository)
        self.config = json.loads(args["model_config"])
        self.pulse = pulse.Pulse(self.name)
        self.load(args)
        self.metrics = _Metrics(self.task)
        self._stalls = Stalls()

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
            return _response(handle(request))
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


class _Entry(_Stage):
    """A stage that callers' texts enter by."""

    def load(self, args: dict[str, str]) -> None:
        self.pipeline = pipeline.Pipeline(self.repository, self.manifest, self.task)

    def admit(self, request: Any) -> Tensors:
        self.refuse_unless_open([request], pulse.CLOSED)
        return _tensors(request.inputs())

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


class Reduce(_Stage):
    def handle(self, request: Any) -> Tensors:
        results = pipeline.reduce(self.manifest.models[self.task], _tensors(request.inputs()))
        self.metrics.add("texts", _texts_in(results))
        return results


class Sliced(_Entry):
    def handle(self, request: Any) -> Tensors:
        def forward_slice(inputs: Tensors) -> Tensors:
            if request.is_cancelled():
                raise UnavailableError("the caller has gone")
            self.count(inputs)
            return self._forward(inputs)

        results = self.pipeline.in_slices(self.admit(request), forward_slice)
        self.metrics.add("texts", _texts_in(results))
        return results

    def _forward(self, inputs: Tensors) -> Tensors:
        call = triton.InferenceRequest(
            model_name=f"{self.task}_forward",
            inputs=[triton.Tensor(name, array) for name, array in inputs.items()],
            requested_output_names=[OUTPUT[self.manifest.models[self.task].kind]],
            # A plan's output would otherwise stay on the GPU.
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        )
        while True:
            self.pulse.beat(pulse.State.WAITING)
            response = call.exec()
            self.pulse.beat()
            if not response.has_error():
                return _tensors(response.output_tensors())
            message = response.error().message()
            if "maximum queue size" not in message:
                raise ServerError(message)
            time.sleep(0.05)  # giving up now would waste the slices that are done


class _Computing(_Stage):
    """A stage that holds an engine."""

    def load_engine(self, args: dict[str, str]) -> Engine:
        on_gpu = args["model_instance_kind"] == "GPU"
        device = f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu"
        folder = files_of(self.repository, self.task, "forward")
        spec = self.manifest.models[self.task]
        return engines.load(folder, spec, self.manifest.dtype, device, self.pulse.beat)

    def failure(self, error: Exception) -> Any:
        if isinstance(error, RuntimeError) and "CUDA" in str(error) and self.pulse.folder:
            # The context is lost for good. Ending is what gets this stage a new one.
            traceback.print_exception(error)
            os._exit(1)
        return super().failure(error)


class Direct(_Computing):
    def load(self, args: dict[str, str]) -> None:
        steps = pipeline.Pipeline(self.repository, self.manifest, self.task)
        self._score = direct.Direct(self.task, steps, self.load_engine(args))

    def respond(self, requests: list[Any]) -> list[Any]:
        try:
            self.refuse_unless_open(requests, pulse.CLOSED)
            answers, tokens = self._score([each.inputs()[0].as_numpy() for each in requests])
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
        spec = self.manifest.models[self.task]
        self._forward = forward.Forward(spec, self.load_engine(args))
        self._overlaps = spec.runtime == "kernels"
        self._sender = ThreadPoolExecutor(1)

    def respond(self, requests: list[Any]) -> list[Any] | None:
        batch = [_tensors(request.inputs()) for request in requests]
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
            return list(map(_response, finish()))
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
            responses = list(map(_response, finish()))
        except Exception as error:
            responses = [self.failure(error) for _ in senders]
        try:
            for sender, response in zip(senders, responses, strict=True):
                sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        finally:
            self.pulse.hand_over()


class Info(_Stage):
    def handle(self, request: Any) -> Tensors:
        self.refuse_unless_open([request], pulse.STOPPING)
        for reading in pulse.read(self.pulse.folder) if self.pulse.folder else ():
            if reading.dead or reading.frozen:
                raise UnavailableError(f"{STAGE_DOWN}: {reading.stage}")
        manifest = self.manifest
        info = {
            "version": version("wayra"),
            "engine": manifest.engine,
            "dtype": manifest.dtype,
            "models": {
                task: limits.describe(spec, manifest.engine)
                for task, spec in manifest.models.items()
            },
            "direct_bytes": {
                task: limits.DIRECT_BYTES
                for task in manifest.models
                if (self.repository / (task + DIRECT)).exists()
            },
            "limits": limits.stated(int(self.config["parameters"]["queue_length"]["string_value"])),
        }
        probes = {task: spec.probes for task, spec in manifest.models.items()}
        answers = {"info": info, "probes": probes}
        return {
            name: np.array([json.dumps(value).encode()], object) for name, value in answers.items()
        }


def _tensors(tensors: list[Any]) -> Tensors:
    return {tensor.name(): tensor.as_numpy() for tensor in tensors}


def _response(outputs: Tensors) -> Any:
    return triton.InferenceResponse(
        [triton.Tensor(name, np.ascontiguousarray(array)) for name, array in outputs.items()]
    )


def _texts_in(results: Tensors) -> int:
    return len(results["perplexity" if "perplexity" in results else "probabilities"])
