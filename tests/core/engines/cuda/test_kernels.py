"""Compares each kernel with PyTorch, on a GPU or else in Triton-lang's interpreter."""

import pytest
import torch

from wayra_core.engines.cuda.kernels import (
    add_linear,
    add_normed,
    attention,
    embed,
    head,
    linear,
    pool,
    tiles,
)
from wayra_core.engines.cuda.kernels.stream import Norm, mean_and_rstd_reference

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
LAYER_NORM = Norm("layer_norm", eps=1e-5)
RMS_NORM = Norm("rms_norm", eps=1e-6)

pytestmark = pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str
)


@pytest.fixture(autouse=True, params=["small", "medium", "large"])
def _size_class(request, monkeypatch):
    """Force each size class's tiles in turn, on shapes small enough for the interpreter."""
    edges = {"small": (10**6, 10**6), "medium": (0, 10**6), "large": (0, 0)}[request.param]
    monkeypatch.setattr(tiles, "SIZE_CLASSES", edges)
    torch.manual_seed(0)


def random(*shape, dtype=torch.float32, scale=1.0):
    return (torch.randn(*shape, device=DEVICE) * scale).to(dtype)


def indices(limit, count):
    return torch.randint(limit, (count,), dtype=torch.int32, device=DEVICE)


def affine(n, k, dtype, bias=True):
    return linear.Affine(random(n, k, dtype=dtype, scale=k**-0.5), random(n) if bias else None)


def positions_and_ends(lengths):
    positions = torch.cat([torch.arange(length) for length in lengths]).to(DEVICE, torch.int32)
    ends = torch.tensor(lengths).cumsum(0).repeat_interleave(torch.tensor(lengths))
    return positions, ends.to(positions)


def assert_as_good_as_pytorch(actual, reference, dtype):
    """Allow twice the error that PyTorch makes in `dtype`, plus one rounding, against float64."""
    exact = reference(torch.float64)
    pytorch_error = (reference(dtype).double() - exact).abs().max()
    rounding = max(torch.finfo(dtype).eps, 1e-6) * exact.abs().max()
    assert actual.shape == exact.shape
    assert (actual.double() - exact).abs().max() <= 2 * pytorch_error + rounding


def assert_sums_describe(stream, exact):
    """Check the row sums that a kernel stored beside the stream, against the exact values."""
    total, squares = stream.sums.double().sum(dim=0).T
    torch.testing.assert_close(squares, exact.square().sum(dim=1), rtol=1e-3, atol=0)
    if stream.norm.subtracts_mean:
        torch.testing.assert_close(total, exact.sum(dim=1), rtol=0, atol=0.1)


@pytest.mark.parametrize(("rows", "width", "tables"), [(1, 8, 1), (67, 72, 2), (131, 200, 3)])
def test_embedding_lookup(dtype, rows, width, tables):
    embeddings = [random(size, width, dtype=dtype) for size in (301, 65, 2)]
    lookups = [indices(len(table), rows) for table in embeddings]
    lookups[0][-1] = 300
    embeddings[tables:] = [None] * (3 - tables)

    def reference(precision):
        return embed.reference(
            [None if table is None else table.to(precision) for table in embeddings], lookups
        )

    stream = embed.embed(embeddings, lookups, LAYER_NORM)
    assert_as_good_as_pytorch(stream.values, reference, dtype)
    assert_sums_describe(stream, reference(torch.float64))


def test_gathering_rows_keeps_their_sums(dtype):
    x, matrix = random(37, 40, dtype=dtype), affine(264, 40, dtype)
    stream = add_linear.add_linear(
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

    def reference(precision):
        scale = mean_and_rstd_reference(x.to(precision), norm)[1] if norm else 1.0
        return linear.reference(x.to(precision), scale, matrix, activation, None)

    actual = linear.linear(embed.as_stream(x, norm) if norm else x, matrix, activation)
    assert_as_good_as_pytorch(actual, reference, dtype)


@pytest.mark.parametrize("normed", [False, True])
@pytest.mark.parametrize(
    ("size", "rotated", "unrotated"), [(16, 5, 2), (64, 3, 1), (128, 3, 1), (256, 2, 1)]
)
def test_rotary_lookup(dtype, size, rotated, unrotated, normed):
    x, matrix = random(35, 40, dtype=dtype), affine((rotated + unrotated) * size, 40, dtype)
    angles = random(70, size // 2, scale=3)
    table = torch.stack([angles.cos(), angles.sin()], dim=-1).flatten(1).to(dtype)
    gains = random(rotated * size) if normed else None
    rotary = linear.Rotary(table, indices(70, 35), rotated * size, gains, 0.1)
    actual = linear.linear(x, matrix, rotary=rotary)
    assert_as_good_as_pytorch(
        actual,
        lambda precision: linear.reference(x.to(precision), 1.0, matrix, None, rotary),
        dtype,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "n", "k", "post_norm"),
    [
        *((1, 8, 24, False), (131, 136, 72, False), (35, 264, 40, True)),
        *((131, 256, 72, False), (35, 512, 40, True)),  # added in halves
    ],
)
def test_add_linear(dtype, rows, n, k, post_norm):
    before, x = random(rows, n, dtype=dtype, scale=2) + 0.3, random(rows, k, dtype=dtype)
    matrix = affine(n, k, dtype, bias=post_norm)
    norm = linear.Affine(random(n), random(n)) if post_norm else None
    stream = embed.as_stream(before, LAYER_NORM if post_norm else RMS_NORM)

    def reference(precision):
        return add_linear.reference(
            before.to(precision), stream.norm, norm, x.to(precision), matrix
        )

    actual = add_linear.add_linear(stream, norm, x, matrix)
    assert_as_good_as_pytorch(actual.values, reference, dtype)
    assert_sums_describe(actual, reference(torch.float64))


@pytest.mark.parametrize(("rows", "width"), [(1, 8), (37, 200)])
def test_add_normed(dtype, rows, width):
    before, x = random(2, rows, width, dtype=dtype, scale=3)
    gains = random(width)

    def reference(precision):
        return add_normed.reference(before.to(precision), x.to(precision), gains, 0.5)

    actual = add_normed.add_normed(embed.as_stream(before, RMS_NORM), x, gains, 0.5)
    assert_as_good_as_pytorch(actual.values, reference, dtype)
    assert_sums_describe(actual, reference(torch.float64))


def test_mean_pool(dtype):
    positions, ends = positions_and_ends([1, 130, 64, 3])
    values = random(len(ends), 72, dtype=dtype, scale=3) + 2
    starts = (positions == 0).nonzero()[:, 0].to(ends)
    assert_as_good_as_pytorch(
        pool.mean_pool(embed.as_stream(values, LAYER_NORM), starts, ends),
        lambda precision: pool.reference(values.to(precision), LAYER_NORM, starts, ends),
        dtype,
    )


def assert_attends(dtype, lengths, params, size, causal, long):
    positions, ends = positions_and_ends(lengths)
    qkv = random(sum(lengths), (params.heads + 2 * params.kv_heads) * size, dtype=dtype, scale=1.5)
    arguments = positions, None if causal else ends, params
    assert_as_good_as_pytorch(
        attention.attention(qkv, *arguments, long),
        lambda precision: attention.reference(qkv.to(precision), *arguments),
        dtype,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("causal", "long"), [(True, True), (False, False), (False, True)])
@pytest.mark.parametrize(
    ("lengths", "heads", "kv_heads", "size", "sliding_window"),
    [
        ([1], 1, 1, 128, 0),
        ([3, 1, 1, 27, 2, 31], 4, 2, 16, 0),
        ([63, 200, 2], 1, 1, 64, 0),
        ([5, 140, 30], 1, 1, 16, 33),
        ([40], 2, 1, 256, 1),
    ],
)
def test_attention(dtype, causal, long, lengths, heads, kv_heads, size, sliding_window):
    params = attention.AttentionParams(heads, kv_heads, size**-0.5, sliding_window)
    assert_attends(dtype, lengths, params, size, causal, long)


@pytest.mark.parametrize("lengths", [[9, 1, 4], [150, 3, 70, 2, 90]])
def test_attention_to_a_shared_prefix(dtype, lengths):
    """Every sequence but the first and the fourth also sees some tokens of the first."""
    positions, _ = positions_and_ends(lengths)
    prefix_lengths = torch.tensor([0, lengths[0] - 1, 5, 0, 70][: len(lengths)], dtype=torch.int32)
    ends = prefix_lengths.repeat_interleave(torch.tensor(lengths)).to(positions.device)
    qkv = random(sum(lengths), 4 * 16, dtype=dtype, scale=1.5)
    params = attention.AttentionParams(2, 1, 0.25)
    prefix_ranges = ends.clamp(max=2), ends
    assert_as_good_as_pytorch(
        attention.attention(qkv, positions, None, params, True, prefix_ranges),
        lambda precision: attention.reference(
            qkv.to(precision), positions, None, params, prefix_ranges
        ),
        dtype,
    )


@pytest.mark.slow
@pytest.mark.parametrize("long", [False, True])
def test_relative_attention(dtype, long):
    table = random(2 * 70 - 1, 2 * 2 * 16, dtype=dtype)
    assert_attends(
        dtype, [3, 70, 1, 41], attention.AttentionParams(2, 2, 0.15, 0, table), 16, False, long
    )


@pytest.mark.parametrize("causal", [True, False])
def test_sliding_attention_reads_no_tile_beyond_its_sliding_window(dtype, causal):
    """A value that is read spreads its NaN, masked or not."""
    positions, ends = positions_and_ends([400])
    qkv = random(400, 48, dtype=dtype)
    qkv[:100, 32:] = qkv[340:, 32:] = torch.nan
    params = attention.AttentionParams(1, 1, 0.25, sliding_window=20)
    actual = attention.attention(qkv, positions, None if causal else ends, params, True)
    assert actual[128:256].isfinite().all() and actual[:100].isnan().all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "vocabulary", "k", "bias"),
    [(1, 5, 8, False), (35, 777, 72, True), (9, 512, 264, False)],
)
@pytest.mark.parametrize("one_split", [True, False])
def test_head(dtype, rows, vocabulary, k, bias, one_split, monkeypatch):
    if one_split:
        monkeypatch.setattr(head, "_tiles_per_split", lambda tiles_m, tiles_n, num_sms: tiles_n)
    x, targets = random(rows, k, dtype=dtype, scale=20), indices(vocabulary, rows)
    targets[0] = vocabulary - 1
    matrix = linear.Affine(
        random(vocabulary, k, dtype=dtype, scale=8 * k**-0.5),
        random(vocabulary) - 100 if bias else None,
    )

    def reference(precision):
        return head.reference(
            x.to(precision), mean_and_rstd_reference(x.to(precision), RMS_NORM)[1], matrix, targets
        )

    assert_as_good_as_pytorch(
        head.log_probabilities(embed.as_stream(x, RMS_NORM), matrix, targets), reference, dtype
    )
