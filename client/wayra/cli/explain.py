"""`wayra score --explain`: each text, shaded by how much each piece surprised the model."""

import argparse
import math
import os
import sys
import unicodedata
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from wayra.cli import files, options
from wayra.cli.score import scorer_for
from wayra.protocol import chat
from wayra.protocol.errors import InputError
from wayra.protocol.perplexity import Score, Token
from wayra.tasks.perplexity import COMMAND, scores_of
from wayra.terminal import counted, note, printable

_STEPS = (4, 8, 12, 16)
"""The bits at which each shade begins."""
_SHADES = ("", *(f"\x1b[38;5;16;48;5;{colour}m" for colour in (230, 222, 215, 203)))
_FAINT, _RESET = "\x1b[2m", "\x1b[0m"
_MARKED = 8
_JOINER = "\u200d"
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))


@dataclass(slots=True)
class Piece:
    start: int
    end: int
    bits: float


def register(commands: options.Commands) -> None:
    parser = commands.choices[COMMAND.name]
    parser.add_argument("--explain", action="store_true", help="show each text, shaded by surprise")
    score = parser.get_default("run")
    parser.set_defaults(run=lambda args: _explain(args) if args.explain else score(args))


def _explain(args: argparse.Namespace) -> int:
    from wayra.corpus.read import readers
    from wayra.corpus.run import rejects

    if args.output or args.output_format or args.signals or args.sample:
        raise InputError("--explain prints its texts; it can't go with -o, --signals or --sample")
    scorer = scorer_for(COMMAND, args)
    sources, read_options = files.find_sources(args), files.read_options(args, scorer.fields)
    forced = os.environ.get("FORCE_COLOR") or (sys.stdout.isatty() and os.getenv("TERM") != "dumb")
    colour = bool(forced) and not os.environ.get("NO_COLOR")
    waiting: deque[tuple[str, Any]] = deque()

    def items() -> Iterator[Any]:
        for source in sources:
            for rows, _ in readers.read(source, read_options):
                if rows and any(map(chat.is_chat, rows.values(scorer.fields[0]))):
                    raise InputError(f"--explain shows plain texts, and {source.label} holds chats")
                for index, item in enumerate(scorer.items(rows)):
                    waiting.append((source.label, rows.pick(slice(index, index + 1))))
                    yield item

    status = 0
    with options.connect_or_start(args, COMMAND.schema.name) as client:
        model = client._model(COMMAND.schema.name, options.model_name(args))
        if model.student or model.estimator:
            raise InputError(f"--explain needs a language model, and {model.name} has no tokens")
        print(legend(colour))
        for outcome in client._stream(
            scores_of(scorer.job(items(), tokens=True)), with_errors=True
        ):
            label, row = waiting.popleft()
            where = f"{label}, {row.unit} {row.row_numbers[0]}"
            if isinstance(outcome, InputError):
                note(f"{where}: {rejects.why(row, outcome.reason, scorer.fields)}")
                status = files.REJECTS
            else:
                print(f"\n{render(row.values(scorer.fields[0])[0], outcome, where, colour)}")
    return files.REJECTS if read_options.skipped else status


def legend(colour: bool) -> str:
    if not colour:
        return f"Pieces that cost {_MARKED} bits or more are shown as [piece|bits]."
    steps = (_styled(f" {bits}+ ", shade) for bits, shade in zip(_STEPS, _SHADES[1:], strict=True))
    return f"Surprise in bits: {' '.join(steps)}"


def render(text: str, score: Score, where: str, colour: bool) -> str:
    facts = [counted(score.n_tokens, "token")]
    if score.n_tokens:
        facts.insert(0, f"perplexity {score.perplexity:,.2f}")
    if score.truncated:
        facts.append("truncated")
    shown, done = [], 0
    for piece in pieces(text, score.tokens or []):
        shown.append(_styled(text[done : piece.start], ""))
        content, done = text[piece.start : piece.end], piece.end
        if colour:
            shown.append(_styled(content, _SHADES[bisect_right(_STEPS, piece.bits)]))
        elif piece.bits >= _MARKED:
            word = content.lstrip(" ") or content
            shown.append(f"{content.removesuffix(word)}[{_styled(word, '')}|{piece.bits:.0f}]")
        else:
            shown.append(_styled(content, ""))
    if colour or not score.truncated:
        shown.append(_styled(text[done:], _FAINT if colour else ""))
    else:
        shown.append(f" [{counted(len(text) - done, 'more character')} not scored]")
    return f"{printable(where)}: {', '.join(facts)}\n{''.join(shown)}"


def pieces(text: str, tokens: Sequence[Token]) -> Iterator[Piece]:
    """Tokens, joined wherever a colour change between them would break what is drawn as one."""
    piece = None
    for token in tokens:
        (start, end), bits = token.span, -token.log_probability / math.log(2)
        if piece and (start < piece.end or start == end or _continues(text, start)):
            piece.end, piece.bits = max(piece.end, end), piece.bits + bits
            continue
        if piece:
            yield piece
        piece = Piece(start, end, bits)
    if piece:
        yield piece


def _continues(text: str, index: int) -> bool:
    """Whether this character is an accent, a skin tone or another later part of an emoji."""
    here = text[index]
    if unicodedata.category(here).startswith("M") or _JOINER in text[max(0, index - 1) : index + 1]:
        return True
    if _FLAG_LETTERS[0] <= here <= _FLAG_LETTERS[-1]:
        before = text[max(0, index - 64) : index]
        return (len(before) - len(before.rstrip(_FLAG_LETTERS))) % 2 == 1
    return "\U0001f3fb" <= here <= "\U0001f3ff" or "\U000e0020" <= here <= "\U000e007f"


def _styled(text: str, style: str) -> str:
    """Line by line, since a terminal would carry a background to its right edge."""
    lines = map(printable, text.split("\n"))
    return "\n".join(f"{style}{line}{_RESET}" if style and line else line for line in lines)
