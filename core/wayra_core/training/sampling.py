"""Drawing a budget of text evenly from all inputs in one pass, and holding some of it out.

This is the first step of `wayra distill`, which trains a small model on the sample. The *budget* is
the sample's size in bytes. A long text is cut into *pieces*. Each piece gets a random *key*, and
those with the lowest keys are kept. A new piece is looked at only if its key is under the highest
that was kept, so memory stays near the budget however large the inputs are.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wayra.corpus.read import readers
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol import chat
from wayra.terminal import note, progress_bar

MOST_READ = 10**10
"""If the inputs have more bytes than this, the same share of each file is read, from its start."""
_PIECE = 2_000, 30_000
"""The lower and the upper bound on the limit for a piece's length, in characters."""
_LEAST_TEXTS = 500
"""Within those bounds, pieces are made short enough for the budget to hold this many."""
_TEXT_COST = 64
"""Bytes that each text counts for at least, so that very short ones don't fill the memory."""
_HELD_OUT, _ENOUGH_HELD_OUT, _MOST_HELD_OUT = 0.04, 1000, 0.15
"""4% of the texts are held out. A small sample gives more: up to 1,000 texts, but at most 15%."""
_OPENING = 300
"""Texts count as opening alike if they agree in this many first characters."""


@dataclass(frozen=True, slots=True)
class Example:
    """One sampled text, with what its row says of it."""

    text: bytes
    group: Any = None
    """The row's value of the field by which results are broken down, if there is one."""
    value: Any = None
    """What the student learns to predict, if that is not a teacher's score."""
    family: bytes = b""
    """A hash of the opening of the text that this is a piece of. It is empty for a whole text."""


class Sample(NamedTuple):
    """The examples to train on, and those that are held out to measure on."""

    training: list[Example]
    held_out: list[Example]


def draw(
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    text: Field,
    by: Field | None,
    learnt: Field | None,
    budget: int,
    seed: int,
    quiet: bool,
) -> list[Example]:
    """Return a random sample of distinct texts, of about `budget` bytes, in random order.

    `text`, `by` and `learnt` are the rows' fields for an example's `text`, `group` and `value`.
    Rows that have no text, or lack a `learnt` field that was asked for, are counted and skipped.
    """
    rng = np.random.default_rng(seed)
    longest = min(max(budget // _LEAST_TEXTS, _PIECE[0]), _PIECE[1])
    held: dict[bytes, tuple[float, Example]] = {}
    threshold, size, unusable = 1.0, 0, 0
    for rows in _runs(sources, replace(read_options, fields_only=True), quiet):
        others = (rows.values(each) if each else [None] * len(rows) for each in (by, learnt))
        for whole, group, value, first_key in zip(
            map(chat.prose, rows.values(text)), *others, rng.random(len(rows)).tolist(), strict=True
        ):
            if not isinstance(whole, str) or (learnt and _is_missing(value)):
                unusable += 1
                continue
            # A field's value is of the whole text, whose start stands for it.
            pieces = [whole[: _PIECE[1]]] if learnt else _pieces(whole, longest)
            family = _opening(whole) if pieces[1:] else b""
            for number, piece in enumerate(pieces):
                key = rng.random() if number else first_key
                if key < threshold and piece.strip():
                    encoded = piece.encode(errors="replace")
                    size += 0 if encoded in held else max(len(encoded), _TEXT_COST)
                    held.setdefault(encoded, (key, Example(encoded, group, value, family)))
            if size > budget * 1.25:
                held, threshold, size = _lowest(held, budget)
    if unusable:
        lacking = f'text or no "{learnt.path}"' if learnt else "text"
        note(f"passed over the rows that have no {lacking}: {unusable:,}")
    return [example for _, example in _lowest(held, budget)[0].values()]


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value is ABSENT or value != value


def _runs(
    sources: Sequence[Source], read_options: readers.ReadOptions, quiet: bool
) -> Iterator[Rows]:
    """Yield the inputs' rows in batches, within `MOST_READ`, and show the progress."""
    sizes = [source.size for source in sources]
    share = min(MOST_READ / max(sum(filter(None, sizes)), 1), 1)
    if share < 1:
        note(f"sampling from the first {100 * share:.2g}% of each file")
    with progress_bar([size and round(size * share) for size in sizes], quiet=quiet) as bar:
        bar.set_description("sampling")
        for source in sources:
            done = 0.0
            for rows, offset in readers.read(source, read_options):
                yield rows
                bar.update(offset - done)
                if (done := offset) > share * (source.size or math.inf):
                    break


def _pieces(text: str, longest: int) -> list[str]:
    """Cut a text into nearly equal pieces of at most `longest` characters."""
    if len(text) <= longest:
        return [text]
    size = math.ceil(len(text) / math.ceil(len(text) / longest))
    return [text[start : start + size] for start in range(0, len(text), size)]


def _lowest(
    held: dict[bytes, tuple[float, Example]], budget: int
) -> tuple[dict[bytes, tuple[float, Example]], float, int]:
    """Return the entries of lowest key that fill the budget, the next key, and their size."""
    kept: dict[bytes, tuple[float, Example]] = {}
    size = 0
    for text, entry in sorted(held.items(), key=lambda each: each[1][0]):
        if size >= budget:
            return kept, entry[0], size
        kept[text], size = entry, size + max(len(text), _TEXT_COST)
    return kept, 1.0, size


def _opening(text: str) -> bytes:
    """Hash the start of a text, ignoring case and white space."""
    words = text[: 8 * _OPENING].casefold().split()
    return hashlib.blake2s("".join(words)[:_OPENING].encode(errors="replace")).digest()


def split(examples: list[Example]) -> Sample:
    """Hold some of the examples out.

    A text's pieces stay together, and so do texts that open alike. If nothing could be held out
    that way, the pieces of a text may be parted.
    """
    families = defaultdict(list)
    for each in examples:
        key = each.family or _opening(each.text[: 32 * _OPENING].decode(errors="ignore"))
        families[key].append(each)
    total = len(examples)
    room = max(total * _HELD_OUT, min(_ENOUGH_HELD_OUT, total * _MOST_HELD_OUT))
    training: list[Example] = []
    held_out: list[Example] = []
    for family in families.values():
        (held_out if len(held_out) + len(family) <= room else training).extend(family)
    if not held_out and any(each.family for each in examples):  # a few books
        return split([replace(each, family=b"") for each in examples])
    return Sample(training, held_out)
