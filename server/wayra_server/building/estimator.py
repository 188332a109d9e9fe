"""Building the stages' files from an estimator: a tokenizer, and a graph or a plan."""

import math
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx

from wayra.protocol.errors import SetupError
from wayra_server.building import probes, shapes, vocabulary
from wayra_server.building.order import Order
from wayra_server.building.signature import Signature, TensorType
from wayra_server.engines.cpu import open_graph
from wayra_server.manifest import GRAPH, PLAN, ModelSpec, files_of
from wayra_server.stages import tokens

_PUBLISHED = Signature(
    inputs={"input_ids": ("int64", [-1, -1]), "attention_mask": ("int64", [-1, -1])},
    outputs={"ppl": ("float32", [-1])},
)
"""Stands in for a ready-made plan's own, which can be read only on its GPU."""


def build(order: Order, out: Path) -> ModelSpec:
    source, folder = order.source, files_of(out, order.task, "forward")
    assert source.graph is not None
    if order.window or (source.is_plan and order.profiles):
        option = "--window" if order.window else "--perplexity-profile"
        raise SetupError(f"{option} does not apply to the estimator {source.graph.name}")
    tokenizer_folder = files_of(out, order.task, "tokenize")
    tokenizer = vocabulary.prepare(source, tokenizer_folder)
    if source.is_plan:
        shutil.copyfile(source.graph, folder / PLAN)
    signature = _PUBLISHED if source.is_plan else _copy_graph(source.graph, folder / GRAPH)
    fields = signature.estimator_fields(source.graph.name)
    rows, width = signature.inputs["input_ids"][1]
    if width > 0 and any(shape[1] != width for profile in order.profiles for shape in profile):
        raise SetupError(f"{source.graph.name} takes a width of {width} only, so profiles must too")
    spec = ModelSpec(
        **order.identity(fields["window"], []),
        **asdict(
            shapes.for_estimator(
                fields["window"], 1 if rows == 1 else None, width > 0, order.profiles
            )
        ),
        **fields,
        kind="estimator",
        runtime="ready_plan" if source.is_plan else "onnx" if order.engine == "cpu" else "plan",
        architecture="estimator",
        parameters=sum(file.stat().st_size for file in folder.iterdir()) // 4,
        vocab_size=tokenizer.get_vocab_size(),
        probes=probes.for_perplexity(tokenizer, None),
    )
    if source.is_plan:
        return spec

    session = open_graph(folder / GRAPH)
    reference = tokens.load(tokenizer_folder)
    reference.enable_truncation(spec.window)
    reference.enable_padding(length=width if width > 0 else None)

    def log_perplexity(text: str) -> float:
        encoding = reference.encode(text)
        inputs = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}
        feed = {name: np.array([values], spec.input_type) for name, values in inputs.items()}
        value = session.run(["ppl"], feed)[0].item()
        if not 0 < value < math.inf:
            raise SetupError(f"{source.name} gives a perplexity of {value} for an ordinary text")
        return math.log(value)

    return replace(spec, probes=probes.for_perplexity(tokenizer, log_perplexity))


def _copy_graph(source: Path, target: Path) -> Signature:
    """Through onnx, which finds weights that are kept in other files."""
    try:
        model = onnx.load(source)
    except Exception as error:  # protobuf's and onnx's errors share no base
        raise SetupError(f"{source} is not a readable ONNX model: {error}") from None
    # Triton refuses a plan that has an output which its config lacks.
    if any(each.name == "ppl" for each in model.graph.output):
        for extra in [each for each in model.graph.output if each.name != "ppl"]:
            model.graph.output.remove(extra)
    weights = {initializer.name for initializer in model.graph.initializer}
    signature = Signature(
        inputs={each.name: _type(each) for each in model.graph.input if each.name not in weights},
        outputs={each.name: _type(each) for each in model.graph.output},
    )
    onnx.save(model, target, save_as_external_data=True, location=f"{target.name}.data")
    return signature


def _type(value: onnx.ValueInfoProto) -> TensorType:
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return dtype, [dimension.dim_value or -1 for dimension in tensor.shape.dim]
