"""The base of the two stages that hold a model's weights: `Forward` and `Direct`."""

import os
import traceback

from wayra_core import engines
from wayra_core.manifest import files_of
from wayra_core.packed import Engine
from wayra_server.triton.stages.stage import Response, Stage


class EngineStage(Stage):
    """A stage that loads an engine, and ends its process if the GPU fails."""

    def load_engine(self, args: dict[str, str]) -> Engine:
        """Load the model on the device that Triton gave this instance."""
        on_gpu = args["model_instance_kind"] == "GPU"
        device = f"cuda:{args['model_instance_device_id']}" if on_gpu else "cpu"
        folder = files_of(self.repository, self.model, "forward")
        engine = engines.named(self.manifest.engine)
        return engine.load(folder, self.spec, self.manifest.dtype, device, self.heartbeat.beat)

    def failure(self, request_id: str, error: Exception) -> Response:
        """End the process on a CUDA error, which ruins its context, so that it is restarted."""
        is_supervised = self.heartbeat.run_folder is not None
        # Triton-lang and cuBLAS raise a plain RuntimeError, so only its text tells the cause.
        is_cuda_error = isinstance(error, RuntimeError) and "CUDA" in str(error)
        if is_cuda_error and is_supervised:
            traceback.print_exception(error)
            os._exit(1)
        return super().failure(request_id, error)
