"""Running fastText's language identifier, `lid.176.ftz`, with numpy.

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
from itertools import chain, repeat
from typing import Any

import numpy as np

from wayra.protocol.schema import Array

_END_OF_TEXT = b"</s>"
"""fastText counts this word once in every text."""
_LABEL_PREFIX = "__label__"
_CENTROIDS = 256
_FNV_OFFSET, _FNV_PRIME = 2166136261, np.uint32(16777619)
_LOG_EPSILON = 1e-5
"""fastText adds this to each probability of which it takes the logarithm."""
_TEXTS_PER_BATCH = 128
"""With this many short texts, the arrays stay in the processor's cache."""


class FastTextModel:
    """The classifier in the contents of a `.ftz` file."""

    def __init__(self, contents: bytes) -> None:
        reader = _Reader(contents)
        # The header has a magic number, a version, and the settings of the training.
        *_, bucket_count, self._shortest_run, self._longest_run, _, _ = reader.unpack("14id")
        _, word_count, label_count, _, kept_bucket_count = reader.unpack("3i2q")
        self._word_rows = {reader.entry()[0]: row for row in range(word_count)}
        labels, label_counts = zip(*(reader.entry() for _ in range(label_count)), strict=True)
        self._labels = [label.decode().removeprefix(_LABEL_PREFIX) for label in labels]
        self._children = _huffman_tree(label_counts)

        buckets, rows = reader.array("<i4", kept_bucket_count, 2).T
        self._bucket_rows = np.full(bucket_count, -1, np.int32)
        self._bucket_rows[buckets] = word_count + rows
        self._input_vectors = reader.quantized_matrix()
        _, *shape = reader.unpack("?2q")
        self._node_vectors = reader.array("<f4", *shape)

    def predict(self, texts: Sequence[str]) -> list[tuple[str, float]]:
        """Return each text's most probable label, with its probability."""
        predictions: list[tuple[str, float]] = []
        for start in range(0, len(texts), _TEXTS_PER_BATCH):
            vectors = self._text_vectors(texts[start : start + _TEXTS_PER_BATCH])
            scores = self._log_probabilities(vectors)
            labels = [self._labels[index] for index in scores.argmax(axis=0)]
            probabilities = np.minimum(np.exp(scores.max(axis=0)), 1)
            predictions += zip(labels, probabilities.tolist(), strict=True)
        return predictions

    def _text_vectors(self, texts: Sequence[str]) -> Array:
        """Return the mean vector of each text's words and runs of characters."""
        words_by_text = [text.encode().replace(b"\0", b" ").split() for text in texts]
        found = [self._find_words(words_by_text), *self._find_runs(words_by_text)]
        rows, text_indices = map(np.concatenate, zip(*found, strict=True))
        counts = np.bincount(text_indices)  # none is 0, since every text has its end
        vectors = self._input_vectors.take(rows[text_indices.argsort(kind="stable")], axis=0)
        means: Array = np.add.reduceat(vectors, counts.cumsum() - counts) / counts[:, None]
        return means

    def _find_words(self, words_by_text: list[list[bytes]]) -> tuple[Array, Array]:
        """Return the row of each word that the model knows, and the index of that word's text."""
        words = chain.from_iterable([*words, _END_OF_TEXT] for words in words_by_text)
        rows = np.fromiter(map(self._word_rows.get, words, repeat(-1)), np.int32)
        text_indices = _repeat_indices([len(words) + 1 for words in words_by_text])
        return rows[rows >= 0], text_indices[rows >= 0]

    def _find_runs(self, words_by_text: list[list[bytes]]) -> list[tuple[Array, Array]]:
        """Return the same for the runs of each length, which are taken from `<word>`."""
        marked = [b"<%b> " % b"> <".join(words) if words else b" " for words in words_by_text]
        data = np.frombuffer(b"".join(marked), np.int8)
        starts = np.flatnonzero(data >= -64)  # of characters; UTF-8's later bytes are below that
        sizes = np.diff(starts, append=len(data))
        text_indices = _repeat_indices(list(map(len, marked)))[starts]
        # This has each character's first byte, then its second, and so on. fastText's hash is
        # FNV-1a, except that it extends each byte's sign.
        byte_columns = [
            (data.take(starts + index, mode="clip").astype(np.uint32), sizes > index)
            for index in range(sizes.max())
        ]
        is_in_word = data[starts] != ord(" ")

        # Each pass extends the run that begins at every character by one more character.
        hashes = np.full(len(starts), _FNV_OFFSET, np.uint32)
        is_run = np.ones(len(starts), bool)
        found = []
        for last in range(self._longest_run):
            for values, has_byte in byte_columns:
                extended = (hashes ^ np.roll(values, -last)) * _FNV_PRIME
                hashes = np.where(np.roll(has_byte, -last), extended, hashes)
            is_run &= np.roll(is_in_word, -last)
            if last + 1 >= self._shortest_run:
                rows = self._bucket_rows.take(hashes % np.uint32(len(self._bucket_rows)))
                known = np.flatnonzero(is_run & (rows >= 0))
                found.append((rows[known], text_indices[known]))
        return found

    def _log_probabilities(self, vectors: Array) -> Array:
        """Return an array of the shape [labels, texts]."""
        # A matrix product would start threads, in processes that already use every core.
        logits = np.einsum("nd,td->nt", self._node_vectors.astype(float), vectors)
        right_shares = (1 + np.tanh(logits / 2)) / 2
        to_left = np.log(1 - right_shares + _LOG_EPSILON)
        to_right = np.log(right_shares + _LOG_EPSILON)
        label_count = len(self._labels)
        scores = np.zeros((label_count + len(self._children), len(vectors)))
        for index, (left, right) in reversed(list(enumerate(self._children))):
            scores[left] = scores[label_count + index] + to_left[index]
            scores[right] = scores[label_count + index] + to_right[index]
        return scores[:label_count]


def _repeat_indices(counts: list[int]) -> Array:
    """Repeat each index as often as its count says. numpy sorts 16-bit integers in linear time."""
    return np.arange(len(counts), dtype=np.int16).repeat(counts)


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
