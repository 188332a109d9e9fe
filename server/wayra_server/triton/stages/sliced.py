"""The model for large requests. It works on several at once, so that they share the forward model.

Requests wait only for those of about their own size, so no number of books holds up an article.
"""

import math
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import triton_python_backend_utils as triton

from wayra.protocol import request_ids
from wayra.protocol.constants import STAGE_DOWN
from wayra.protocol.errors import OverloadedError, ServerError, UnavailableError
from wayra_core.arrays import Tensors
from wayra_core.pipeline import tags, tokens
from wayra_core.pipeline.request import items, text_bytes
from wayra_server.triton.stages.ends import Entry
from wayra_server.triton.stages.stage import arrays, send

_SIZE_RATIO, _AT_ONCE = 4, 2
"""Of the largest request in a size class to the smallest; and how many of a class are worked on."""
_BYTES_A_TOKEN = 4
_QUEUE_FULL = "maximum queue size"
_Chores = list[Callable[[], object]]


class Sliced(Entry):
    def load(self, args: dict[str, str]) -> None:
        super().load(args)
        self._forward_model = f"{self.manifest.owner(self.model)}_forward"
        sys.setswitchinterval(0.001)  # a step that needs the GIL often waits that long each time
        policy = self.config.get("dynamic_batching", {}).get("default_queue_policy", {})
        self._most = _AT_ONCE + (policy.get("max_queue_size") or math.inf)
        self._workers = defaultdict[int, ThreadPoolExecutor](partial(ThreadPoolExecutor, _AT_ONCE))
        self._helpers = ThreadPoolExecutor()
        self._held, self._lock = Counter[int](), threading.Lock()

    def respond(self, requests: list[Any]) -> None:
        for request in requests:
            request_id, sender = request.request_id(), request.get_response_sender()
            try:
                # Copies, so that a waiting request holds no shared memory.
                inputs = {name: array.copy() for name, array in self.admit(request).items()}
                size_class = self._size_class(inputs)
                with self._lock:
                    if self._held[size_class] >= self._most:
                        raise OverloadedError(f"Exceeds {_QUEUE_FULL}")
                    self._held[size_class] += 1
                self.heartbeat.begin()
                self._workers[size_class].submit(self._work, size_class, request_id, inputs, sender)
            except Exception as error:
                send(sender, self.failure(request_id, error))

    def finalize(self) -> None:
        for workers in (*self._workers.values(), self._helpers):
            workers.shutdown()
        super().finalize()

    def _size_class(self, inputs: Tensors) -> int:
        schema = self.pipeline.task.schema
        given = (
            each.name for each in schema.options if each.name in inputs and each.dtype == "int64"
        )
        options = {name: max(int(inputs[name][0]), 1) for name in given}
        most = schema.most_tokens(options, self.spec.window) * _BYTES_A_TOKEN
        most = math.inf if self.spec.head == "block" else most
        size = min(text_bytes(inputs), most * max(items(inputs, schema.required[0]), 1))
        work = size * schema.rereads(options, self.spec.window)
        return int(math.log(work + 1, _SIZE_RATIO))

    def _work(self, size_class: int, request_id: str, inputs: Tensors, sender: Any) -> None:
        try:
            _require_caller(sender)
            tokens.between_parts.set(partial(_require_caller, sender))
            background_tasks: _Chores = []
            forward = partial(self._forward, sender, background_tasks)
            results = self.pipeline.in_slices(inputs, forward, background_tasks.extend)
            self.metrics.add("texts", len(results[self.pipeline.task.schema.results[0].name]))
            response = self.answer(request_id, results)
        except Exception as error:
            response = self.failure(request_id, error)
        with self._lock:
            self._held[size_class] -= 1
        try:
            send(sender, response)
        finally:
            self.heartbeat.end()

    def _forward(self, sender: Any, background_tasks: _Chores, inputs: Tensors) -> Tensors:
        self.count(inputs)
        while True:
            _require_caller(sender)
            own_id = request_ids.new()
            call = triton.InferenceRequest(
                model_name=self._forward_model,
                request_id=own_id,
                inputs=[triton.Tensor(name, array) for name, array in inputs.items()],
                requested_output_names=[self.spec.output],
                # A plan's output would otherwise stay on the GPU.
                preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
            )
            with self._lock:
                alone = self._held.total() == 1  # or other requests fill the wait
            with self.heartbeat.waiting():
                # No sooner: the helper takes the GIL as soon as this thread lets go of it.
                helper = (
                    self._helpers.submit(_do, background_tasks)
                    if background_tasks and alone
                    else None
                )
                response = call.exec()
            if helper:
                helper.result()
            if not response.has_error():
                if (scores := arrays(response.output_tensors()).get(self.spec.output)) is None:
                    raise UnavailableError(f"{STAGE_DOWN}: it gave no {self.spec.output}")
                return {self.spec.output: tags.checked_scores(scores, own_id, self.spec)}
            # With another request's stamp left on it, the client knows to try again.
            message = response.error().message().replace(request_ids.stamp(own_id), "")
            if _QUEUE_FULL not in message:
                raise ServerError(message)
            time.sleep(0.05)  # giving up now would waste the slices that are done


def _do(chores: _Chores) -> None:
    while chores:
        chores.pop()()


def _require_caller(sender: Any) -> None:
    if sender.is_cancelled():
        raise UnavailableError("the caller has gone")
