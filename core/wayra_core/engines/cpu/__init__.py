"""The `cpu` engine: ONNX Runtime, on nearly the graph that TensorRT would compile."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from wayra_core import hardware
from wayra_core.arrays import Array, Tensors
from wayra_core.engines.rows import RowsEngine
from wayra_core.manifest import FIRSTS, GRAPH, ModelSpec

if TYPE_CHECKING:
    from wayra_core.models import Model

_BUDGET = 1024
_LIKENESS = 0.93
_WIDEST_TRIED = 96


def unavailable_reason() -> None:
    return None


def save(model: "Model", dtype: str, folder: Path) -> ModelSpec:
    from wayra_core.engines.export import export

    return export(model, dtype, folder, for_plan=False)


def load(
    folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
) -> RowsEngine:
    session = open_graph(folder / GRAPH)

    narrows = FIRSTS in {each.name for each in session.get_inputs()}

    def model(inputs: Tensors) -> Array:
        if not narrows:
            output: Array = session.run([spec.output], inputs)[0]
            return output
        firsts = np.flatnonzero(positions := inputs["position_ids"] == 0)
        output = np.zeros((positions.size, *spec.value_shape), np.float32)
        output[firsts] = session.run([spec.output], inputs | {FIRSTS: firsts})[0]
        return output

    # An estimator whose batch size is fixed at one must get one row at a time.
    budget = _BUDGET if spec.max_rows > 1 else 1
    return RowsEngine(spec, model, budget, _LIKENESS, progress, _WIDEST_TRIED)


def open_graph(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    cores = hardware.cores()
    options.intra_op_num_threads = min(cores, psutil.cpu_count(logical=False) or cores)
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # it is kept for each shape, and shapes seldom repeat
    # Threads that spin on after a run would take the cores from the other stages.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    slower = ["SkipLayerNormFusion"]  # five times, than the two nodes that it replaces
    return onnxruntime.InferenceSession(
        str(path), options, ["CPUExecutionProvider"], disabled_optimizers=slower
    )
