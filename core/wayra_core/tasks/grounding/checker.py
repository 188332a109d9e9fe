"""What the kinds of checker share: their contract, and how sources are cut to fit a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Grounding
from wayra_core.arrays import Array
from wayra_core.pipeline import tokens
from wayra_core.pipeline.work import Work
from wayra_core.tasks.grounding.case import Case
from wayra_core.tasks.grounding.gathering import Place
from wayra_core.tasks.nli.passages import short_sentences

LEAST_ROOM = 8
_SHRINK = 0.85


@dataclass(frozen=True, slots=True)
class PreparedCheck:
    work: Work
    verdict: Callable[[Array, float], Grounding]
    """From the model's outputs and a threshold."""


Checker = Callable[[Case], PreparedCheck | None]
"""Of a case that has sources. None if it is known to have nothing to check."""


def chunks(
    tokenizer: Tokenizer,
    texts: dict[int, str],
    write: Callable[[list[Place]], str],
    size: int,
    room: int,
) -> tuple[list[list[Place]], tokens.Tokens]:
    """All sentences, in runs of up to `size` tokens; and each run as written, within `room`."""
    while size >= 1:
        sentences = [
            Place(source, (start, end))
            for source, text in texts.items()
            for start, end in short_sentences(tokenizer, text, size).tolist()
        ]
        lengths = tokens.encode(tokenizer, quoted(texts, sentences)).lengths.tolist()
        runs: list[list[Place]] = []
        used = size + 1
        for sentence, length in zip(sentences, lengths, strict=True):
            if (used := used + length) > size:
                runs.append([])
                used = length
            runs[-1].append(sentence)
        found = tokens.encode(tokenizer, list(map(write, runs)))
        if found.lengths.max() <= room:
            return runs, found
        size = int(size * min(_SHRINK, room / found.lengths.max()))
    raise InputError(f"nothing of the sources fits the {room} tokens that the model has left")


def by_source(sentences: list[Place]) -> list[Place]:
    """Each source's sentences as one passage."""
    runs = (list(run) for _, run in groupby(sentences, lambda place: place.source))
    return [Place(run[0].source, (run[0].span[0], run[-1].span[1])) for run in runs]


def quoted(texts: dict[int, str], places: Sequence[Place]) -> list[str]:
    return [texts[place.source][slice(*place.span)] for place in places]


def second_class(logits: Array) -> Array:
    """Its probability, of two."""
    probabilities: Array = np.exp(-np.logaddexp(logits[:, 0] - logits[:, 1], 0))
    return probabilities
