"""The `cpu` engine: ONNX Runtime, on nearly the same graph that TensorRT would compile.

ONNX Runtime reaches a new Python some months after PyTorch does. Where it is not installed, the
engine runs the PyTorch module that the graph would have been exported from.

A build calls `save`, and scoring calls `load`. The engine lays sequences out in padded `[rows,
width]` tensors, and a *run* is one call of the model on those. An *estimator* is a user's
ready-made graph that gives a text's perplexity directly.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from wayra.protocol.cores import cores
from wayra.protocol.errors import SetupError
from wayra_core.arrays import Array, Tensors
from wayra_core.engines.rows import RowsEngine
from wayra_core.manifest import GRAPH, SEQUENCE_STARTS, ModelSpec

if TYPE_CHECKING:
    from wayra_core.models.heads import PackedModel

_TOKENS_PER_RUN = 1024
_MIN_LENGTH_RATIO = 0.93
"""The shortest sequence of a run has at least this share of the longest, so little is padding."""
_WIDEST_SHARED_ROW = 96
"""Short sequences share rows. Each width up to this is tried, for the one that pads least."""


def unavailable_reason() -> None:
    """Every machine can run this engine."""
    return None


def save(model: "PackedModel", dtype: str, folder: Path) -> ModelSpec:
    """Export the model's graph, or save its weights if ONNX Runtime is not installed."""
    if find_spec("onnxruntime") is None:
        from wayra_core.engines.cpu import pytorch

        return pytorch.save(model, folder)
    from wayra_core.engines.export import export

    return export(model, dtype, folder, for_plan=False)


def load(
    folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
) -> RowsEngine:
    """Load what `save` wrote, or an estimator's own graph."""
    if spec.runtime == "pytorch":
        from wayra_core.engines.cpu import pytorch

        run = pytorch.load(folder, spec)
    else:
        session = open_graph(folder / GRAPH)
        takes_starts = any(
            graph_input.name == SEQUENCE_STARTS for graph_input in session.get_inputs()
        )
        run = partial(_run_on_first_tokens if takes_starts else _run, session, spec)
    # An estimator whose batch size is fixed at one must get one row at a time.
    tokens_per_run = _TOKENS_PER_RUN if spec.max_rows > 1 else 1
    return RowsEngine(spec, run, tokens_per_run, _MIN_LENGTH_RATIO, progress, _WIDEST_SHARED_ROW)


def _run(session: Any, spec: ModelSpec, inputs: Tensors) -> Array:
    output: Array = session.run([spec.output], inputs)[0]
    return output


def _run_on_first_tokens(session: Any, spec: ModelSpec, inputs: Tensors) -> Array:
    """Run a classifier's graph whose last layer computes only each sequence's first token.

    The logits are put back at those tokens' places, in an array with zeros for all the others.
    """
    first_slots = np.flatnonzero(inputs["position_ids"] == 0)
    output = np.zeros((inputs["position_ids"].size, *spec.value_shape), np.float32)
    output[first_slots] = _run(session, spec, inputs | {SEQUENCE_STARTS: first_slots})
    return output


def open_graph(path: Path) -> Any:
    """Open an ONNX Runtime session that uses each physical core that this process may use."""
    if find_spec("onnxruntime") is None:
        raise SetupError(
            "this model is an ONNX graph, and onnxruntime is not installed; install it, or use a "
            "Python that it supports"
        )
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(cores(), psutil.cpu_count(logical=False) or cores())
    options.log_severity_level = 3  # errors only
    options.enable_mem_pattern = False  # a pattern is kept for each shape, and shapes seldom repeat
    # Threads that spin on after a run would take the cores from tokenizing.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        str(path),
        options,
        ["CPUExecutionProvider"],
        # This fusion is five times slower than the two nodes that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"],
    )
