"""The `cpu` engine's runtime where ONNX Runtime is not installed: the model's PyTorch module.

That module takes the same `[rows, width]` tensors as the exported graph, and gives the same output.

The model is saved as a transformers checkpoint, and is wrapped again for its task when loaded.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import torch

from wayra_core.arrays import Array, Tensors
from wayra_core.engines import shapes
from wayra_core.manifest import ModelSpec
from wayra_core.models import heads, loading


def save(model: heads.PackedModel, folder: Path) -> ModelSpec:
    """Save the weights, and return the model's spec with the shapes that its graph would have."""
    model.family.model.save_pretrained(folder)
    graph_shapes = shapes.for_graph(model.spec, model.heads)
    return replace(model.spec, runtime="pytorch", **asdict(graph_shapes))


def load(folder: Path, spec: ModelSpec) -> Callable[[Tensors], Array]:
    """Load the module, and return a function that runs it on one pass of rows."""
    model = heads.HEADS[spec.head](loading.load(folder, spec.head), spec)
    module = model.in_dtype("float32")

    @torch.inference_mode()
    def run(inputs: Tensors) -> Array:
        output: Array = module(*map(torch.from_numpy, inputs.values())).numpy()
        return output

    return run
