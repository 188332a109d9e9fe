"""Each target's log-probability, from a running log-sum-exp. Logits never reach memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels import tiles
from wayra_core.engines.cuda.kernels.activations import LOG2_E
from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.linear import Affine
from wayra_core.engines.cuda.kernels.stream import Stream, moments
from wayra_core.engines.cuda.kernels.tiles import product, source, tile_at

_MOST_SPLITS = 128
_FINISH_ROWS, _FINISH_COLUMNS = 8, 256


def reference(x: Tensor, scale: Tensor, head: Affine, targets: Tensor) -> Tensor:
    logits = head.reference(x, scale)
    return logits.log_softmax(dim=1).gather(1, targets.clamp(min=0).long()[:, None])[:, 0]


def log_probabilities(stream: Stream, head: Affine, targets: Tensor) -> Tensor:
    x, (vocabulary, k) = stream.values, head.weight.shape
    rows, t = x.shape[0], tiles.choose("head", x)
    blocks, steps = triton.cdiv(rows, t.m), triton.cdiv(vocabulary, t.n)
    each = _steps_a_split(blocks, steps, tiles.describe(x.device).processors)
    splits = triton.cdiv(steps, each)
    partial = torch.empty(rows, splits, dtype=torch.float32, device=x.device)
    out = partial.new_empty(rows)
    shared = {"V": vocabulary, "K": k, "NORM": stream.description}
    launch(_log_sum_exp, (blocks * splits,))(
        source(x, t.m, t.k, t.tma), source(head.weight, t.n, t.k, t.tma), head.bias, stream.sums,
        partial, rows, splits, each,
        **shared, BM=t.m, BN=t.n, BK=t.k, GROUP=t.group, num_warps=t.warps, num_stages=t.stages,
    )  # fmt: skip
    launch(_finish, (triton.cdiv(rows, _FINISH_ROWS),))(
        x, head.weight, head.bias, stream.sums, partial, targets, out, rows, splits,
        **shared, BM=_FINISH_ROWS, BK=_FINISH_COLUMNS, MOST_SPLITS=_MOST_SPLITS,
    )  # fmt: skip
    return out


def _steps_a_split(blocks: int, steps: int, processors: int) -> int:
    """Split the vocabulary finely enough that the last wave leaves little of the GPU idle."""
    return int(triton.cdiv(steps, min(triton.cdiv(32 * processors, blocks), _MOST_SPLITS)))


@triton.jit(do_not_specialize=["rows", "splits", "steps"])
def _log_sum_exp(
    x, weight, bias, sums, partial, rows, splits, steps,
    V: tl.constexpr, K: tl.constexpr, NORM: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr,
):  # fmt: skip
    """In base 2, over one split of the vocabulary."""
    block, split = tile_at(tl.program_id(0), tl.cdiv(rows, BM), splits, GROUP)
    row = block * BM
    down = row + tl.arange(0, BM)
    _, scale = moments(sums, down, rows, K, NORM)
    scale *= LOG2_E
    peak, total = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    for step in tl.range(
        split * steps, tl.minimum((split + 1) * steps, tl.cdiv(V, BN)), flatten=True
    ):
        logits = product(x, weight, row, step * BN, rows, V, K, BM, BN, BK)
        across = step * BN + tl.arange(0, BN)
        if bias is None and V % BN == 0:
            new_peak = tl.maximum(peak, tl.max(logits, 1) * scale)
            logits = logits * scale[:, None]
        else:
            if bias is None:
                offset = tl.where(across < V, 0.0, float("-inf"))
            else:
                offset = tl.load(bias + across, across < V, other=float("-inf")) * LOG2_E
            logits = logits * scale[:, None] + offset[None, :]
            new_peak = tl.maximum(peak, tl.max(logits, 1))
        total = total * tl.exp2(peak - new_peak) + tl.sum(tl.exp2(logits - new_peak[:, None]), 1)
        peak = new_peak
    tl.store(partial + down * splits + split, peak + tl.log2(total), down < rows)


@triton.jit(do_not_specialize=["rows", "splits"])
def _finish(
    x, weight, bias, sums, partial, targets, out, rows, splits,
    V: tl.constexpr, K: tl.constexpr, NORM: tl.constexpr,
    BM: tl.constexpr, BK: tl.constexpr, MOST_SPLITS: tl.constexpr,
):  # fmt: skip
    """Join the splits, and compute the target's logit."""
    place = tl.program_id(0) * BM + tl.arange(0, BM)
    down = tl.minimum(place, rows - 1)
    target = tl.maximum(tl.load(targets + down), 0)
    terms = tl.zeros((BM, BK), tl.float32)
    for k in range(0, K, BK):
        across = k + tl.arange(0, BK)[None, :]
        left = tl.load(x + down[:, None].to(tl.int64) * K + across, across < K, other=0.0)
        right = tl.load(weight + target[:, None].to(tl.int64) * K + across, across < K, other=0.0)
        terms += left.to(tl.float32) * right.to(tl.float32)
    _, scale = moments(sums, down, rows, K, NORM)
    logit = tl.sum(terms, 1) * scale
    if bias is not None:
        logit += tl.load(bias + target)
    split = tl.arange(0, MOST_SPLITS)[None, :]
    parts = tl.load(partial + down[:, None] * splits + split, split < splits, other=float("-inf"))
    peak = tl.max(parts, 1)
    total = peak + tl.log2(tl.sum(tl.exp2(parts - peak[:, None]), 1))
    tl.store(out + place, logit - total / LOG2_E, place < rows)
