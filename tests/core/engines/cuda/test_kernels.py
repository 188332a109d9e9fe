"""Each kernel against PyTorch: on a GPU if there is one, else in Triton-lang's interpreter."""

import pytest
import torch

from wayra_core.engines.cuda.kernels import add_normed, attention, embed, head, linear, pool, tiles
from wayra_core.engines.cuda.kernels.stream import Norm, moments_reference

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


def positions_and_ends(lengths):
    positions = torch.cat([torch.arange(length) for length in lengths]).to(DEVICE, torch.int32)
    ends = torch.tensor(lengths).cumsum(0).repeat_interleave(torch.tensor(lengths))
    return positions, ends.to(positions)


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
    stream = linear.add_linear(
        embed.as_stream(random(37, 264, dtype=dtype), LAYER_NORM), None, x, matrix
    )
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
        (9, 272, 24, "geglu", LAYER_NORM),
        (9, 48, 24, "geglu_tanh", RMS_NORM),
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

    found = linear.linear(embed.as_stream(x, norm) if norm else x, matrix, activation)
    assert_as_good_as_pytorch(found, reference, dtype)


@pytest.mark.parametrize("normed", [False, True])
@pytest.mark.parametrize(
    ("size", "rotated", "still"), [(16, 5, 2), (64, 3, 1), (128, 3, 1), (256, 2, 1)]
)
def test_rotary_lookup(dtype, size, rotated, still, normed):
    x, matrix = random(35, 40, dtype=dtype), affine((rotated + still) * size, 40, dtype)
    angles = random(70, size // 2, scale=3)
    table = torch.stack([angles.cos(), angles.sin()], dim=-1).flatten(1).to(dtype)
    gains = random(rotated * size) if normed else None
    rotary = linear.Rotary(table, indices(70, 35), rotated * size, gains, 0.1)
    found = linear.linear(x, matrix, rotary=rotary)
    assert_as_good_as_pytorch(
        found, lambda kind: linear.linear_reference(x.to(kind), 1.0, matrix, None, rotary), dtype
    )


@pytest.mark.parametrize(
    ("rows", "n", "k", "post_norm"),
    [
        *((1, 8, 24, False), (131, 136, 72, False), (35, 264, 40, True)),
        *((131, 256, 72, False), (35, 512, 40, True)),  # added in halves
    ],
)
def test_add_linear(dtype, rows, n, k, post_norm):
    before, x = random(rows, n, dtype=dtype, scale=2) + 0.3, random(rows, k, dtype=dtype)
    matrix, norm = (
        affine(n, k, dtype, bias=post_norm),
        linear.Affine(random(n), random(n)) if post_norm else None,
    )
    stream = embed.as_stream(before, LAYER_NORM if post_norm else RMS_NORM)

    def reference(kind):
        return linear.add_linear_reference(before.to(kind), stream, norm, x.to(kind), matrix)

    found = linear.add_linear(stream, norm, x, matrix)
    assert_as_good_as_pytorch(found.values, reference, dtype)
    assert_sums_describe(found, reference(torch.float64))


@pytest.mark.parametrize(("rows", "width"), [(1, 8), (37, 200)])
def test_add_normed(dtype, rows, width):
    before, x = random(2, rows, width, dtype=dtype, scale=3)
    gains = random(width)

    def reference(kind):
        return add_normed.reference(before.to(kind), x.to(kind), gains, 0.5)

    found = add_normed.add_normed(embed.as_stream(before, RMS_NORM), x, gains, 0.5)
    assert_as_good_as_pytorch(found.values, reference, dtype)
    assert_sums_describe(found, reference(torch.float64))


def test_mean_pool(dtype):
    positions, ends = positions_and_ends([1, 130, 64, 3])
    values = random(len(ends), 72, dtype=dtype, scale=3) + 2
    starts = (positions == 0).nonzero()[:, 0].to(ends)
    assert_as_good_as_pytorch(
        pool.mean_pool(embed.as_stream(values, LAYER_NORM), starts, ends),
        lambda kind: pool.reference(values.to(kind), LAYER_NORM, starts, ends),
        dtype,
    )


def assert_attends(dtype, lengths, heads, size, causal, long):
    positions, ends = positions_and_ends(lengths)
    qkv = random(sum(lengths), (heads.queries + 2 * heads.keys) * size, dtype=dtype, scale=1.5)
    rest = positions, None if causal else ends, heads
    assert_as_good_as_pytorch(
        attention.attention(qkv, *rest, long),
        lambda kind: attention.reference(qkv.to(kind), *rest),
        dtype,
    )


@pytest.mark.parametrize(("causal", "long"), [(True, True), (False, False), (False, True)])
@pytest.mark.parametrize(
    ("lengths", "heads", "kv_heads", "size", "reach"),
    [
        ([1], 1, 1, 128, 0),
        ([3, 1, 1, 27, 2, 31], 4, 2, 16, 0),
        ([63, 200, 2], 1, 1, 64, 0),
        ([5, 140, 30], 1, 1, 16, 33),
        ([40], 2, 1, 256, 1),
    ],
)
def test_attention(dtype, causal, long, lengths, heads, kv_heads, size, reach):
    heads = attention.Heads(heads, kv_heads, size**-0.5, reach)
    assert_attends(dtype, lengths, heads, size, causal, long)


@pytest.mark.parametrize("lengths", [[9, 1, 4], [150, 3, 70, 2, 90]])
def test_attention_to_trunks(dtype, lengths):
    """Every run but the first and the fourth sees some of the first."""
    positions, _ = positions_and_ends(lengths)
    seen = torch.tensor([0, lengths[0] - 1, 5, 0, 70][: len(lengths)], dtype=torch.int32)
    ends = seen.repeat_interleave(torch.tensor(lengths)).to(positions.device)
    qkv, heads = random(sum(lengths), 4 * 16, dtype=dtype, scale=1.5), attention.Heads(2, 1, 0.25)
    trunks = ends.clamp(max=2), ends
    assert_as_good_as_pytorch(
        attention.attention(qkv, positions, None, heads, True, trunks),
        lambda kind: attention.reference(qkv.to(kind), positions, None, heads, trunks),
        dtype,
    )


def test_relative_attention(dtype):
    table = random(2 * 70 - 1, 2 * 2 * 16, dtype=dtype)
    assert_attends(dtype, [3, 70, 1, 41], attention.Heads(2, 2, 0.15, 0, table), 16, False, False)


@pytest.mark.parametrize("causal", [True, False])
def test_sliding_attention_reads_no_tile_beyond_its_reach(dtype, causal):
    """A value that is read spreads its NaN, masked or not."""
    positions, ends = positions_and_ends([400])
    qkv = random(400, 48, dtype=dtype)
    qkv[:100, 32:] = qkv[340:, 32:] = torch.nan
    heads = attention.Heads(1, 1, 0.25, reach=20)
    found = attention.attention(qkv, positions, None if causal else ends, heads, True)
    assert found[128:256].isfinite().all() and found[:100].isnan().all()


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
        head.log_probabilities(embed.as_stream(x, RMS_NORM), matrix, targets), reference, dtype
    )
