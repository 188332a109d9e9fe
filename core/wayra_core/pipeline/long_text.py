"""Tokenizes a very long text in bounded memory, with the tokens that it has as a whole.

The tokenizer needs over 100 bytes for each character, so `tokens.encode` sends long texts here.
The text is tokenized in overlapping *pieces*. Near its edges, a piece may have other tokens than
the whole text has. So two pieces are joined at a *seam*, a character position in the middle of
their overlap, and only if both have the same tokens around it. Where no such seam is found, the
first piece is tokenized again at twice the size.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer, models

_PIECE_CHARACTERS = 2**16
_PIECES_PER_BATCH = 4
_MARGIN_CHARACTERS = 1031
"""The distance from a seam to the edge of either piece.

In a long run of one repeated token, two wrong tokenizations would agree if their cuts were a whole
number of tokens apart. A prime distance makes that unlikely.
"""
_COMPARED_CHARACTERS = _MARGIN_CHARACTERS // 2
"""Two pieces must agree on the tokens that end within this distance of their seam."""
_MAX_SHIFT_CHARACTERS = 128
_SPACE = re.compile("[ \n]")


@dataclass(frozen=True, slots=True)
class Piece:
    """The characters `text[start:end]`, and the tokenizer's `Encoding` of them."""

    start: int
    end: int
    encoding: Any

    def span(self, token: int) -> tuple[int, int]:
        """Return one token's span in the whole text.

        Asking the encoding for the spans of all its tokens would add a third to the time.
        """
        start, end = self.encoding.token_to_chars(token)
        return self.start + start, self.start + end

    def tokens_ending_in(self, after: int, until: int) -> slice:
        """Return the slice of the tokens for which `after < end <= until` in the whole text."""

        def end_of(token: int) -> int:
            return self.span(token)[1]

        tokens = range(len(self.encoding))
        first = bisect_right(tokens, after, key=end_of)
        return slice(first, bisect_right(tokens, until, key=end_of))

    def tokens_around(self, seam: int) -> list[tuple[int, tuple[int, int]]]:
        """Return the id and span of each token that ends near the seam."""
        near = self.tokens_ending_in(seam - _COMPARED_CHARACTERS, seam + _COMPARED_CHARACTERS)
        spans = map(self.span, range(near.start, near.stop))
        return list(zip(self.encoding.ids[near], spans, strict=True))


def encode_in_pieces(tokenizer: Tokenizer, text: str) -> Iterator[tuple[Piece, slice]]:
    """Yield pieces in order, each with the slice of its tokens that belongs to the text."""
    prefetched: dict[int, Piece] = {}

    def piece_at(start: int) -> Piece:
        if start not in prefetched:
            # The tokenizer's other threads encode the pieces that follow if every seam holds.
            prefetched.clear()
            step = _PIECE_CHARACTERS - 2 * _MARGIN_CHARACTERS
            starts = range(start, len(text), step)[:_PIECES_PER_BATCH]
            for upcoming in _encode_pieces(tokenizer, text, starts, _PIECE_CHARACTERS):
                prefetched[upcoming.start] = upcoming
        return prefetched.pop(start)

    piece = piece_at(0)
    previous_seam = -1
    while piece.end < len(text):
        seam = piece.end - _MARGIN_CHARACTERS
        for start in _candidate_starts(tokenizer, text, piece, seam):
            next_piece = piece_at(start)
            if next_piece.tokens_around(seam) == piece.tokens_around(seam):
                yield piece, piece.tokens_ending_in(previous_seam, seam)
                piece = next_piece
                previous_seam = seam
                break
        else:  # no seam can be made here, so the piece grows past this place
            doubled = 2 * (piece.end - piece.start)
            (piece,) = _encode_pieces(tokenizer, text, [piece.start], doubled)
    yield piece, piece.tokens_ending_in(previous_seam, len(text))


def _candidate_starts(tokenizer: Tokenizer, text: str, piece: Piece, seam: int) -> Iterator[int]:
    """Yield the positions from which the next piece may have this one's tokens around the seam."""
    expected = piece.tokens_around(seam)
    usual_start = seam - _MARGIN_CHARACTERS

    # The comparison proves nothing inside a vast token, or among characters that the tokenizer
    # drops. So tokens must end on both sides of the seam, and begin within the overlap.
    ends = [end for _, (_, end) in expected]
    if not ends or not min(ends) <= seam < max(ends):
        return
    _, (first_token_start, _) = expected[0]
    if first_token_start < usual_start:
        return

    if isinstance(tokenizer.model, models.Unigram):
        # Such a model settles a word's ties by the rounding of a sum over the whole word, so the
        # word at the seam must be whole in both pieces.
        space_before = _SPACE.search(text, seam - _COMPARED_CHARACTERS, seam)
        space_after = _SPACE.search(text, seam, seam + _COMPARED_CHARACTERS)
        if not (space_before and space_after):
            return

    yield usual_start

    # In a run of one character, a piece must begin in step with the tokens before it. Short trial
    # pieces find that start.
    for start in range(usual_start + 1, usual_start + _MAX_SHIFT_CHARACTERS):
        (trial,) = _encode_pieces(tokenizer, text, [start], seam + 2 * _MARGIN_CHARACTERS - start)
        if trial.tokens_around(seam) == expected:
            yield start
            return


def _encode_pieces(
    tokenizer: Tokenizer, text: str, starts: Sequence[int], characters: int
) -> list[Piece]:
    """Tokenize this many characters from each start, in parallel."""
    substrings = [text[start : start + characters] for start in starts]
    encodings = tokenizer.encode_batch(substrings, add_special_tokens=False)
    return [
        Piece(start, start + characters, encoding)
        for start, encoding in zip(starts, encodings, strict=True)
    ]
