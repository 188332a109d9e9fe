"""Tokenizing a long text in overlapping pieces, which are joined only where their tokens agree."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer, models

_PIECE, _AT_ONCE = 2**16, 4
_MARGIN = 1031  # characters; a prime, so that no run of equal tokens ends alike at two cuts
_SHIFTS = 128
_SPACE = re.compile("[ \n]")


@dataclass(frozen=True, slots=True)
class Piece:
    start: int
    end: int
    encoding: Any

    def span(self, token: int) -> tuple[int, int]:
        """In the whole text. Asking for all the spans would add a third to the time."""
        first, last = self.encoding.token_to_chars(token)
        return self.start + first, self.start + last

    def ending_in(self, after: int, until: int) -> slice:
        tokens = range(len(self.encoding))
        edges = (bisect_right(tokens, at, key=lambda n: self.span(n)[1]) for at in (after, until))
        return slice(*edges)

    def around(self, seam: int) -> list[tuple[int, tuple[int, int]]]:
        near = self.ending_in(seam - _MARGIN // 2, seam + _MARGIN // 2)
        spans = map(self.span, range(near.start, near.stop))
        return list(zip(self.encoding.ids[near], spans, strict=True))


def cut(tokenizer: Tokenizer, text: str) -> Iterator[tuple[Piece, slice]]:
    """Pieces, and which of their tokens are the text's."""
    ahead: dict[int, Piece] = {}

    def piece_at(start: int) -> Piece:
        if start not in ahead:  # with those that follow if all goes well, on the other threads
            ahead.clear()
            starts = range(start, len(text), _PIECE - 2 * _MARGIN)[:_AT_ONCE]
            ahead.update(zip(starts, _encode(tokenizer, text, starts, _PIECE), strict=True))
        return ahead.pop(start)

    piece, done = piece_at(0), -1
    while piece.end < len(text):
        seam = piece.end - _MARGIN
        for start in _restarts(tokenizer, text, piece, seam):
            if (following := piece_at(start)).around(seam) == piece.around(seam):
                yield piece, piece.ending_in(done, seam)
                piece, done = following, seam
                break
        else:
            (piece,) = _encode(tokenizer, text, [piece.start], 2 * (piece.end - piece.start))
    yield piece, piece.ending_in(done, len(text))


def _restarts(tokenizer: Tokenizer, text: str, piece: Piece, seam: int) -> Iterator[int]:
    """Where the next piece might begin, so that its tokens are this one's around `seam`."""
    expected, reach = piece.around(seam), _MARGIN // 2
    if len({end > seam for _, (_, end) in expected}) < 2 or expected[0][1][0] < seam - _MARGIN:
        return  # within a vast token, or among characters that the tokenizer drops
    spaced = _SPACE.search(text, seam - reach, seam) and _SPACE.search(text, seam, seam + reach)
    if isinstance(tokenizer.model, models.Unigram) and not spaced:
        return  # it settles a word's ties by the rounding of a sum over the whole word
    yield seam - _MARGIN
    # In a run of one character, a piece must begin in step with the tokens before it.
    for start in range(seam - _MARGIN + 1, seam - _MARGIN + _SHIFTS):
        if (
            _encode(tokenizer, text, [start], seam + 2 * _MARGIN - start)[0].around(seam)
            == expected
        ):
            yield start
            return


def _encode(tokenizer: Tokenizer, text: str, starts: Sequence[int], size: int) -> list[Piece]:
    parts = [text[start : start + size] for start in starts]
    encodings = tokenizer.encode_batch(parts, add_special_tokens=False)
    return [Piece(at, at + size, each) for at, each in zip(starts, encodings, strict=True)]
