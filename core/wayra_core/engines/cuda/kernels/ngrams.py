"""The kernels that turn a student's bytes into the rows of its embedding table.

A *student* is a small model that reads raw bytes in blocks, in place of tokens. For each byte it
looks up several rows: one for the byte itself, one for its flags, and one for each hashed n-gram
that ends there. The flags say how far into its window the byte is, and whether a longer run that
ends there appeared shortly before.

`_hash_runs` computes all the hashes. Sorting the hashes of the longer runs puts equal runs side by
side, and `_flag_repeats` then sets their flags. `students/blocks.py` does the same with numpy, and
is the reference.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.students import format as f

_TILE = 1024
_BLOCK, _PADDING = tl.constexpr(f.BLOCK), tl.constexpr(f.PADDING)
_LOOKUPS, _REACH = tl.constexpr(f.LOOKUPS), tl.constexpr(f.REACH)
_FIRST_FLAGS_ROW, _FIRST_NGRAM_ROW = map(tl.constexpr, (f.FIRST_FLAGS_ROW, f.FIRST_NGRAM_ROW))
_MULTIPLIER, _MIXER = tl.constexpr(f.MULTIPLIER), tl.constexpr(f.MIXER)


def table_rows(values: Tensor, positions: Tensor, bits: int) -> Tensor:
    size = values.numel()
    rows = values.new_empty(*values.shape, f.LOOKUPS, dtype=torch.int32)
    hashes = rows.new_empty(len(f.REPEATS) * size)
    launch(_hash_runs, (triton.cdiv(size, _TILE),))(
        values, positions, rows, hashes, size, bits,
        NGRAMS=f.NGRAMS, REPEATS=f.REPEATS, LONGEST=max(f.NGRAMS + f.REPEATS), TILE=_TILE,
    )  # fmt: skip
    hashes, order = hashes.sort(stable=True)
    launch(_flag_repeats, (triton.cdiv(len(order), _TILE),))(
        values, positions, rows, hashes, order, size, len(order), TILE=_TILE
    )
    return rows


@triton.jit
def _place(positions, byte, inside):
    return tl.load(positions + byte // _BLOCK, inside, other=0) * _BLOCK + byte % _BLOCK


@triton.jit(do_not_specialize=["size", "bits"])
def _hash_runs(
    values, positions, rows, hashes, size, bits,
    NGRAMS: tl.constexpr, REPEATS: tl.constexpr, LONGEST: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    byte = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside, out = byte < size, rows + byte * _LOOKUPS
    place, own = _place(positions, byte, inside), tl.load(values + byte, inside, other=0)
    real = own != _PADDING
    bit_length = tl.zeros((TILE,), tl.int32)
    for bit in tl.static_range(15):
        bit_length += (place >> bit != 0).to(tl.int32)
    tl.store(out, own.to(tl.int32), inside)
    flags = _FIRST_FLAGS_ROW + (bit_length << len(REPEATS))
    tl.store(out + 1, tl.where(real, flags, _PADDING), inside)
    total, power = tl.zeros((TILE,), tl.uint32), tl.full((TILE,), 1, tl.uint32)
    for back in tl.static_range(LONGEST):
        power *= _MULTIPLIER
        read = tl.load(values + byte - back, inside & (place >= back), other=0)
        total += read.to(tl.uint32) * power
        hashed = total + (back + 1)
        for number in tl.static_range(len(NGRAMS)):
            if NGRAMS[number] == back + 1:
                row = (hashed * _MIXER >> (32 - bits).to(tl.uint32)).to(tl.int32)
                row += _FIRST_NGRAM_ROW + (tl.full((), number, tl.int32) << bits)
                tl.store(out + 2 + number, tl.where(real, row, _PADDING), inside)
        for number in tl.static_range(len(REPEATS)):
            if REPEATS[number] == back + 1:
                tl.store(hashes + number * size + byte, hashed.to(tl.int32, bitcast=True), inside)


@triton.jit(do_not_specialize=["size", "count"])
def _flag_repeats(values, positions, rows, hashes, order, size, count, TILE: tl.constexpr):
    """Sorted, each hash follows the last place that had it."""
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside = (at > 0) & (at < count)
    same = inside & (tl.load(hashes + at, inside) == tl.load(hashes + at - 1, inside))
    index = tl.load(order + at, same, other=0).to(tl.int32)
    gap, byte = index - tl.load(order + at - 1, same, other=0).to(tl.int32), index % size
    near = same & (gap <= _REACH)
    near &= gap <= _place(positions, byte, near)
    near &= tl.load(values + byte, near, other=_PADDING) != _PADDING
    flag = tl.full((TILE,), 1, tl.int32) << index // size
    tl.atomic_or(rows + byte * _LOOKUPS + 1, flag, near, sem="relaxed")
