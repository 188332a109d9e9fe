"""`wayra score --explain`, which prints each text, shaded by how surprising each piece is.

Surprise is in bits: a token that the model gave a probability of 1/256 costs 8. On a terminal, the
background darkens with the cost. Elsewhere, costly pieces are written as `[piece|bits]`.
"""

import argparse
import math
import os
import sys
import unicodedata
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import tee
from typing import TYPE_CHECKING, Any

from wayra.cli import files, options
from wayra.cli.tasks.perplexity import ScoreCommand
from wayra.protocol.errors import InputError
from wayra.protocol.perplexity import Score, Token
from wayra.terminal import counted, note, printable

if TYPE_CHECKING:
    from wayra.corpus.read.rows import Rows

_SHADE_THRESHOLDS = (4, 8, 12, 16)
"""The bits at which each shade begins."""
_SHADES = ("", *(f"\x1b[38;5;16;48;5;{colour}m" for colour in (230, 222, 215, 203)))
_FAINT = "\x1b[2m"
_RESET = "\x1b[0m"
_MARKED_BITS = 8
"""Without colour, a piece that costs this much or more is marked."""
_ZERO_WIDTH_JOINER = "\u200d"
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
"""The regional indicators. Each two of them make a country's flag."""


@dataclass(slots=True)
class Piece:
    """The characters from `start` to `end` of a text, which are shaded as one, and their cost."""

    start: int
    end: int
    bits: float


def run(args: argparse.Namespace) -> int:
    """Print every input row's text, and return the exit status."""
    from wayra.corpus.read import readers
    from wayra.corpus.run import rejects

    if args.output or args.output_format or args.signals or args.sample or args.ifd:
        raise InputError(
            "--explain prints its texts; it can't go with -o, --signals, --ifd or --sample"
        )
    command = ScoreCommand(args)
    fields = tuple(command.fields.values())
    sources = files.find_sources(args)
    read_options = files.read_options(args, fields)
    colour = _use_colour()
    waiting: deque[tuple[str, Rows]] = deque()  # each unanswered item's file and row

    def items() -> Iterator[Any]:
        for source in sources:
            for rows, _ in readers.read(source, read_options):
                if command.chats(rows):
                    raise InputError(f"--explain shows plain texts, and {source.label} holds chats")
                for index, item in enumerate(command.items(rows)):
                    waiting.append((source.label, rows.pick(slice(index, index + 1))))
                    yield item

    texts: Iterator[Any] = items()
    contexts = None
    if "context" in command.inputs:
        for_texts, for_contexts = tee(texts)
        texts = (text for text, _ in for_texts)
        contexts = (context for _, context in for_contexts)

    has_rejects = False
    with options.connect_or_start(args, "perplexity") as client:
        model = client.model_info("perplexity", options.model_name(args))
        # A student (from `wayra distill`) and an estimator (a ready-made model) each give one
        # perplexity for a whole text, and no score for each token.
        if model.student or model.estimator:
            raise InputError(f"--explain needs a language model, and {model.name} has no tokens")
        print(legend(colour))
        outcomes = client.iter_score(
            texts,
            contexts=contexts,
            tokens=True,
            stride=args.stride,
            max_tokens=args.max_tokens,
            model=options.model_name(args),
            return_errors=True,
        )
        for outcome in outcomes:
            label, row = waiting.popleft()
            location = f"{label}, {row.unit} {row.row_numbers[0]}"
            if isinstance(outcome, InputError):
                note(f"{location}: {rejects.explain(row, outcome.reason, fields)}")
                has_rejects = True
            else:
                [text] = row.values(command.fields["text"])
                print(f"\n{render(text, outcome, location, colour)}")
    return files.EXIT_WITH_REJECTS if has_rejects or read_options.skipped else 0


def _use_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def legend(colour: bool) -> str:
    """Return the line that explains the shades, or the marks."""
    if not colour:
        return f"Pieces that cost {_MARKED_BITS} bits or more are shown as [piece|bits]."
    shades = zip(_SHADE_THRESHOLDS, _SHADES[1:], strict=True)
    return "Surprise in bits: " + " ".join(_styled(f" {bits}+ ", shade) for bits, shade in shades)


def render(text: str, score: Score, location: str, colour: bool) -> str:
    """Return a heading with the score, and then the text with its pieces shaded or marked."""
    facts = [counted(score.n_tokens, "token")]
    if score.n_tokens:
        facts.insert(0, f"perplexity {score.perplexity:,.2f}")
    if score.truncated:
        facts.append("truncated")
    shown = []
    end = 0
    for piece in pieces(text, score.tokens or []):
        shown.append(_styled(text[end : piece.start]))
        shown.append(_render_piece(text[piece.start : piece.end], piece.bits, colour))
        end = piece.end
    if colour:
        shown.append(_styled(text[end:], _FAINT))
    elif score.truncated:
        shown.append(f" [{counted(len(text) - end, 'more character')} not scored]")
    else:
        shown.append(_styled(text[end:]))
    return f"{printable(location)}: {', '.join(facts)}\n{''.join(shown)}"


def _render_piece(content: str, bits: float, colour: bool) -> str:
    if colour:
        return _styled(content, _SHADES[bisect_right(_SHADE_THRESHOLDS, bits)])
    if bits < _MARKED_BITS:
        return _styled(content)
    word = content.lstrip(" ") or content  # a token's leading space stays outside the brackets
    return f"{content.removesuffix(word)}[{_styled(word)}|{bits:.0f}]"


def pieces(text: str, tokens: Sequence[Token]) -> Iterator[Piece]:
    """Join tokens wherever a change of colour between them would break what is drawn as one."""
    piece = None
    for token in tokens:
        start, end = token.span
        bits = -token.log_probability / math.log(2)
        if piece and (start < piece.end or start == end or _continues_a_character(text, start)):
            piece.end = max(piece.end, end)
            piece.bits += bits
            continue
        if piece:
            yield piece
        piece = Piece(start, end, bits)
    if piece:
        yield piece


def _continues_a_character(text: str, index: int) -> bool:
    """Return whether this is an accent, a skin tone or another later part of an emoji."""
    code_point = text[index]
    if unicodedata.category(code_point).startswith("M"):
        return True
    if _ZERO_WIDTH_JOINER in text[max(0, index - 1) : index + 1]:
        return True
    if code_point in _FLAG_LETTERS:
        before = text[max(0, index - 64) : index]
        letters_before = len(before) - len(before.rstrip(_FLAG_LETTERS))
        return letters_before % 2 == 1
    is_skin_tone = "\U0001f3fb" <= code_point <= "\U0001f3ff"
    is_flag_tag = "\U000e0020" <= code_point <= "\U000e007f"
    return is_skin_tone or is_flag_tag


def _styled(text: str, style: str = "") -> str:
    """Make a text safe to print, and style each line apart, so that no shade runs to the margin."""
    lines = map(printable, text.split("\n"))
    return "\n".join(f"{style}{line}{_RESET}" if style and line else line for line in lines)
