"""Running fastText's language identifier, `lid.176.ftz`, with Numba.

fastText's own bindings, in all their builds, install a module named `fasttext`, and overwrite one
another's files. datatrove needs one of them, so Wayra must install none.

The model has a vector for each common word, and for some runs of 2 to 4 characters, which are found
by their hashes. A text's vector is the mean of those that it has. The labels are the leaves of a
binary tree, in which each inner node shares its probability between its two children by a logistic
function of that vector (a *hierarchical softmax*).

Only what that one file needs is read: a pruned, quantized input matrix, and a plain output matrix.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from wayra.language import kernels
from wayra.protocol.schema import Array

_END_OF_TEXT = b"</s>"
"""fastText counts this word once in every text."""
_LABEL_PREFIX = "__label__"
_CENTROIDS = 256


class FastTextModel:
    """The classifier in the contents of a `.ftz` file."""

    def __init__(self, contents: bytes) -> None:
        reader = _Reader(contents)
        # The header has a magic number, a version, and the settings of the training.
        *_, bucket_count, self._shortest_run, self._longest_run, _, _ = reader.unpack("14id")
        _, word_count, label_count, _, kept_bucket_count = reader.unpack("3i2q")
        word_hashes = kernels.hash_words(_spaced([reader.entry()[0] for _ in range(word_count)]))
        self._word_rows = word_hashes.argsort()
        self._word_hashes = word_hashes[self._word_rows]
        labels, label_counts = zip(*(reader.entry() for _ in range(label_count)), strict=True)
        self._labels = [label.decode().removeprefix(_LABEL_PREFIX) for label in labels]
        self._children = np.array(_huffman_tree(label_counts))

        buckets, rows = reader.array("<i4", kept_bucket_count, 2).T
        self._bucket_rows = np.full(bucket_count, -1, np.int32)
        self._bucket_rows[buckets] = word_count + rows
        self._input_vectors = reader.quantized_matrix()
        _, *shape = reader.unpack("?2q")
        self._node_vectors = reader.array("<f4", *shape)

    def predict(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        """Return each text's most probable label, with its probability."""
        return list(map(self._predict, texts))

    def _predict(self, text: str) -> tuple[str, float]:
        words = text.encode().replace(b"\0", b" ").split()
        word_rows = kernels.find_words(
            _spaced([*words, _END_OF_TEXT]), self._word_hashes, self._word_rows
        )
        # The runs are taken from `<word>`, so that they show where a word begins and ends.
        marked_words = [b"<%b>" % b"> <".join(words)] if words else []
        run_rows = kernels.find_runs(
            _spaced(marked_words), self._shortest_run, self._longest_run, self._bucket_rows
        )
        vector = kernels.mean_vector(self._input_vectors, word_rows, run_rows)
        label, probability = kernels.best_label(vector, self._node_vectors, self._children)
        return self._labels[label], probability


def _spaced(words: list[bytes]) -> Array:
    """Return the bytes of some words, with a space after each."""
    return np.frombuffer(b" ".join([*words, b""]), np.uint8)


def _huffman_tree(label_counts: Sequence[int]) -> list[tuple[int, int]]:
    """Return the two children of each inner node, of which the last is the root.

    The labels are the first nodes, in the order of falling counts. The inner nodes follow them.
    """
    counts = list(label_counts)
    next_label, next_inner = len(counts) - 1, len(counts)
    children = []
    for _ in range(len(label_counts) - 1):
        rarest = []
        for _ in range(2):
            has_inner = next_inner < len(counts)
            if next_label >= 0 and (not has_inner or counts[next_label] < counts[next_inner]):
                rarest.append(next_label)
                next_label -= 1
            else:
                rarest.append(next_inner)
                next_inner += 1
        left, right = rarest
        children.append((left, right))
        counts.append(counts[left] + counts[right])
    return children


class _Reader:
    """Reads the parts of a model's file, one after another."""

    def __init__(self, contents: bytes) -> None:
        self._contents = contents
        self._offset = 0

    def unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._contents, self._offset)
        self._offset += struct.calcsize(f"<{layout}")
        return values

    def array(self, dtype: str, *shape: int) -> Array:
        values = np.frombuffer(self._contents, dtype, int(np.prod(shape)), self._offset)
        self._offset += values.nbytes
        return values.reshape(shape).copy()

    def entry(self) -> tuple[bytes, int]:
        """Read a word or a label, with the number of times that the training saw it."""
        length = self._contents.index(b"\0", self._offset) - self._offset
        text, count, _ = self.unpack(f"{length}sxqb")
        return text, count

    def quantized_matrix(self) -> Array:
        """Read a matrix that stores each row's direction and its norm as codes."""
        _, _, row_count, _, code_count = self.unpack("2?2qi")
        directions = self._decode(self.array("u1", row_count, code_count // row_count))
        norms = self._decode(self.array("u1", row_count, 1))
        matrix: Array = directions * norms
        return matrix

    def _decode(self, codes: Array) -> Array:
        """Read the table that follows some codes, in which each code stands for part of a row."""
        width, part_count, part_width, _ = self.unpack("4i")
        centroids = self.array("<f4", part_count, _CENTROIDS, part_width)
        rows: Array = centroids[np.arange(part_count), codes].reshape(len(codes), width)
        return rows
