"""`--dtype float8`: its kernels against PyTorch, a whole model, and keeping its scores apart."""

import numpy as np
import pytest
import torch

import tiny
from stages import Stages
from wayra import InputError, SetupError
from wayra_core.building.recipe import Recipe
from wayra_core.engines.cuda import devices
from wayra_core.engines.cuda.folding import WeightFolding
from wayra_core.engines.cuda.kernels import add_linear, embed, float8, head, linear, tiles
from wayra_core.engines.cuda.kernels.stream import Norm, mean_and_rstd_reference
from wayra_server.triton.repository import build

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
RMS_NORM = Norm("rms_norm", eps=1e-6)
TEXTS = [" ".join(tiny.CORPUS[:2]), " ".join(tiny.CORPUS[2:5])]
ONLY_PERPLEXITY = frozenset({"nli", "grounding"})


@pytest.fixture(params=["small", "medium", "large"])
def _each_size_class(request, monkeypatch):
    edges = {"small": (10**6, 10**6), "medium": (0, 10**6), "large": (0, 0)}[request.param]
    monkeypatch.setattr(tiles, "SIZE_CLASSES", edges)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def activations(rows, width):
    """Rows of very different sizes, so that a wrong scale would show."""
    sizes = 10 ** torch.linspace(-1, 2, rows, device=DEVICE)[:, None]
    return (torch.randn(rows, width, device=DEVICE) * sizes).half()


def matrix(n, k, bias=True):
    weight = torch.randn(n, k, device=DEVICE) * torch.rand(n, 1, device=DEVICE) * 3 * k**-0.5
    return linear.Affine(weight, torch.randn(n, device=DEVICE) if bias else None)


def assert_rows_close(actual, expected):
    """A value that lies midway may be rounded the other way, so this allows more than float16."""
    errors = (actual.float() - expected).norm(dim=1) / expected.norm(dim=1)
    assert errors.median() < 2e-3
    assert errors.max() < 2e-2


@pytest.mark.parametrize(("rows", "width"), [(1, 16), (67, 80), (3, 8208)])
def test_rounding_keeps_three_bits_of_each_value(rows, width):
    x = activations(rows, width)
    x[0, :8] = 0
    rounded = float8.round_rows(x)
    assert rounded.values.float().abs().amax(dim=1).tolist() == [448] * rows
    allowed = x.float().abs() / 16 + rounded.scales[:, None] * 2**-10
    assert ((rounded.widened() - x).abs() <= allowed).all()


def test_zeros_stay_zeros_and_an_overflow_is_not_hidden():
    x = torch.zeros(3, 16, dtype=torch.float16, device=DEVICE)
    x[1, 3], x[2, 5] = torch.inf, torch.nan
    with np.errstate(all="ignore"):
        product = linear.linear(x, matrix(16, 16, bias=False).in_float8())
    assert (product[0] == 0).all()
    assert product[1:].isnan().all()


@pytest.mark.usefixtures("_each_size_class")
@pytest.mark.parametrize(("activation", "normed"), [(None, False), ("swiglu", True)])
def test_linear(activation, normed):
    x, rounded = activations(131, 272), matrix(272, 272).in_float8()
    rstd = mean_and_rstd_reference(x.float(), RMS_NORM)[1] if normed else 1.0
    actual = linear.linear(embed.as_stream(x, RMS_NORM) if normed else x, rounded, activation)
    assert actual.dtype == torch.float16
    assert_rows_close(actual, linear.reference(x.float(), rstd, rounded, activation, None))


@pytest.mark.usefixtures("_each_size_class")
@pytest.mark.parametrize("width", [72, 256])
def test_add_linear(width):
    x, residual, rounded = activations(67, 144), activations(67, width), matrix(width, 144)
    rounded = rounded.in_float8()
    stream = add_linear.add_linear(embed.as_stream(residual, RMS_NORM), None, x, rounded)
    expected = add_linear.reference(residual.float(), RMS_NORM, None, x.float(), rounded)
    assert_rows_close(stream.values, expected)


@pytest.mark.usefixtures("_each_size_class")
@pytest.mark.parametrize(("vocabulary", "bias"), [(257, True), (512, False)])
def test_head(vocabulary, bias):
    x, exact = activations(37, 80), matrix(vocabulary, 80, bias)
    rstd = mean_and_rstd_reference(x.float(), RMS_NORM)[1]
    # Likely targets show whether one is counted twice. The last may be alone in its tile.
    targets = exact.reference(x.float(), rstd).argmax(dim=1).int()
    targets[:2] = torch.tensor([vocabulary - 1, -1])
    halved, rounded = linear.Affine(exact.weight.half(), exact.bias), exact.in_float8()
    with np.errstate(divide="ignore"):
        actual = head.log_probabilities(embed.as_stream(x, RMS_NORM), halved, targets, rounded)
    errors = (actual - head.reference(x.float(), rstd, halved, targets, rounded)).abs()
    assert errors.median() < 1e-3
    assert errors.max() < 2e-2


@pytest.mark.parametrize("kind", ["llama", "gpt2", "qwen3", "gemma3_text"])
def test_a_language_model_is_close_to_float32_but_has_another_fingerprint(
    built, checkpoints, tmp_path, kind
):
    build(Recipe({"perplexity": str(checkpoints(kind))}, ONLY_PERPLEXITY, dtype="float8"), tmp_path)
    rounded = Stages(tmp_path, "perplexity", device=DEVICE)
    exact = Stages(built(kind, engine="cuda"), "perplexity", device=DEVICE)
    assert rounded.spec.fingerprint != exact.spec.fingerprint

    expected = np.log([tiny.Reference(checkpoints(kind)).perplexity(text) for text in TEXTS])
    errors = [
        np.abs(np.log(stages(text=TEXTS)["perplexity"]) - expected).max()
        for stages in (exact, rounded)
    ]
    assert errors[0] < errors[1] < 0.1


def test_the_first_eighth_of_the_layers_stays_in_float16(tmp_path):
    checkpoint = tiny.checkpoint("llama", tmp_path / "checkpoint", num_hidden_layers=8)
    folder = tmp_path / "built"
    build(Recipe({"perplexity": str(checkpoint)}, ONLY_PERPLEXITY, dtype="float8"), folder)
    stages = Stages(folder, "perplexity", device=DEVICE)
    error = np.log(
        stages(text=TEXTS[:1])["perplexity"][0] / tiny.Reference(checkpoint).perplexity(TEXTS[0])
    )
    assert abs(error) < 0.1

    (weights,) = folder.rglob("*.safetensors")
    folding = WeightFolding(weights.parent, torch.float16, torch.device("cpu"), in_float8=True)
    dtypes = [folding.layer(index).up.weight.dtype for index in range(8)]
    assert dtypes == [torch.float16] + 7 * [torch.float8_e4m3fn]


def test_an_encoder_beside_it_stays_in_float16(built, checkpoints, tmp_path):
    models = {"perplexity": str(checkpoints("llama")), "nli": str(checkpoints("bert"))}
    manifest = build(Recipe(models, frozenset({"grounding"}), dtype="float8"), tmp_path)
    assert (manifest.engine, manifest.dtype) == ("cuda", "float8")

    beside = Stages(tmp_path, "nli", device=DEVICE)
    alone = Stages(built("bert", engine="cuda"), "nli", "float16", DEVICE)
    assert beside.spec.fingerprint == alone.spec.fingerprint
    assert {probe["dtype"] for probe in beside.spec.probes} == {"float16"}
    pair = {"premise": [tiny.CORPUS[0]], "hypothesis": ["A mill."]}
    np.testing.assert_array_equal(beside(**pair)["probabilities"], alone(**pair)["probabilities"])


def test_float8_is_refused_where_it_would_not_be_used(checkpoints, tmp_path):
    with pytest.raises(InputError, match="only the cuda engine"):
        Recipe(engine="tensorrt", dtype="float8")
    with pytest.raises(InputError, match="only to language models"):
        Recipe(omitted=frozenset({"perplexity"}), dtype="float8").check()
    unfused = tiny.checkpoint("llama", tmp_path / "model", hidden_act="relu2")
    with pytest.raises(SetupError, match="no fused kernels"):
        build(Recipe({"perplexity": str(unfused)}, ONLY_PERPLEXITY, dtype="float8"), tmp_path / "b")


def test_an_ampere_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "NVIDIA A100")
    with pytest.raises(SetupError, match=r"Ada or a Hopper GPU.*A100"):
        devices.require_float8(torch.device("cuda", 0))
