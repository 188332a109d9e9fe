"""The loops of fastText's prediction, which Numba compiles. `fasttext_model.py` explains them."""

import numpy as np

from wayra.protocol.compiling import compiled
from wayra.protocol.schema import Array

_WORD_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)
_FNV_OFFSET, _FNV_PRIME = 2166136261, 16777619
_LOG_EPSILON = 1e-5
"""fastText adds this to each probability of which it takes the logarithm."""


@compiled
def hash_words(data: Array) -> Array:
    """Return a 64-bit hash of each word in some bytes, in which every word ends with a space."""
    hashes = np.empty(len(data), np.uint64)
    count = 0
    word_hash = np.uint64(0)
    for byte in data:
        if byte == ord(" "):
            hashes[count] = word_hash
            count += 1
            word_hash = np.uint64(0)
        else:
            word_hash = (word_hash + byte) * _WORD_HASH_BASE
            word_hash ^= word_hash >> np.uint64(32)
    return hashes[:count]


@compiled
def find_words(data: Array, sorted_hashes: Array, hash_rows: Array) -> Array:
    """Return the row of each word that the model knows. `hash_rows` has those of its hashes."""
    hashes = hash_words(data)
    rows = np.empty(len(hashes), np.int32)
    count = 0
    for word_hash in hashes:
        index, span = 0, len(sorted_hashes)
        while span > 1:  # a binary search, in a form that needs no branch
            half = span // 2
            index += half * (sorted_hashes[index + half] <= word_hash)
            span -= half
        rows[count] = hash_rows[index]
        count += sorted_hashes[index] == word_hash
    return rows[:count]


@compiled
def find_runs(data: Array, shortest: int, longest: int, bucket_rows: Array) -> Array:
    """Return the row of each run of characters that the model knows. No run holds a space."""
    buckets = np.empty(len(data) * longest, np.uint32)
    count = 0
    for start in range(len(data)):
        if data[start] & 0xC0 == 0x80:  # This is not the first byte of a character.
            continue
        run_hash = _FNV_OFFSET
        length = 0
        position = start
        while length < longest and data[position] != ord(" "):
            # fastText's hash is FNV-1a, except that it extends each byte's sign.
            run_hash = ((run_hash ^ int(np.int8(data[position]))) * _FNV_PRIME) & 0xFFFFFFFF
            position += 1
            if data[position] & 0xC0 != 0x80:
                length += 1
                buckets[count] = np.uint32(run_hash) % np.uint32(len(bucket_rows))
                count += length >= shortest

    # In a loop of their own, these look-ups wait for the memory at the same time.
    rows = np.empty(count, np.int32)
    known_count = 0
    for index in range(count):
        row = bucket_rows[buckets[index]]
        rows[known_count] = row
        known_count += row >= 0
    return rows[:known_count]


@compiled
def mean_vector(vectors: Array, word_rows: Array, run_rows: Array) -> Array:
    """Return the mean of the vectors in both lists of rows."""
    total = np.zeros(vectors.shape[1])
    for rows in (word_rows, run_rows):
        for row in rows:
            for column in range(len(total)):
                total[column] += vectors[np.uint64(row), column]
    for column in range(len(total)):
        total[column] /= len(word_rows) + len(run_rows)
    return total


@compiled
def best_label(vector: Array, node_vectors: Array, children: Array) -> tuple[int, float]:
    """Return the most probable leaf of the tree, and its probability.

    As in fastText, a branch is not entered if it is less probable than the best leaf so far.
    """
    label_count = len(children) + 1
    label, best = 0, 0.0
    stack = [(2 * label_count - 2, 1.0)]
    while stack:
        node, probability = stack.pop()
        if probability <= best:
            continue
        if node < label_count:
            label, best = node, probability
            continue
        logit = 0.0
        for column in range(len(vector)):
            logit += node_vectors[node - label_count, column] * vector[column]
        right_share = (1 + np.tanh(logit / 2)) / 2
        left = (children[node - label_count, 0], probability * (1 - right_share + _LOG_EPSILON))
        right = (children[node - label_count, 1], probability * (right_share + _LOG_EPSILON))
        stack.append(left if right_share > 0.5 else right)
        stack.append(right if right_share > 0.5 else left)
    return label, min(best, 1.0)
