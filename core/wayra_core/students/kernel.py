"""Running a student on the CPU, in Numba. `reference.py` computes the same in plain numpy.

For each word, the kernel adds the table's rows for its keys and the rows for its traits, and passes
that sum and the last word's through one small layer. This gives the word's *features*. A *head*
makes two of a text's sums from the mean of its features, so nothing of a word needs to be kept.

The table is far larger than a core's cache, and waiting for its rows would take most of the time.
So each row is asked for several words before it is needed.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy import float32, uint64

from wayra.protocol.compiling import compiled
from wayra_core.arrays import Array
from wayra_core.students import format as f
from wayra_core.students import vectors, words
from wayra_core.students.vectors import add, filled, load, multiply, relu, store

_PREFETCH_WORDS = 8
_ALL, _UNREPEATED = range(2)


class Weights(NamedTuple):
    """A student's arrays, as its file holds them. All but the table are float32."""

    table: Array
    """int8 `[2 ** bits, WIDTH]`, with a row for each key that the student knows."""
    scales: Array
    """`[1, WIDTH]`, by which the table's columns are multiplied."""
    traits: Array
    """`[TRAIT_ROWS, WIDTH]`."""
    dense: Array
    """`[2 * WIDTH + 1, WIDTH]`: the rows for the last word, those for this one, and the bias."""
    head_hidden: Array
    """`[heads, units, HEAD_INPUTS]`. One head reads all words, and any second the unrepeated."""
    head_output: Array
    """`[heads, 2, HEAD_INPUTS + units]`. It gives the two sums, for one word."""


@compiled
def score(weights: Weights, data: Array, offsets: Array) -> tuple[Array, Array]:
    """Score the texts of a `Buffer`.

    Returns:
        Each text's sums, two for each of the student's heads. And each text's *familiarity*, which
        is the share of its words of letters that the student has met after the same word.
    """
    text_count, head_count = len(offsets) - 1, len(weights.head_hidden)
    sums = np.zeros((text_count, 2 * head_count))
    familiarity = np.ones(text_count)
    reader = words.new_reader()
    # Row 0 is for the word before the chunk, and the last lets words be taken two at a time.
    inputs = np.empty((2 + words.CHUNK_BYTES, f.WIDTH), np.float32)
    chunk_features = np.empty((2, f.WIDTH), np.float32)
    text_features = np.empty((2, f.WIDTH))  # float64, since a text may have millions of words

    for text in range(text_count):
        words.begin_text(reader)
        inputs[0] = 0
        text_features[:] = 0
        word_count = unrepeated_count = lettered_count = familiar_count = 0
        start, end = offsets[text], offsets[text + 1]
        while start < end:
            count = words.read_chunk(reader, data, start, end)
            lettered, familiar = _add_rows(weights, reader, count, inputs)
            unrepeated_count += _add_features(weights, reader, count, inputs, chunk_features)
            text_features += chunk_features
            word_count += count
            lettered_count += lettered
            familiar_count += familiar
            start += reader.ends[count - 1]
        if word_count:
            for head in range(head_count):
                count = word_count if head == _ALL else unrepeated_count
                _run_head(weights, head, text_features[head], count, sums[text])
        if lettered_count:
            familiarity[text] = familiar_count / lettered_count
    return sums, familiarity


@compiled
def _look_up(table: Array, key: uint64, shift: uint64) -> tuple[uint64, uint64]:
    """Return the row for a key, and 1 if the row is that key's own. Row 0 is all zeros."""
    row = key >> (shift + uint64(8))
    check = uint64(table[row, f.CHECK_COLUMN]) & uint64(255)
    is_known = uint64(check == (key >> shift) & uint64(255))
    return row * is_known, is_known


@compiled
def _add_rows(weights: Weights, reader: words.Reader, count: int, inputs: Array) -> tuple[int, int]:
    """Write each word's sum of rows into `inputs`. Count the words of letters, and the familiar."""
    table, trait_table, keys, traits = weights.table, weights.traits, reader.keys, reader.traits
    shift = uint64(24 - round(math.log2(len(table))))
    scales = load(weights.scales, 0)
    for index in range(uint64(min(_PREFETCH_WORDS, count))):
        for which in range(f.KEYS):
            vectors.prefetch(table, uint64(keys[index, which]) >> (shift + uint64(8)))

    lettered = familiar = uint64(0)
    for index in range(uint64(count)):
        ahead = min(index + uint64(_PREFETCH_WORDS), uint64(count - 1))
        for which in range(f.KEYS):
            vectors.prefetch(table, uint64(keys[ahead, which]) >> (shift + uint64(8)))
        total = vectors.load_int8(table, 0)
        for which in range(f.KEYS):
            row, is_known = _look_up(table, uint64(keys[index, which]), shift)
            total = add(total, vectors.load_int8(table, row))
            if which == f.PAIR_KEY:
                has_letters = uint64(traits[index, f.SHAPE_TRAIT] < f.FIRST_ROW_WITHOUT_LETTERS)
                lettered += has_letters
                familiar += has_letters & is_known
        vector = multiply(vectors.to_floats(total), scales)
        for which in range(f.TRAITS):
            vector = add(vector, load(trait_table, traits[index, which]))
        store(inputs, index + uint64(1), relu(vector))
    return int(lettered), int(familiar)


@compiled
def _add_features(
    weights: Weights, reader: words.Reader, count: int, inputs: Array, totals: Array
) -> int:
    """Sum the features of all words, and of the unrepeated ones. Return the number of those."""
    dense, traits = weights.dense, reader.traits
    of_all = of_unrepeated = vectors.zeros()
    unrepeated_count = 0
    # Two words take each row of the matrix together, since loading it costs more than using it.
    for index in range(uint64(0), uint64(count), uint64(2)):
        first = second = load(dense, 2 * f.WIDTH)
        for column in range(uint64(f.WIDTH)):
            for_last, for_own = load(dense, column), load(dense, column + uint64(f.WIDTH))
            before = filled(inputs[index, column])
            between = filled(inputs[index + uint64(1), column])
            after = filled(inputs[index + uint64(2), column])
            first = add(add(first, multiply(for_last, before)), multiply(for_own, between))
            second = add(add(second, multiply(for_last, between)), multiply(for_own, after))
        for word, vector in ((index, first), (index + uint64(1), second)):
            if word < count:
                features = relu(vector)
                is_unrepeated = traits[word, 0] % f.MATCHES < f.TRIPLE_MATCH
                of_all = add(of_all, features)
                counted = multiply(features, filled(float32(is_unrepeated)))
                of_unrepeated = add(of_unrepeated, counted)
                unrepeated_count += is_unrepeated
    store(totals, _ALL, of_all)
    store(totals, _UNREPEATED, of_unrepeated)
    store(inputs, 0, load(inputs, count))  # The next chunk begins after this one's last word.
    return unrepeated_count


@compiled
def _run_head(weights: Weights, head: int, features: Array, count: int, sums: Array) -> None:
    """Write a head's two sums for a text, given the total of `count` words' features."""
    to_hidden, to_output = weights.head_hidden[head], weights.head_output[head]
    values = np.zeros(to_output.shape[1], np.float32)  # the inputs, and then the hidden layer
    for column in range(f.WIDTH):
        values[column] = features[column] / count
    values[f.WIDTH] = 1
    for unit in range(len(to_hidden)):
        values[f.HEAD_INPUTS + unit] = max(_dot(to_hidden, unit, values), float32(0))
    for output in range(2):
        sums[2 * head + output] = count * _dot(to_output, output, values)


@njit(fastmath=True)  # This lets the sum be reordered, and so be vectorized.
def _dot(matrix: Array, row: int, values: Array) -> float32:
    """Multiply a row with as many of the values as it has columns."""
    total = float32(0)
    for column in range(uint64(matrix.shape[1])):
        total += matrix[uint64(row), column] * values[column]
    return total
