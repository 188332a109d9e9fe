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
from wayra_core.arrays import Array, ranges
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import tokens, words
from wayra_core.pipeline.template import Template
from wayra_core.pipeline.work import Work
from wayra_core.tasks.grounding import checker, formats
from wayra_core.tasks.grounding.case import Case, Finding
from wayra_core.tasks.grounding.gathering import Place
from wayra_core.tasks.grounding.sources import Sources

_REFUSAL_CHARACTERS, _CHARACTERS_A_TOKEN = 300, 4


class Marker:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._prompt = tokenizer, formats.PROMPTS[spec.format]
        self._template = Template(tokenizer, texts=2, token_types=spec.token_types)
        self._room = spec.window - self._template.length
        self._encode = words.pair_encoder(tokenizer)
        self._marked = spec.labels.index("unsupported")

    def __call__(self, case: Case) -> checker.PreparedCheck | None:
        """Every part of the answer is read with every part of the sources.

        Where one pass holds it all, the claims are not needed until the model has answered.
        """
        short = len(case.answer.strip()) < _REFUSAL_CHARACTERS
        if (short or case.sources.size > _CHARACTERS_A_TOKEN * self._room) and not case.checked:
            return None  # which was cheap to learn, beside reading the sources
        whole = self._prompt(list(case.sources.texts.values()), case.question)
        prompts, answer = self._encode(whole, case.answer)
        edges = np.array([0, len(answer.ids)])
        if len(prompts.ids) + len(answer.ids) > self._room:
            if not case.checked:
                return None
            first = np.array([own.start for _, own in _places(case, answer)])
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
        def claims() -> list[tuple[list[Evidence], tuple[Span, slice]]]:
            closest = (_closest(case.sources, each.hypothesis) for each in case.checked)
            return list(zip(closest, _places(case, answer), strict=True))

        def verdict(logits: Array, threshold: float) -> Grounding:
            read = ranges(lengths.cumsum() - self._template.tail - sizes[part], sizes[part])
            marked = checker.second_class(logits[read])
            # What one part of the sources supports is supported, whatever the others lack.
            support = (1 - marked if self._marked else marked).reshape(passes, -1).max(axis=0)
            findings = (
                Finding(
                    float(support[own].min(initial=1)),
                    evidence,
                    marks=partial(_marks, case.answer, span, answer.spans[own], support[own]),
                )
                for evidence, (span, own) in claims()
            )
            return case.verdict(enumerate(findings), threshold, math.prod)

        work = replace(Work.of(lengths, lengths, gather), background_tasks=[claims])
        return checker.PreparedCheck(work, verdict)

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


def _closest(sources: Sources, claim: str) -> list[Evidence]:
    return [sources.evidence(each, judged=False) for each in sources.gatherer.closest(claim)[:1]]


def _places(case: Case, answer: tokens.Tokens) -> Iterator[tuple[Span, slice]]:
    """Each claim's characters and tokens. Ready-made ones are read as the lines of one answer."""
    lines = pairwise(accumulate((len(each.text) + 1 for each in case.checked), initial=0))
    spans = [each.span or (a, b - 1) for each, (a, b) in zip(case.checked, lines, strict=True)]
    first = answer.spans[:, 1].searchsorted([start for start, _ in spans], "right")
    last = answer.spans[:, 0].searchsorted([end for _, end in spans])
    return zip(spans, map(slice, first.tolist(), last.tolist()), strict=True)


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
