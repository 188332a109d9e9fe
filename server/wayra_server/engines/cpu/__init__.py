"""The `cpu` engine: ONNX Runtime, on the graph that TensorRT would compile."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from wayra_server.arrays import Array, Tensors
from wayra_server.engines.rows import RowsEngine
from wayra_server.manifest import GRAPH, ModelSpec

if TYPE_CHECKING:
    from wayra_server.models.heads import PackedModel

_BUDGET = 1024
_LIKENESS = 0.93


def obstacle() -> None:
    return None


def save(model: "PackedModel", dtype: str, folder: Path) -> ModelSpec:
    from wayra_server.engines.export import export

    return export(model, dtype, folder)


def load(
    folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
) -> RowsEngine:
    from wayra_server.engines.cpu.session import open_graph

    session = open_graph(folder / GRAPH)

    def model(inputs: Tensors) -> Array:
        output: Array = session.run([spec.output], inputs)[0]
        return output

    # An estimator whose batch size is fixed at one must get one row at a time.
    return RowsEngine(spec, model, _BUDGET if spec.max_rows > 1 else 1, _LIKENESS, progress)
