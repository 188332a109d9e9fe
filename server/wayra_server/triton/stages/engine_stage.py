"""The base of the two stages that hold a model's weights: `Forward` and `Direct`.

A *stage* is one of Wayra's Python models inside Triton, and has a process of its own. An *engine*
runs the neural network, on a CPU or a GPU. `Stage` sets the attributes that are used here. One is
the `heartbeat`, by which `wayra serve` sees that the stage makes progress.
"""

import os
import traceback

from wayra_core import engines
from wayra_core.manifest import files_of
from wayra_core.packed import Engine
from wayra_server.triton.stages.stage import Response, Stage


class EngineStage(Stage):
    """A stage that loads an engine, and ends its process if the GPU fails."""

    def load_engine(self, args: dict[str, str]) -> Engine:
        """Load the model on the device that Triton gave this instance, which `args` names.

        The engine is given the heartbeat's `beat`, so that it can report its progress.
        """
        on_gpu = args["model_instance_kind"] == "GPU"
        device = f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu"
        folder = files_of(self.repository, self.model, "forward")
        engine = engines.named(self.manifest.engine)
        return engine.load(folder, self.spec, self.manifest.dtype, device, self.heartbeat.beat)

    def failure(self, request_id: str, error: Exception) -> Response:
        """Return the error response for a failed request, or end the process on a CUDA error.

        Such an error ruins the process's CUDA context, so only a restart helps. The process ends
        only under `wayra serve`, which restarts it, and which alone gives the stage a run folder.
        """
        is_supervised = self.heartbeat.run_folder is not None
        # Triton-lang and cuBLAS raise a plain RuntimeError, so only its text tells the cause.
        is_cuda_error = isinstance(error, RuntimeError) and "CUDA" in str(error)
        if is_cuda_error and is_supervised:
            traceback.print_exception(error)
            os._exit(1)
        return super().failure(request_id, error)
