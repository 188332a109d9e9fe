"""The one stage of a student, which scores whole requests on the CPU, whatever the engine.

A *student* is a small model that `wayra distill` made. It scores without the GIL, so one process
with a thread for each core uses the whole machine, and maps the student's table only once.
"""

from collections.abc import Callable

from wayra.protocol import names
from wayra.protocol.cores import cores
from wayra_core.arrays import Tensors
from wayra_core.manifest import student_files
from wayra_core.pipeline.request import text_bytes
from wayra_core.students.runner import StudentRunner
from wayra_server.triton.stages.threaded import ThreadedStage


class Student(ThreadedStage):
    """Takes texts, and gives the task's results."""

    def load(self, args: dict[str, str]) -> None:
        """Load the student, and set up the threads. The base class calls this once."""
        folder = student_files(self.repository, self.model)
        self._runner = StudentRunner(folder, names.task_of(self.model), self.spec)
        self.start_threads(cores())

    def estimate_work(self, inputs: Tensors) -> float:
        """Return the size of the texts, since a student reads all of each."""
        return text_bytes(inputs)

    def score(self, inputs: Tensors, require_caller: Callable[[], None]) -> Tensors:
        """Score one request in a worker thread."""
        results = self._runner.run(inputs, require_caller)
        self.metrics.add("texts", len(results["truncated"]))
        return results
