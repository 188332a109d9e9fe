"""NLI: pairs into sequences, and logits into named probabilities."""

from collections.abc import Iterator

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.nli import LABELS, SCHEMA
from wayra_core.arrays import Array, Tensors, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed
from wayra_core.pipeline import probes, tokens, words
from wayra_core.pipeline import request as checks
from wayra_core.pipeline.template import Template
from wayra_core.pipeline.work import Task, Work
from wayra_core.tasks.nli import labels, verdict
from wayra_core.tasks.nli.passages import LONGEST_SENTENCE, Passages

_LEAST_ROOM = 8
"""The fewest premise tokens that a hypothesis must leave room for, when the premise is split."""
_KEPT_CHARACTERS = 2**21
"""Passages hold each token 11 times. Past this, they are tokenized again as their turn comes."""
_SCALE = 10_000  # relevance travels between stages as a whole number
_NEVER = -1e4
"""The logit of a class that the model lacks. JSON has no minus infinity."""
_PROBE_HYPOTHESES = ("It is windy.", "Nadie vuelve.", "É verão.", "Wind.")


class Prepare:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._encoder = words.encoder(tokenizer)
        self._template = Template(tokenizer, texts=2, token_types=spec.token_types)
        self._room = spec.window - self._template.length

    def __call__(self, request: Tensors) -> Work:
        premises, hypotheses = checks.columns(request, ["premise", "hypothesis"])
        return self.pairs(premises, hypotheses, passages=checks.flag(request, "passages"))

    def pairs(self, premises: list[str], hypotheses: list[str], *, passages: bool) -> Work:
        count = len(premises)
        # Zero-shot and grounding repeat each premise, and each hypothesis, many times.
        different, which = tokens.distinct(premises + hypotheses)
        found = tokens.encode_heads(self._encoder, different, self._room)
        starts, lengths = found.starts[which], found.lengths[which]
        rooms = self._room - lengths[count:]
        too_long = lengths[:count] > rooms
        if (refused := np.flatnonzero(too_long & (rooms < _LEAST_ROOM))).size:
            raise self._no_room(int(refused[0]))

        # A row a sequence: its layout (pair, span, relevance and number of sentences), then the
        # start and length of its premise's tokens.
        rows = np.zeros((count, 7), np.int64)
        rows[:, 0] = np.arange(count)
        rows[:, 2] = np.fromiter(map(len, premises), np.int64, count)
        rows[:, 5], rows[:, 6] = starts[:count], lengths[:count]
        ids, keep = found.ids, sum(map(len, different)) <= _KEPT_CHARACTERS
        split = too_long | ((rooms >= _LEAST_ROOM) & passages)
        if split.any():
            pairs = np.flatnonzero(split).tolist()
            more_rows, more_ids = self._passages(pairs, premises, hypotheses, rooms, len(ids), keep)
            rows = np.concatenate([rows[~split], *more_rows])
            rows, ids = rows[rows[:, 0].argsort(kind="stable")], np.concatenate([ids, *more_ids])
        second = starts[count + rows[:, 0]], lengths[count + rows[:, 0]]
        if keep or not split.any():
            sizes, gather = self._template.fill(ids, [(rows[:, 5], rows[:, 6]), second])
            return Work(sizes, np.ones_like(sizes), rows[:, 0], gather, rows[:, :5])

        def tokenize_again(chosen: Array) -> Packed:
            texts = [premises[pair][start:end] for pair, start, end in rows[chosen, :3].tolist()]
            first = tokens.encode(self._tokenizer, texts)
            both = [
                (len(ids) + first.starts, first.lengths),
                (second[0][chosen], second[1][chosen]),
            ]
            _, write = self._template.fill(np.concatenate([ids, first.ids]), both)
            return write(np.arange(len(chosen)))

        sizes = rows[:, 6] + second[1] + self._template.length
        return Work(sizes, np.ones_like(sizes), rows[:, 0], tokenize_again, rows[:, :5])

    def _passages(
        self,
        pairs: list[int],
        premises: list[str],
        hypotheses: list[str],
        rooms: Array,
        offset: int,
        keep: bool,
    ) -> tuple[list[Array], list[Array]]:
        """The rows of these pairs' passages, and the tokens to put in the pool from `offset`."""
        by_premise: dict[tuple[str, int], list[int]] = {}
        for pair in pairs:
            # Rounded down to a power of two, so that a premise is cut in a few ways at most.
            room = int(rooms[pair])
            longest = LONGEST_SENTENCE if room >= LONGEST_SENTENCE else 1 << room.bit_length() - 1
            by_premise.setdefault((premises[pair], longest), []).append(pair)
        rows, ids, work = [], [], 0
        for (premise, longest), sharing in by_premise.items():
            cut = Passages.cut(self._tokenizer, premise, longest, keep)
            starts = offset + starts_of(cut.lengths)
            ids.append(cut.ids)
            offset += len(cut.ids)
            work += int(cut.lengths.sum()) * len(sharing) + len(starts) * int(
                (self._room - rooms[sharing]).sum()
            )
            checks.check_work(work, "send fewer pairs or shorter premises", len(premises))
            for pair in sharing:
                fits = cut.lengths <= rooms[pair]
                if not fits[: len(cut.sentences)].all():
                    raise self._no_room(pair)
                share = (cut.relevance(hypotheses[pair]) * _SCALE).astype(np.int64)
                layout = np.full(len(starts), pair), cut.spans, share, cut.last - cut.first + 1
                rows.append(np.column_stack([*layout, starts, cut.lengths])[fits])
        return rows, ids

    def _no_room(self, pair: int) -> InputError:
        return InputError(
            "the hypothesis is too long: it is never cut, and must leave room for a piece of the "
            f"premise in the model's {self._room} tokens",
            pair,
        )


def reduce(spec: ModelSpec, layout: Array, values: Array) -> Tensors:
    logits = np.full((len(values), len(LABELS)), _NEVER, np.float32)
    # A two-class model's "not entailment" claims no contradiction, so it counts as neutral.
    logits[:, [LABELS.index(name) if name in LABELS else 1 for name in spec.labels]] = values
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    pair, spans, relevance, sentences = layout[:, 0], layout[:, 1:3], layout[:, 3], layout[:, 4]
    if not sentences.any():  # no premise was split
        conflict, conflict_span = np.zeros(len(pair), np.float32), np.zeros_like(spans)
    else:
        deciding, against = verdict.choose(pair, probabilities, relevance / _SCALE, sentences)
        conflict = probabilities[against, 2] * (against >= 0)
        conflict_span = spans[against] * (against >= 0)[:, None]
        logits, probabilities, spans = logits[deciding], probabilities[deciding], spans[deciding]
    return {
        "probabilities": probabilities,
        "logits": logits,
        "span": spans,
        "conflict": conflict,
        "conflict_span": conflict_span,
    }


def _probes(spec: ModelSpec, tokenizer: Tokenizer) -> Iterator[list[str]]:
    for premise, hypothesis in zip(probes.texts(spec, tokenizer), _PROBE_HYPOTHESES, strict=True):
        while len(tokenizer.encode(premise, hypothesis)) > spec.window:  # to be scored whole
            premise, hypothesis = (premise[:-4], hypothesis) if premise else ("", hypothesis[:-1])
        yield [premise, hypothesis]


def _expected(spec: ModelSpec, logits: Array) -> list[float]:
    named = dict(zip(spec.labels, np.exp(logits - np.logaddexp.reduce(logits)), strict=True))
    named.setdefault("neutral", named.get("not_entailment"))
    return [float(named.get(label, 0)) for label in LABELS]


TASK = Task(
    schema=SCHEMA,
    head="sequence",
    window=512,
    prepare=Prepare,
    layout_columns=5,
    reduce=reduce,
    probes=_probes,
    expected=_expected,
    labels=labels.recognise,
)
