"""Holding answers out, so that a checker is measured on sources that it was not trained on.

A *checker* is the model that `wayra train-checker` trains to tell whether an answer is supported by
its *sources*, which are the texts that the answer was given to draw on.
"""

from collections import defaultdict
from collections.abc import Sequence
from random import Random

import msgspec

from wayra_core.training.checker.examples import Example

HELD_OUT_SHARE = 0.2


def hold_out(answers: Sequence[Example], rng: Random) -> tuple[list[Example], list[Example]]:
    """Return the answers to train on, and those to measure on. As a rule, they share no source.

    A retriever gives one passage to many questions, so answers that are linked by their sources are
    held out together. Where nearly all are linked, some sources are held out instead. Their answers
    are then the held-out ones, although those may have other sources that are trained on.
    """
    wanted = HELD_OUT_SHARE * len(answers)
    groups = _linked_groups(answers)
    if max(map(len, groups), default=0) > (1 - HELD_OUT_SHARE / 2) * len(answers):
        groups = list(_answers_by_source(answers).values())
    rng.shuffle(groups)
    held_out: set[int] = set()
    for group in groups:
        if len(held_out) < wanted and len(held_out) + len(group) <= 2 * wanted:
            held_out.update(group)
    return (
        [answer for index, answer in enumerate(answers) if index not in held_out],
        [answer for index, answer in enumerate(answers) if index in held_out],
    )


def _answers_by_source(answers: Sequence[Example]) -> dict[bytes, list[int]]:
    by_source = defaultdict(list)
    for index, answer in enumerate(answers):
        for source in answer.sources or [""]:
            by_source[msgspec.json.encode(source)].append(index)
    return by_source


def _linked_groups(answers: Sequence[Example]) -> list[list[int]]:
    """Group the answers' indices, so that no two groups have a source in common."""
    leaders = list(range(len(answers)))

    def leader_of(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for first, *others in _answers_by_source(answers).values():
        for other in others:
            leaders[leader_of(other)] = leader_of(first)
    groups = defaultdict(list)
    for index in range(len(answers)):
        groups[leader_of(index)].append(index)
    return list(groups.values())
