"""A language model's head: each target token's log-probability, with no logits written to memory.

The log-probability is the target's logit minus the log-sum-exp of all logits. The input `x` is the
residual stream, `[tokens, K]`, and the head's weight is `[VOCAB_SIZE, K]`. The final norm is folded
into that weight, except for a factor `rstd` for each row, which the stream's sums give.

Two kernels run:

1. `_log_sum_exp` has a program for each tile of `BLOCK_M` rows and each *split*, which is a range
   of the vocabulary. It computes logits `BLOCK_N` columns at a time, and keeps only a running
   log-sum-exp. It writes `partials`, `[tokens, splits]`, in base 2.
2. `_log_probability` has a program for every few rows. It combines their splits, and computes each
   target's logit again as a single dot product.

In float8, only the first kernel uses the rounded weights, and it leaves each row's target out. The
second adds the target's logit in 16 bits. That removes nearly two thirds of the variance that
float8 in the head would add to a log-probability.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels import tiles
from wayra_core.engines.cuda.kernels.activations import LOG2_E
from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.linear import Affine, Operand
from wayra_core.engines.cuda.kernels.stream import Stream, mean_and_rstd
from wayra_core.engines.cuda.kernels.tile_ops import grouped_tile, matmul_tile, matrix_argument

_MAX_SPLITS = 128
_PROGRAMS_PER_SM = 32
"""With this many programs for each multiprocessor, the last wave leaves little of the GPU idle."""
_FINAL_BLOCK_M = 8
_FINAL_BLOCK_K = 256


def reference(
    x: Tensor, rstd: Tensor, head: Affine, targets: Tensor, rounded_head: Affine | None = None
) -> Tensor:
    """Compute in PyTorch what `log_probabilities` returns."""
    columns = targets.clamp(min=0).long()[:, None]
    logits = head.reference(x, rstd)
    if rounded_head is not None:
        logits = rounded_head.reference(x, rstd).scatter(1, columns, logits.gather(1, columns))
    return logits.log_softmax(dim=1).gather(1, columns)[:, 0]


def log_probabilities(
    stream: Stream, head: Affine, targets: Tensor, rounded_head: Affine | None = None
) -> Tensor:
    """Return the float32 log-probability of each row's target. A negative target is read as 0.

    `rounded_head` is `head` in float8. If it is given, it computes every logit but the target's.
    """
    summed_head = rounded_head or head
    x, sums, norm_constants, row_scales = Operand.of(stream, summed_head)
    num_rows = x.shape[0]
    vocab_size, k = head.weight.shape
    config = tiles.choose("head", x)
    num_tiles_m = triton.cdiv(num_rows, config.block_m)
    num_tiles_n = triton.cdiv(vocab_size, config.block_n)
    tiles_per_split = _tiles_per_split(num_tiles_m, num_tiles_n, tiles.describe(x.device).num_sms)
    num_splits = triton.cdiv(num_tiles_n, tiles_per_split)
    partials = torch.empty(num_rows, num_splits, dtype=torch.float32, device=x.device)
    out = partials.new_empty(num_rows)
    launch(_log_sum_exp, (num_tiles_m * num_splits,))(
        matrix_argument(x, config.block_m, config.block_k, config.tma),
        matrix_argument(summed_head.weight, config.block_n, config.block_k, config.tma),
        head.bias, sums, row_scales, summed_head.scales, targets, partials,
        num_rows, num_splits, tiles_per_split,
        VOCAB_SIZE=vocab_size, K=k, NORM=norm_constants,
        BLOCK_M=config.block_m, BLOCK_N=config.block_n, BLOCK_K=config.block_k,
        GROUP_M=config.group_m, num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip
    launch(_log_probability, (triton.cdiv(num_rows, _FINAL_BLOCK_M),))(
        stream.values, head.weight, head.bias, stream.sums, partials, targets, out,
        num_rows, num_splits,
        VOCAB_SIZE=vocab_size, K=k, NORM=stream.norm_constants, ADD_TARGET=rounded_head is not None,
        BLOCK_M=_FINAL_BLOCK_M, BLOCK_K=_FINAL_BLOCK_K, MAX_SPLITS=_MAX_SPLITS,
    )  # fmt: skip
    return out


def _tiles_per_split(num_tiles_m: int, num_tiles_n: int, num_sms: int) -> int:
    """Return how many tiles of the vocabulary each program takes, so that the GPU is kept full."""
    num_splits = min(triton.cdiv(_PROGRAMS_PER_SM * num_sms, num_tiles_m), _MAX_SPLITS)
    return int(triton.cdiv(num_tiles_n, num_splits))


@triton.jit(do_not_specialize=["num_rows", "num_splits", "tiles_per_split"])
def _log_sum_exp(
    x, weight, bias, sums, row_scales, column_scales, targets, partials,
    num_rows, num_splits, tiles_per_split,
    VOCAB_SIZE: tl.constexpr, K: tl.constexpr, NORM: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    tile_m, split = grouped_tile(tl.program_id(0), tl.cdiv(num_rows, BLOCK_M), num_splits, GROUP_M)
    first_row = tile_m * BLOCK_M
    rows = first_row + tl.arange(0, BLOCK_M)
    if row_scales is None:
        _, scale = mean_and_rstd(sums, rows, num_rows, K, NORM)
    else:
        scale = tl.load(row_scales + rows, rows < num_rows, other=1.0)
        target = tl.maximum(tl.load(targets + rows, rows < num_rows, other=0), 0)
    scale *= LOG2_E  # one factor applies the norm and changes to base 2
    max_logit = tl.full((BLOCK_M,), -1e30, tl.float32)
    exp_sum = tl.zeros((BLOCK_M,), tl.float32)
    first_tile = split * tiles_per_split
    end_tile = tl.minimum((split + 1) * tiles_per_split, tl.cdiv(VOCAB_SIZE, BLOCK_N))
    for tile_n in tl.range(first_tile, end_tile, flatten=True):
        logits = matmul_tile(
            x, weight, first_row, tile_n * BLOCK_N, num_rows,
            VOCAB_SIZE, K, BLOCK_M, BLOCK_N, BLOCK_K,
        )  # fmt: skip
        columns = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
        if row_scales is not None:
            logits *= tl.load(column_scales + columns, columns < VOCAB_SIZE, other=0.0)[None, :]
            logits = tl.where(columns[None, :] == target[:, None], float("-inf"), logits)
        if bias is None and VOCAB_SIZE % BLOCK_N == 0:
            # With nothing to add, the maximum can be taken before scaling, which is faster.
            new_max = tl.maximum(max_logit, tl.max(logits, 1) * scale)
            logits = logits * scale[:, None]
        else:
            # The offset is the bias, and minus infinity for columns beyond the vocabulary.
            if bias is None:
                offset = tl.where(columns < VOCAB_SIZE, 0.0, float("-inf"))
            else:
                offset = tl.load(bias + columns, columns < VOCAB_SIZE, other=float("-inf")) * LOG2_E
            logits = logits * scale[:, None] + offset[None, :]
            new_max = tl.maximum(max_logit, tl.max(logits, 1))
        rescaled_sum = exp_sum * tl.exp2(max_logit - new_max)
        exp_sum = rescaled_sum + tl.sum(tl.exp2(logits - new_max[:, None]), 1)
        max_logit = new_max
    tl.store(partials + rows * num_splits + split, max_logit + tl.log2(exp_sum), rows < num_rows)


@triton.jit(do_not_specialize=["num_rows", "num_splits"])
def _log_probability(
    x, weight, bias, sums, partials, targets, out, num_rows, num_splits,
    VOCAB_SIZE: tl.constexpr, K: tl.constexpr, NORM: tl.constexpr, ADD_TARGET: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr, MAX_SPLITS: tl.constexpr,
):  # fmt: skip
    out_rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    rows = tl.minimum(out_rows, num_rows - 1)  # rows past the end repeat the last, and are not kept
    target = tl.maximum(tl.load(targets + rows), 0)

    products = tl.zeros((BLOCK_M, BLOCK_K), tl.float32)
    for k in range(0, K, BLOCK_K):
        columns = k + tl.arange(0, BLOCK_K)[None, :]
        x_pointers = x + rows[:, None].to(tl.int64) * K + columns
        x_tile = tl.load(x_pointers, columns < K, other=0.0)
        weight_pointers = weight + target[:, None].to(tl.int64) * K + columns
        weight_tile = tl.load(weight_pointers, columns < K, other=0.0)
        products += x_tile.to(tl.float32) * weight_tile.to(tl.float32)
    _, rstd = mean_and_rstd(sums, rows, num_rows, K, NORM)
    logit = tl.sum(products, 1) * rstd
    if bias is not None:
        logit += tl.load(bias + target)

    splits = tl.arange(0, MAX_SPLITS)[None, :]
    partial_pointers = partials + rows[:, None] * num_splits + splits
    row_partials = tl.load(partial_pointers, splits < num_splits, other=float("-inf"))
    own_partial = logit * LOG2_E if ADD_TARGET else float("-inf")
    max_partial = tl.maximum(tl.max(row_partials, 1), own_partial)
    exp_sum = tl.sum(tl.exp2(row_partials - max_partial[:, None]), 1)
    log2_sum = max_partial + tl.log2(exp_sum + tl.exp2(own_partial - max_partial))
    tl.store(out + out_rows, logit - log2_sum / LOG2_E, out_rows < num_rows)
