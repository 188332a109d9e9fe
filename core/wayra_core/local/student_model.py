"""`StudentModel`: a student in the caller's process, which runs on the CPU from its own files."""

from collections.abc import Callable
from pathlib import Path

from wayra_core.arrays import Tensors
from wayra_core.building import student
from wayra_core.describe import describe_model
from wayra_core.manifest import ModelSpec
from wayra_core.students.runner import StudentRunner


class StudentModel:
    """The student whose files are in `folder`, loaded for its task. Threads may share it."""

    engine = "cpu"
    dtype = "float32"

    def __init__(self, folder: Path, task: str, spec: ModelSpec) -> None:
        self._runner = StudentRunner(folder, task, spec)
        # Only a built folder has stored probes.
        self.spec = spec if spec.probes else student.with_probes(self._runner, spec)
        self.info = describe_model(task, self.spec, self.engine)

    def run(self, request: Tensors, check_cancelled: Callable[[], None]) -> Tensors:
        """Score a request. `check_cancelled` is called as the work goes on, and may raise."""
        return self._runner.run(request, check_cancelled)
