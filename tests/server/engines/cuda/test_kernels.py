"""Each kernel against PyTorch: on a GPU if there is one, else in Triton-lang's interpreter."""

import pytest
import torch

from wayra_server.engines.cuda.kernels import attention, embed, head, linear, tiles
from wayra_server.engines.cuda.kernels.stream import Norm, moments_reference

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
LAYER_NORM, RMS_NORM = Norm(centered=True, eps=1e-5), Norm(centered=False, eps=1e-6)

pytestmark = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str
)


@pytest.fixture(autouse=True, params=["small", "middling", "large"])
def _size_class(request, monkeypatch):
    """Each class's tiles, on shapes small enough for the interpreter."""
    edges = {"small": (10**6, 10**6), "middling": (0, 10**6), "large": (0, 0)}[request.param]
    monkeypatch.setattr(tiles, "SIZE_CLASSES", edges)
    torch.manual_seed(0)


def random(*shape, dtype=torch.float32, scale=1.0):
    return (torch.randn(*shape, device=DEVICE) * scale).to(dtype)


def indices(beyond, count):
    return torch.randint(beyond, (count,), dtype=torch.int32, device=DEVICE)


def affine(n, k, dtype, bias=True):
    return linear.Affine(random(n, k, dtype=dtype, scale=k**-0.5), random(n) if bias else None)


def stream_of(values, norm):
    rows = torch.arange(len(values), dtype=torch.int32, device=DEVICE)
    return embed.embed([values, None, None], [rows] * 3, norm)


def assert_as_good_as_pytorch(found, reference, dtype):
    """No further from the float64 result than twice PyTorch in the same type, plus a rounding."""
    exact = reference(torch.float64)
    own_error = (reference(dtype).double() - exact).abs().max()
    rounding = max(torch.finfo(dtype).eps, 1e-6) * exact.abs().max()
    assert found.shape == exact.shape
    assert (found.double() - exact).abs().max() <= 2 * own_error + rounding


def assert_sums_describe(stream, exact):
    total, squares = stream.sums.double().sum(dim=0).T
    torch.testing.assert_close(squares, exact.square().sum(dim=1), rtol=1e-3, atol=0)
    if stream.norm.centered:
        torch.testing.assert_close(total, exact.sum(dim=1), rtol=0, atol=0.1)


@pytest.mark.parametrize(("rows", "width", "tables"), [(1, 8, 1), (67, 72, 2), (131, 200, 3)])
def test_embedding_lookup(dtype, rows, width, tables):
    given = [random(size, width, dtype=dtype) for size in (301, 65, 2)]
    chosen = [indices(len(table), rows) for table in given]
    chosen[0][-1] = 300
    given[tables:] = [None] * (3 - tables)

    def reference(kind):
        return embed.reference(
            [None if table is None else table.to(kind) for table in given], chosen
        )

    stream = embed.embed(given, chosen, LAYER_NORM)
    assert_as_good_as_pytorch(stream.values, reference, dtype)
    assert_sums_describe(stream, reference(torch.float64))


def test_gathering_rows_keeps_their_sums(dtype):
    x, matrix = random(37, 40, dtype=dtype), affine(264, 40, dtype)
    stream = linear.add_linear(stream_of(random(37, 264, dtype=dtype), LAYER_NORM), None, x, matrix)
    rows = torch.tensor([36, 0, 0, 17], dtype=torch.int32, device=DEVICE)
    taken = stream.take(rows)
    assert taken.values.equal(stream.values[rows.long()])
    assert taken.sums.equal(stream.sums[:, rows.long()])


@pytest.mark.parametrize(
    ("rows", "n", "k", "activation", "norm"),
    [
        (1, 16, 8, None, None),
        (131, 272, 72, "swiglu", RMS_NORM),
        (33, 136, 200, "gelu", LAYER_NORM),
        (17, 24, 64, "gelu_tanh", LAYER_NORM),
        (5, 8, 136, "tanh", LAYER_NORM),
        (65, 40, 24, "relu", RMS_NORM),
    ],
)
def test_linear(dtype, rows, n, k, activation, norm):
    x = random(rows, k, dtype=dtype, scale=3) + 0.5
    matrix = linear.Affine(
        random(n, k, dtype=dtype, scale=3 * k**-0.5), random(n) if norm != RMS_NORM else None
    )

    def reference(kind):
        scale = moments_reference(x.to(kind), norm)[1] if norm else 1.0
        return linear.linear_reference(x.to(kind), scale, matrix, activation, None)

    found = linear.linear(stream_of(x, norm) if norm else x, matrix, activation)
    assert_as_good_as_pytorch(found, reference, dtype)


@pytest.mark.parametrize(("size", "rotated", "still"), [(16, 5, 2), (64, 3, 1), (128, 2, 1)])
def test_rotary_lookup(dtype, size, rotated, still):
    x, matrix = random(35, 40, dtype=dtype), affine((rotated + still) * size, 40, dtype)
    angles = random(70, size // 2, scale=3)
    table = torch.stack([angles.cos(), angles.sin()], dim=-1).flatten(1).to(dtype)
    rotary = linear.Rotary(table, indices(70, 35), rotated * size)
    found = linear.linear(x, matrix, rotary=rotary)
    assert_as_good_as_pytorch(
        found, lambda kind: linear.linear_reference(x.to(kind), 1.0, matrix, None, rotary), dtype
    )


@pytest.mark.parametrize(
    ("rows", "n", "k", "post_norm"), [(1, 8, 24, False), (131, 136, 72, False), (35, 264, 40, True)]
)
def test_add_linear(dtype, rows, n, k, post_norm):
    before, x = random(rows, n, dtype=dtype, scale=2) + 0.3, random(rows, k, dtype=dtype)
    matrix, norm = (
        affine(n, k, dtype, bias=post_norm),
        linear.Affine(random(n), random(n)) if post_norm else None,
    )
    stream = stream_of(before, LAYER_NORM if post_norm else RMS_NORM)

    def reference(kind):
        return linear.add_linear_reference(before.to(kind), stream, norm, x.to(kind), matrix)

    found = linear.add_linear(stream, norm, x, matrix)
    assert_as_good_as_pytorch(found.values, reference, dtype)
    assert_sums_describe(found, reference(torch.float64))


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(
    ("lengths", "heads", "kv_heads", "size"),
    [([1], 1, 1, 128), ([3, 1, 1, 27, 2, 31], 4, 2, 16), ([63, 200, 2], 1, 1, 64)],
)
def test_attention(dtype, causal, lengths, heads, kv_heads, size):
    positions = torch.cat([torch.arange(length) for length in lengths]).to(DEVICE, torch.int32)
    ends = torch.tensor(lengths).cumsum(0).repeat_interleave(torch.tensor(lengths)).to(positions)
    qkv = random(sum(lengths), (heads + 2 * kv_heads) * size, dtype=dtype, scale=1.5)
    rest = (positions, None if causal else ends, heads, kv_heads, size**-0.5)
    assert_as_good_as_pytorch(
        attention.attention(qkv, *rest),
        lambda kind: attention.reference(qkv.to(kind), *rest),
        dtype,
    )


@pytest.mark.parametrize(
    ("rows", "vocabulary", "k", "bias"),
    [(1, 5, 8, False), (35, 777, 72, True), (9, 512, 264, False)],
)
@pytest.mark.parametrize("one_split", [True, False])
def test_head(dtype, rows, vocabulary, k, bias, one_split, monkeypatch):
    if one_split:
        monkeypatch.setattr(head, "_steps_a_split", lambda blocks, steps, processors: steps)
    x, targets = random(rows, k, dtype=dtype, scale=20), indices(vocabulary, rows)
    targets[0] = vocabulary - 1
    matrix = linear.Affine(
        random(vocabulary, k, dtype=dtype, scale=8 * k**-0.5),
        random(vocabulary) - 100 if bias else None,
    )

    def reference(kind):
        return head.reference(
            x.to(kind), moments_reference(x.to(kind), RMS_NORM)[1], matrix, targets
        )

    assert_as_good_as_pytorch(
        head.log_probabilities(stream_of(x, RMS_NORM), matrix, targets), reference, dtype
    )
