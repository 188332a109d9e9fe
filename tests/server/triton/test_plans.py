"""The TensorRT path up to the plan. `tensorrt_rtx` has the same API, and builds with no GPU."""

import os
import shutil
import subprocess

import onnx
import pytest
import tensorrt_rtx
from tritonclient.grpc import model_config_pb2

import tiny
from wayra import SetupError
from wayra_core.building.recipe import Recipe
from wayra_core.engines.signature import Signature
from wayra_core.engines.tensorrt.compiler import Compiler, tensor_type
from wayra_core.manifest import Manifest, files_of
from wayra_server.triton import config_files, engine_choice, plans
from wayra_server.triton.launch import placement
from wayra_server.triton.repository import build

TYPES = {
    "TYPE_INT32": "int32",
    "TYPE_INT64": "int64",
    "TYPE_FP32": "float32",
    "TYPE_FP16": "float16",
}


def finish(repository, gpu="a GPU", put=shutil.copyfile):
    return plans.add_plans(repository, Manifest.load(repository), put, tensorrt_rtx, gpu)


def declared(tensors):
    """As Triton's TensorRT backend compares them: with the batch, and after any reshape."""
    return {
        each.name: (
            TYPES[model_config_pb2.DataType.Name(each.data_type)],
            [-1, *(each.reshape.shape if each.HasField("reshape") else each.dims)],
        )
        for each in tensors
    }


def assert_builds_and_agrees(repository):
    ((task, spec),) = finish(repository).models.items()
    folder = files_of(repository, task, "forward")
    config = config_files.read(folder.parent)
    assert (config.platform, config.backend) == ("tensorrt_plan", "")
    assert (folder / config.default_model_filename).stat().st_size > 0
    assert list(config.instance_group[0].profile) == [str(n) for n in range(len(spec.profiles))]
    assert config.max_batch_size == spec.max_rows
    strategy = config.parameters["execution_context_allocation_strategy"]
    assert strategy.string_value == "ON_PROFILE_CHANGE"
    _builder, network, _parser = plans.compiler_for(tensorrt_rtx).parse(folder / "model.onnx")
    for tensors, get, count in (
        (config.input, network.get_input, network.num_inputs),
        (config.output, network.get_output, network.num_outputs),
    ):
        assert declared(tensors) == {
            get(n).name: tensor_type(get(n).dtype, get(n).shape) for n in range(count)
        }
    assert {name: list(sample.dims) for name, sample in config.model_warmup[0].inputs.items()} == {
        each.name: [spec.window] for each in config.input
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in tiny.LANGUAGE_MODELS + tiny.CLASSIFIERS),
        ("gpt2", {"dtype": "bfloat16"}),
    ],
)
def test_every_architecture_compiles(built, kind, options):
    repository = built(kind, engine="tensorrt", **options)
    assert_builds_and_agrees(repository)
    graph = onnx.load(next(repository.glob("*/1/model.onnx"))).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    half = onnx.TensorProto.BFLOAT16 if options else onnx.TensorProto.FLOAT16
    assert half in {types[node.output[0]] for node in graph.node if node.op_type == "MatMul"}
    reductions = [
        node
        for node in graph.node
        if node.op_type.startswith(("Softmax", "LayerNorm", "ReduceMean", "ReduceLog"))
    ]
    assert {types[node.input[0]] for node in reductions} == {onnx.TensorProto.FLOAT}


@pytest.mark.slow
def test_a_token_marker_compiles(checkpoints, tmp_path):
    models = {"grounding": str(checkpoints("modernbert-marker"))}
    recipe = Recipe(models, frozenset({"perplexity", "nli"}), "tensorrt")
    build(recipe, tmp_path, compile_plans=False)
    assert_builds_and_agrees(tmp_path)


@pytest.mark.slow
def test_a_large_vocabulary_in_float32_with_two_profiles(tmp_path):
    model = tiny.checkpoint(
        "gpt2",
        tmp_path / "model",
        vocab_size=128_000,
        max_position_embeddings=1024,
        num_hidden_layers=1,
    )
    build(
        Recipe({"perplexity": str(model)}, frozenset({"nli", "grounding"}), "tensorrt", "float32"),
        tmp_path / "out",
        compile_plans=False,
    )
    assert_builds_and_agrees(tmp_path / "out")
    graph = onnx.load(tmp_path / "out/perplexity_forward/1/model.onnx").graph
    activations = {name for node in graph.node for name in node.output}
    assert (
        max(
            size.dim_value
            for value in graph.value_info
            if value.name in activations
            for size in value.type.tensor_type.shape.dim
        )
        == 4096
    )


@pytest.mark.parametrize(("dtype", "rank"), [("float32", 1), ("float16", 2)])
def test_an_estimator_compiles_with_the_users_profile(tmp_path, dtype, rank):
    folder, _ = tiny.estimator(tmp_path / "model", dtype, rank)
    profiles = {"perplexity": [[[1, 8], [16, 64], [32, 512]]]}
    build(
        Recipe(
            {"perplexity": str(folder)},
            frozenset({"nli", "grounding"}),
            "tensorrt",
            profiles=profiles,
        ),
        tmp_path / "out",
        compile_plans=False,
    )
    assert_builds_and_agrees(tmp_path / "out")
    assert (
        "min 1x8, opt 16x64, max 32x512"
        in (tmp_path / "out/perplexity_forward/config.pbtxt").read_text()
    )


@pytest.mark.slow
def test_a_plan_is_compiled_once_for_each_gpu(built, tmp_path, caplog):
    caplog.set_level("INFO")
    repository = built("bert", engine="tensorrt")
    finish(repository)
    shipped = (repository / "nli_forward/1/plan.key").read_text()
    for run, (gpu, compiles) in enumerate(
        [("a GPU", False), ("another", True), ("another", False)]
    ):
        caplog.clear()
        placement.assemble({"nli": repository}, tmp_path / str(run), None)
        finish(tmp_path / str(run), gpu, os.symlink)
        assert ("compiling" in caplog.text) == compiles
        assert (tmp_path / f"{run}/nli_forward/1/model.plan").resolve().is_relative_to(
            repository
        ) == (gpu == "a GPU")
    assert (repository / "nli_forward/1/plan.key").read_text() == shipped


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llama", "xlm-roberta"])
def test_only_the_forward_model_differs_from_the_cpu_engines(built, kind):
    cpu, tensorrt = built(kind), built(kind, engine="tensorrt")
    assert {each.name for each in cpu.iterdir()} == {each.name for each in tensorrt.iterdir()}
    for path in cpu.glob("*/**/*.*"):
        if "_forward" not in str(path.relative_to(cpu)):
            assert path.read_bytes() == (tensorrt / path.relative_to(cpu)).read_bytes()
    forwards = [config_files.read(next(each.glob("*_forward"))) for each in (cpu, tensorrt)]
    for config in forwards:
        for field in ("platform", "backend", "default_model_filename", "instance_group"):
            config.ClearField(field)
        config.ClearField("parameters")
    assert forwards[0] == forwards[1]


@pytest.fixture
def ready_made(tmp_path):
    folder, _ = tiny.estimator(tmp_path / "model")
    (folder / "wayra.engine").write_bytes(b"built somewhere else")
    build(
        Recipe({"perplexity": str(folder)}, frozenset({"nli", "grounding"}), "tensorrt"),
        tmp_path / "out",
        compile_plans=False,
    )
    assert (
        tmp_path / "out/perplexity_forward/1/model.plan"
    ).read_bytes() == b"built somewhere else"
    return tmp_path / "out"


def test_a_ready_made_plan_that_does_not_load_is_explained(ready_made):
    with pytest.raises(
        SetupError, match="runs only in the TensorRT version and on the kind of GPU"
    ):
        finish(ready_made)


def test_the_configs_follow_a_ready_made_plan(ready_made, monkeypatch):
    """Reading a plan takes a GPU, so what it would report is given."""
    inputs = dict.fromkeys(["input_ids", "attention_mask"], ("int32", [-1, -1]))
    found = (
        Signature(inputs, {"ppl": ("float16", [-1, 1]), "loss": ("float32", [-1])}),
        [[[1, 64], [512, 256], [2048, 256]], [[4096, 64]] * 3],
    )
    monkeypatch.setattr(Compiler, "read", lambda *_: found)
    spec = finish(ready_made).models["perplexity"]
    config = config_files.read(ready_made / "perplexity_forward")
    assert (declared(config.input), declared(config.output)) == (inputs, found[0].outputs)
    assert list(config.instance_group[0].profile) == ["0"]
    assert (config.max_batch_size, spec.widths, spec.window) == (2048, [64, 128, 256], 256)


def test_the_bindings_must_be_the_version_that_triton_loads(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    link = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o"]
    subprocess.run(
        [*link, tmp_path / "libnvinfer.so"],
        input=b"int getInferLibVersion() { return 101303; }",
        check=True,
    )
    subprocess.run(
        [*link, tmp_path / "backend.so", f"-L{tmp_path}", "-lnvinfer", f"-Wl,-rpath,{tmp_path}"],
        input=b"int getInferLibVersion(); int use() { return getInferLibVersion(); }",
        check=True,
    )
    assert engine_choice.version_mismatch("10.13.3.9", tmp_path / "backend.so") is None
    assert "install tensorrt==10.13.3.*" in engine_choice.version_mismatch(
        "11.3.0.99", tmp_path / "backend.so"
    )
