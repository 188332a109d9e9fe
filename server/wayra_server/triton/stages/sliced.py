"""The stage for requests of any size, which calls the forward stage once for each slice of one.

It works on several requests at once, in threads, so that their slices share the forward model.

A *stage* is one of Wayra's Python models inside Triton, and the forward stage runs the neural
network. A *slice* is as much of a request as one pass of that holds. The core's *runner* cuts the
slices and makes the results. The `heartbeat` tells `wayra serve` whether this stage works or waits.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeAlias

import triton_python_backend_utils as triton

from wayra.protocol import error_codes, request_ids
from wayra.protocol.errors import RestartingError, ServerError
from wayra_core.arrays import Tensors
from wayra_core.pipeline import tokens
from wayra_core.pipeline.request import count_items, text_bytes, text_columns
from wayra_server.triton.stages import tags
from wayra_server.triton.stages.stage import EntryStage, Response, arrays
from wayra_server.triton.stages.threaded import TRITON_QUEUE_FULL, ThreadedStage

_THREADS_PER_CLASS = 2
_BYTES_PER_TOKEN = 4
_QUEUE_FULL_PAUSE_SECONDS = 0.05

_BackgroundTasks: TypeAlias = list[Callable[[], object]]
"""Work that the runner offers to have done ahead of time, while the forward stage is busy."""


class Sliced(ThreadedStage, EntryStage):
    """Runs a request through the runner, with Triton's forward model as its `forward`."""

    def load(self, args: dict[str, str]) -> None:
        """Load the runner, and set up the threads. The base class calls this once, at the start."""
        super().load(args)
        self._forward_model = f"{self.manifest.owner(self.model)}_forward"
        self._background = ThreadPoolExecutor()
        self.start_threads(_THREADS_PER_CLASS)

    def finalize(self) -> None:
        """Wait for the requests that are in progress. Triton calls this to unload the stage."""
        super().finalize()
        self._background.shutdown()

    def estimate_work(self, inputs: Tensors) -> float:
        """Estimate a request's work from the bytes that will be read, and how often."""
        schema, window = self.runner.task.schema, self.spec.window
        options = {
            option.name: max(int(inputs[option.name][0]), 1)
            for option in schema.options
            if option.name in inputs and option.dtype == "int64"
        }
        item_count = max(count_items(inputs, schema.required[0]), 1)
        max_bytes = item_count * schema.max_tokens_read(options, window) * _BYTES_PER_TOKEN
        return min(text_bytes(inputs), max_bytes) * schema.passes_per_token(options, window)

    def score(self, inputs: Tensors, require_caller: Callable[[], None]) -> Tensors:
        """Score one request in a worker thread."""
        tokens.cancellation_check.set(require_caller)
        background_tasks: _BackgroundTasks = []
        forward = partial(self._forward, require_caller, background_tasks)
        results = self.runner.run_chunked(inputs, forward, defer=background_tasks.extend)
        self._count_results(inputs, results)
        return results

    def _count_results(self, inputs: Tensors, results: Tensors) -> None:
        """Add an answer's items to the metrics. In grounding's, a bad item has an `error`."""
        schema = self.runner.task.schema
        bad_items = sum(map(bool, results.get("error", ())))
        self.metrics.add("texts", len(results[schema.results[0].name]) - bad_items)
        self.metrics.add("item_errors", bad_items, "invalid")
        verdicts = schema.verdicts(results)
        if verdicts and not self._is_self_check(inputs):  # which would skew the share supported
            for verdict, count in verdicts.items():
                self.metrics.add("grounding_verdicts", count, verdict)

    def _is_self_check(self, inputs: Tensors) -> bool:
        """Return whether a request has only the model's own test items, which are its probes."""
        names = self.runner.task.schema.required
        probes = [probe["input"] for probe in self.spec.probes]
        if count_items(inputs, names[0]) > len(probes):
            return False
        return all(list(item) in probes for item in zip(*text_columns(inputs, names), strict=True))

    def _forward(
        self, require_caller: Callable[[], None], background_tasks: _BackgroundTasks, rows: Tensors
    ) -> Tensors:
        """Run one slice on the forward stage, waiting for room if its queue is full.

        After a stall, Triton can hand back another call's answer. So each call has a new id, which
        is checked against the hash at the end of the scores, or the stamp at the start of an error.
        """
        self.count_tokens(rows)
        output = self.spec.output
        while True:
            require_caller()
            call_id = request_ids.new()
            response = self._call_forward_stage(call_id, rows, background_tasks)
            if not response.has_error():
                scores = arrays(response.output_tensors()).get(output)
                if scores is None:
                    raise RestartingError(f"a stage is down: it gave no {output}")
                return {output: tags.checked_scores(scores, call_id, self.spec)}
            # Any other request's stamp is left in the message, and tells the client to try again.
            message = response.error().message().replace(request_ids.stamp(call_id), "")
            if TRITON_QUEUE_FULL not in message:
                raise error_codes.decode(message) or ServerError(message)
            time.sleep(_QUEUE_FULL_PAUSE_SECONDS)  # giving up would waste the slices that are done

    def _call_forward_stage(
        self, call_id: str, rows: Tensors, background_tasks: _BackgroundTasks
    ) -> Response:
        """Make one call. If no other request can use the wait, do the background tasks in it."""
        call = triton.InferenceRequest(
            model_name=self._forward_model,
            request_id=call_id,
            inputs=[triton.Tensor(name, array) for name, array in rows.items()],
            requested_output_names=[self.spec.output],
            # A plan's output would otherwise stay on the GPU.
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        )
        is_only_request = self.count_requests() == 1
        background = None
        with self.heartbeat.waiting():
            # They start no sooner, because they take the GIL as soon as this thread lets go of it.
            if background_tasks and is_only_request:
                background = self._background.submit(_run_all, background_tasks)
            response = call.exec()
        if background:
            background.result()
        return response


def _run_all(background_tasks: _BackgroundTasks) -> None:
    while background_tasks:
        background_tasks.pop()()
