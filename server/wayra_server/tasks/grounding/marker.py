"""Token markers, which read sources and answer at once and mark its unsupported tokens."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Evidence, Grounding
from wayra.protocol.schema import Span
from wayra.text.grounding.case import Case, Finding
from wayra.text.grounding.gathering import Place
from wayra_server.arrays import Array, ranges, starts_of
from wayra_server.manifest import ModelSpec
from wayra_server.pipeline import tokens, words
from wayra_server.pipeline.template import Template
from wayra_server.pipeline.work import Work
from wayra_server.tasks.grounding import checker, formats


class Marker:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._prompt = tokenizer, formats.PROMPTS[spec.format]
        self._template = Template(tokenizer, texts=2, token_types=spec.token_types)
        self._room = spec.window - self._template.length
        self._encoder = words.encoder(tokenizer)
        self._marked = spec.labels.index("unsupported")

    def __call__(self, case: Case) -> checker.Reading:
        """Every part of the answer is read with every part of the sources."""
        answer = tokens.encode(self._tokenizer, [case.answer], spans=True)
        spans = _spans(case)
        first = answer.spans[:, 1].searchsorted(spans[:, 0], "right")
        last = answer.spans[:, 0].searchsorted(spans[:, 1])
        whole = self._prompt(list(case.sources.texts.values()), case.question)
        prompts, edges = self._encoder([whole]), np.array([0, len(answer.ids)])
        if len(prompts.ids) + len(answer.ids) > self._room:
            edges = self._parts(len(answer.ids), first, max(self._room - len(prompts.ids), 0))
            if len(prompts.ids) > (room := self._room - int(np.diff(edges).max())):
                prompts = self._passes(case, room)
        passes, sizes = len(prompts.lengths), np.diff(edges)
        prompt, part = np.divmod(np.arange(passes * len(sizes)), len(sizes))
        texts = (
            (prompts.starts[prompt], prompts.lengths[prompt]),
            (len(prompts.ids) + edges[part], sizes[part]),
        )
        lengths, gather = self._template.fill(
            np.concatenate([prompts.ids, answer.ids]), texts, "token"
        )

        @cache
        def closest() -> list[list[Evidence]]:
            places = (case.sources.gatherer.closest(each.hypothesis)[:1] for each in case.checked)
            return [[case.sources.evidence(each, judged=False) for each in one] for one in places]

        def verdict(logits: Array, threshold: float) -> Grounding:
            own = ranges(
                starts_of(lengths) + lengths - self._template.tail - sizes[part], sizes[part]
            )
            marked = checker.second_class(logits[own])
            # What one part of the sources supports is supported, whatever the others lack.
            support = (1 - marked if self._marked else marked).reshape(passes, -1).max(axis=0)
            findings = (
                Finding(
                    float(support[a:b].min(initial=1)),
                    evidence,
                    marks=partial(_marks, case.answer, span, answer.spans[a:b], support[a:b]),
                )
                for evidence, span, a, b in zip(closest(), spans.tolist(), first, last, strict=True)
            )
            return case.verdict(enumerate(findings), threshold, math.prod)

        work = replace(Work.of(lengths, lengths, gather), meanwhile=[closest])
        return checker.Reading(work, verdict)

    def _parts(self, length: int, claims: Array, free: int) -> Array:
        """The answer's edges in tokens, between claims where those are short enough."""
        most, edges = max(self._room // 2, free), [0]
        while length - edges[-1] > most:
            within = claims[(claims > edges[-1] + most // 2) & (claims <= edges[-1] + most)]
            edges.append(int(within[-1]) if within.size else edges[-1] + most)
        return np.array([*edges, length])

    def _passes(self, case: Case, room: int) -> tokens.Tokens:
        texts = case.sources.texts
        frame = len(tokens.encode(self._tokenizer, [self._prompt([""], case.question)]).ids)
        if room - frame < max(checker.LEAST_ROOM, room // 4):
            raise InputError(
                f"the question is too long: with the prompt it has {frame:,} tokens, which leaves "
                f"the sources too little of the {room:,} beside the answer"
            )

        def write(run: list[Place]) -> str:
            return self._prompt(checker.quoted(texts, checker.by_source(run)), case.question)

        return checker.chunks(self._tokenizer, texts, write, room - frame, room)[1]


def _spans(case: Case) -> Array:
    """Ready-made claims are read as the lines of one answer."""
    lines = pairwise(accumulate((len(each.text) + 1 for each in case.checked), initial=0))
    return np.array(
        [each.span or (a, b - 1) for each, (a, b) in zip(case.checked, lines, strict=True)]
    )


def _marks(answer: str, claim: Span, spans: Array, support: Array, threshold: float) -> list[Span]:
    def trimmed(runs: Array) -> Iterator[Span]:
        for first, last in runs.reshape(-1, 2):
            start, end = max(int(spans[first, 0]), claim[0]), min(int(spans[last - 1, 1]), claim[1])
            if kept := (text := answer[start:end]).strip():
                yield (start := start + text.index(kept)), start + len(kept)

    marked = support.astype(np.float32) < threshold
    return list(trimmed(np.flatnonzero(np.diff(marked, prepend=False, append=False)))) or [
        (claim[0], claim[1])
    ]
