"""Finds the assistant's replies in the string that a chat template writes.

Each reply is wrapped in *marks*, which are reserved characters, before the template sees it. A
template may cut a reply, as many do to drop the reasoning before `</think>`. So a reply is split at
every separator that the template may cut at, and each *piece* gets marks of its own, with its
number. The marks go inside any white space, which a template may trim:

    <think>Hm.</think> Yes.     becomes     <think>[0 Hm.]</think> [1 Yes.]

What lies between the pieces is part of the reply too, wherever the template has left it as it was.
"""

import re
from dataclasses import dataclass

# Unicode keeps U+FDD0 to U+FDEF for a program's own use.
_BEGIN = "\ufdd0"
_END = "\ufdd2"
_DIGITS = "".join(map(chr, range(0xFDE0, 0xFDEA)))
RESERVED = _BEGIN + _END + _DIGITS
_TO_RESERVED_DIGITS = str.maketrans("0123456789", _DIGITS)
_FROM_RESERVED_DIGITS = str.maketrans(_DIGITS, "0123456789")
_MARKED_PIECE = re.compile(f"{_BEGIN}([{_DIGITS}]++)([^{RESERVED}]*+){_END}")
_ANY_MARK = re.compile(f"[{RESERVED}]")


@dataclass(slots=True)
class _Piece:
    """The separators and white space around one piece, less the reply's outer white space."""

    before: str
    is_first: bool
    after: str = ""
    """Only a reply's last piece has this."""


class ReplyMarks:
    """Marks the replies of one chat, and then finds them again.

    Args:
        separators: Captures each string at which the template may cut.
        template_tokens: Matches the added tokens that the template itself writes or looks for.
            Those belong to the chat's format, and are not the assistant's words.
    """

    def __init__(self, separators: re.Pattern[str], template_tokens: re.Pattern[str]) -> None:
        self._separators = separators
        self._template_tokens = template_tokens
        self._pieces: list[_Piece] = []

    def mark(self, reply: str) -> str:
        """Return the reply with marks around each of its pieces."""
        parts = self._separators.split(reply)  # the odd parts are the separators
        if not "".join(parts[::2]).strip() and not self._template_tokens.search(reply):
            parts = [reply]  # It has nothing but separators, which are then its words.
        marked: list[str] = []
        gap = ""
        for number, part in enumerate(parts):
            words = "" if number % 2 else part.strip()
            if not words:
                gap += part
                continue
            space_before, _, space_after = part.partition(words)
            gap += space_before
            digits = str(len(self._pieces)).translate(_TO_RESERVED_DIGITS)
            self._pieces.append(_Piece(gap if marked else gap.lstrip(), is_first=not marked))
            marked.append(f"{gap}{_BEGIN}{digits}{words}{_END}")
            gap = space_after
        if marked:
            self._pieces[-1].after = gap.rstrip()
        return "".join(marked) + gap

    def split(self, rendered: str) -> list[tuple[str, bool]]:
        """Return the rendered chat in parts without marks, and whether each is of a reply.

        Raises:
            ValueError: The template has cut through a piece, and so has dropped one of its marks.
        """
        fields = _MARKED_PIECE.split(rendered)
        gaps, texts = fields[::3], fields[2::3]
        numbers = [int(digits.translate(_FROM_RESERVED_DIGITS)) for digits in fields[1::3]]
        if any(map(_ANY_MARK.search, gaps)):
            raise ValueError("it cuts a reply in such a way that what is left can't be found")
        parts = []
        for gap, previous, following, text in zip(
            gaps, [None, *numbers], [*numbers, None], [*texts, ""], strict=True
        ):
            parts += self._split_gap(gap, previous, following)
            parts.append((text, True))
        return parts

    def _split_gap(
        self, gap: str, previous: int | None, following: int | None
    ) -> list[tuple[str, bool]]:
        """Divide the text between two pieces, given by number, between replies and template."""
        head = "" if previous is None else self._pieces[previous].after
        tail = ""
        if following is not None:
            piece = self._pieces[following]
            if piece.is_first or (previous == following - 1 and gap == piece.before):
                tail = piece.before
        if not gap.startswith(head) or self._template_tokens.search(head):
            head = ""
        gap = gap.removeprefix(head)
        if not gap.endswith(tail) or self._template_tokens.search(tail):
            tail = ""
        return [(head, True), (gap.removesuffix(tail), False), (tail, True)]
