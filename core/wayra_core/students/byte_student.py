"""The reader of format 1, the byte student that 0.2.0 trained. Nothing writes this format now.

For each byte, the student looks up six rows of a table: one for the byte, one for its place and for
whether it ends a repeated run, and four for the hashes of the runs of bytes that end there. A gated
layer reads each *patch* of 8 bytes with the patch before it. Another reads each *block* of 64 bytes
with the mean of its *window* of 16 KB, and gives the block's values. No byte knows of another
window. A text's sums are those of its blocks' values.

Every constant here is part of the format: stored weights mean nothing without it.
"""

from collections.abc import Mapping

import numpy as np

from wayra.protocol.buffers import Buffer
from wayra_core.arrays import Array, concat_ranges, positions_within, starts_of

WINDOW_BLOCKS = 256
_BLOCK_BYTES = 64
_PATCHES_PER_BLOCK = 8
_WINDOW_BYTES = WINDOW_BLOCKS * _BLOCK_BYTES
_PADDING = 0xFF
"""This byte fills a text's last block. UTF-8 has no such byte, and its row of the table is zero."""
_NGRAMS = (3, 5, 7, 10)
"""For each byte, the runs of these lengths that end there are looked up by their hashes."""
_REPEATS = (4, 7, 11, 20)
_REPEAT_DISTANCE = 4096
"""A run of one of those lengths is flagged if it also ended up to this many bytes earlier."""
_LONG_REPEAT_FLAG = 1 << (len(_REPEATS) - 1)
_MULTIPLIER = 0x9E3779B1
"""A run's hash is its length plus each byte, the last first, times this, its square and so on."""
_MIXER = 0x85EBCA6B
"""The top bits of a hash times this are its row."""
_LOOKUPS = 2 + len(_NGRAMS)
_FIRST_FLAGS_ROW = 256
_FIRST_NGRAM_ROW = 512

_FIELD_VALUES = 2
_BLOCKS_PER_PASS = 256
"""Windows are scored together up to about this many blocks, which bounds the memory."""


class ByteStudent:
    """A student of format 1, in plain numpy. Threads may share it.

    Args:
        weights: The arrays of its model.safetensors, by name.

    Raises:
        ValueError: The weights are not those of such a student.
    """

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._table = weights["table"]  # it is large, so it stays in its stored type
        ngram_rows = (len(self._table) - _FIRST_NGRAM_ROW) // len(_NGRAMS)
        self._bits = max(ngram_rows, 2).bit_length() - 1
        if len(self._table) != _FIRST_NGRAM_ROW + (len(_NGRAMS) << self._bits):
            raise ValueError(f"a table of {len(self._table)} rows")
        _check_weights(weights)
        self._weights = {
            name: weight.astype(np.float32) for name, weight in weights.items() if name != "table"
        }

    def sums(self, texts: Buffer) -> Array:
        """Return float64 `[texts, values]`, with zeros for an empty text."""
        sizes = np.diff(texts.offsets)
        window_counts = -(-sizes // _WINDOW_BYTES)
        owners = np.arange(len(texts)).repeat(window_counts)
        starts = texts.offsets[owners] + positions_within(window_counts) * _WINDOW_BYTES
        window_sizes = np.minimum(texts.offsets[owners + 1] - starts, _WINDOW_BYTES)
        block_counts = -(-window_sizes // _BLOCK_BYTES)

        sums = np.zeros((len(texts), len(self._weights["usual"])))
        pass_numbers = starts_of(block_counts) // _BLOCKS_PER_PASS
        pass_starts = np.flatnonzero(np.diff(pass_numbers, prepend=-1))
        for windows in np.split(np.arange(len(owners)), pass_starts)[1:]:
            counts, lengths = block_counts[windows], window_sizes[windows]
            blocks = np.full((counts.sum(), _BLOCK_BYTES), _PADDING, np.uint8)
            filled = concat_ranges(starts_of(counts) * _BLOCK_BYTES, lengths)
            blocks.reshape(-1)[filled] = texts.data[concat_ranges(starts[windows], lengths)]
            np.add.at(sums, owners[windows].repeat(counts), self._block_values(blocks, counts))
        return sums

    def _block_values(self, blocks: Array, block_counts: Array) -> Array:
        """Run the network on whole windows, which have `block_counts` blocks each."""
        weights = self._weights
        positions = positions_within(block_counts)
        rows = _table_rows(blocks, positions, self._bits)
        embedded = self._table.take(rows, axis=0).astype(np.float32, copy=False)
        patches = embedded.reshape(len(blocks) * _PATCHES_PER_BLOCK, -1) @ weights["patch.weight"].T
        previous_patches = np.roll(patches, 1, axis=0)
        previous_patches[starts_of(block_counts) * _PATCHES_PER_BLOCK] = 0
        pairs = _gated(np.hstack([previous_patches, patches]) @ weights["pair.weight"].T)
        features = pairs.reshape(len(blocks), _PATCHES_PER_BLOCK, -1).mean(axis=1)

        window_means = np.add.reduceat(features, starts_of(block_counts)) / block_counts[:, None]
        both = np.hstack([features, window_means.repeat(block_counts, axis=0)], dtype=np.float32)
        context = _gated(both @ weights["context.weight"].T + weights["context.bias"])
        context = context @ weights["context_out.weight"].T + weights["context_out.bias"]
        is_text = blocks != _PADDING
        per_byte = weights["usual"] + context / _PATCHES_PER_BLOCK
        raw = features @ weights["out.weight"].T * _PATCHES_PER_BLOCK
        raw = raw + per_byte * is_text.sum(axis=1, keepdims=True)

        if raw.shape[1] == _FIELD_VALUES:  # a field's value times a weight, and that weight
            mean, deviation = weights["spread"]
            value = raw[:, 0] / _PATCHES_PER_BLOCK * deviation + mean
            weight = np.logaddexp(0, raw[:, 1] / _PATCHES_PER_BLOCK) + 1e-3
            return np.stack([value * weight, weight], axis=1)
        # The loss and the tokens, and then the same without repeats, to which a block that only
        # repeats earlier text adds exactly nothing.
        values: Array = np.logaddexp(0, raw)
        is_new = is_text & (rows[:, :, 1] & _LONG_REPEAT_FLAG == 0)
        values[:, 2:] *= is_new.any(axis=1, keepdims=True)
        return values


def _check_weights(weights: Mapping[str, Array]) -> None:
    """Raise `ValueError` unless the weights fit one another, and are finite."""
    rows, depth = weights["table"].shape
    width, values = len(weights["patch.weight"]), len(weights["usual"])
    shapes = {
        "table": (rows, depth),
        "patch.weight": (width, _BLOCK_BYTES // _PATCHES_PER_BLOCK * _LOOKUPS * depth),
        "pair.weight": (4 * width, 2 * width),
        "out.weight": (values, 2 * width),
        "context.weight": (2 * width, 4 * width),
        "context.bias": (2 * width,),
        "context_out.weight": (values, width),
        "context_out.bias": (values,),
        "usual": (values,),
        "spread": (2,),
    }
    for name in sorted({*shapes, *weights}):
        if weights[name].shape != shapes.get(name):
            raise ValueError(f"{name} has the shape {weights[name].shape}")
        if not np.isfinite(weights[name]).all():
            raise ValueError(f"there is NaN or infinity in {name}")


def _gated(x: Array) -> Array:
    """Apply SwiGLU. The sigmoid is written with tanh, which can't overflow."""
    gate, up = np.split(x, 2, axis=1)
    gated: Array = gate * up * (0.5 + 0.5 * np.tanh(0.5 * gate))
    return gated


def _table_rows(blocks: Array, positions: Array, bits: int) -> Array:
    """Return each byte's rows, `[blocks, bytes, lookups]`. `positions` count blocks in a window."""
    longest = max(_NGRAMS + _REPEATS)
    places = positions[:, None] * _BLOCK_BYTES + np.arange(_BLOCK_BYTES)
    lead_in = np.roll(blocks[:, -longest:], 1, axis=0) * (positions > 0)[:, None]
    with_lead_in = np.hstack([lead_in, blocks]).astype(np.uint32)

    rows = np.empty((*blocks.shape, _LOOKUPS), np.int32)
    place_bit_lengths = np.frexp(places)[1]
    flags = _FIRST_FLAGS_ROW + (place_bit_lengths << len(_REPEATS))
    hashes = np.zeros(blocks.shape, np.uint32)
    for length in range(1, longest + 1):
        start = longest + 1 - length
        factor = np.uint32(pow(_MULTIPLIER, length, 2**32))
        hashes += with_lead_in[:, start : start + _BLOCK_BYTES] * factor
        if length in _NGRAMS:
            number = _NGRAMS.index(length)
            row = (hashes + np.uint32(length)) * np.uint32(_MIXER) >> np.uint32(32 - bits)
            rows[:, :, 2 + number] = row + np.uint32(_FIRST_NGRAM_ROW + (number << bits))
        if length in _REPEATS:
            repeated = _find_repeats(hashes.ravel(), places.ravel())
            flags.reshape(-1)[repeated] += 1 << _REPEATS.index(length)
    rows[:, :, 0] = blocks
    rows[:, :, 1] = flags
    rows[blocks == _PADDING] = _PADDING
    return rows


def _find_repeats(hashes: Array, places: Array) -> Array:
    """Return the indices whose hash also occurs shortly before them, in the same window."""
    # Sorted by hash and then by index, each key follows the last one that had its hash.
    keys = hashes.astype(np.uint64) << np.uint64(32) | np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    distances = np.diff(keys)
    near = np.flatnonzero(distances <= _REPEAT_DISTANCE)
    later = keys[near + 1].astype(np.uint32)
    repeats: Array = later[distances[near] <= places[later]]
    return repeats
