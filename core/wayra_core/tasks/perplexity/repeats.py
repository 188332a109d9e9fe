"""Finds the repeated tokens of a text, which `unrepeated_perplexity` leaves out.

A token is a *repeat* if it ends a run of three tokens that occurred earlier in the same text. A
model predicts such tokens easily, so they would make a repetitive text look fluent.

Repeats are found while a request is prepared, and are needed when the model's outputs are reduced.
Behind Triton those are separate stages, and one more tensor between them would delay every call.
So the flags travel as extra rows of the *layout*, the int64 table with a row for each text that is
passed anyway.
"""

import numpy as np

from wayra_core.arrays import Array, starts_of

_NGRAM_TOKENS = 3
_BITS_PER_ID = 21  # so that three ids fit one int64
_FLAG_ROW = -1
"""This first value marks a row whose other columns hold bits. A text's row begins with a count."""


def find_repeats(ids: Array, lengths: Array) -> Array:
    """Return whether each token is a repeat, for texts of these lengths that lie end to end."""
    # Each token's n-gram is one number, made of its own id and the ids before it.
    ngrams = ids.astype(np.int64)
    for distance in range(1, _NGRAM_TOKENS):
        ngrams[distance:] ^= ids[:-distance].astype(np.int64) << (distance * _BITS_PER_ID)

    is_repeat = np.zeros(len(ids), bool)
    for start, length in zip(starts_of(lengths).tolist(), lengths.tolist(), strict=True):
        if length > _NGRAM_TOKENS:
            first = start + _NGRAM_TOKENS - 1  # earlier n-grams reach into the text before
            end = start + length
            _, first_occurrences = np.unique(ngrams[first:end], return_index=True)
            is_repeat[first:end] = True
            is_repeat[first + first_occurrences] = False
    return is_repeat


def append_to_layout(layout: Array, is_repeat: Array) -> Array:
    """Return the layout with the flags packed into one or more rows at its end."""
    flag_columns = layout.shape[1] - 1
    bits_per_row = 64 * flag_columns
    padded = np.pad(is_repeat, (0, bits_per_row - len(is_repeat) % bits_per_row))
    packed = np.packbits(padded).view(np.int64).reshape(-1, flag_columns)
    flag_rows = np.insert(packed, 0, _FLAG_ROW, axis=1)
    return np.concatenate([layout, flag_rows])


def split_from_layout(layout: Array) -> tuple[Array, Array | None]:
    """Return the texts' rows, and the flags with their padding, or None if there are no flags."""
    if not len(layout) or layout[-1, 0] != _FLAG_ROW:
        return layout, None
    is_flag_row = layout[:, 0] == _FLAG_ROW
    packed = layout[is_flag_row, 1:].ravel().view(np.uint8)
    return layout[~is_flag_row], np.unpackbits(packed).view(bool)
