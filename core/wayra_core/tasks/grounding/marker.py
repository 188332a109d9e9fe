"""Checks an answer with a *token marker*, such as LettuceDetect.

Such a model reads a pair of texts: a *prompt*, which holds the sources and the question, and the
answer. It gives each token of the answer the probability of being unsupported. A claim scores what
its least supported token does, and the answer's confidence is the product of its claims' scores.

Usually one sequence holds everything. If not, the sources are spread over several prompts, the
answer is cut into *parts*, and every part is read with every prompt. A token is then supported if
any prompt supports it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Evidence, Grounding
from wayra.protocol.schema import Span
from wayra_core.arrays import Array, concat_ranges
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import tokens, word_lookup
from wayra_core.pipeline.task import Workload
from wayra_core.pipeline.template import Template
from wayra_core.tasks.grounding import formats
from wayra_core.tasks.grounding.case import Case, Finding
from wayra_core.tasks.grounding.checker import (
    MIN_SOURCE_TOKENS,
    PreparedCheck,
    second_class_probability,
)
from wayra_core.tasks.grounding.chunking import Chunk, cut_chunks, merge_by_source, quote

_MAX_REFUSAL_CHARACTERS = 300
"""A shorter answer may well be a refusal, which has no claims."""
_TYPICAL_CHARACTERS_PER_TOKEN = 4


class _ClaimLocation(NamedTuple):
    """Where a claim lies in the answer's characters and in its tokens."""

    span: Span
    tokens: slice


class TokenMarker:
    """A checker whose sequences each pair one prompt with one part of the answer."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._encode_pair = word_lookup.fastest_pair_encoder(tokenizer)
        self._write_prompt = formats.MARKER_PROMPTS[spec.format]
        self._template = Template(tokenizer, n_texts=2, token_types=spec.token_types)
        self._budget = spec.window - self._template.n_special_tokens
        self._second_class_is_unsupported = spec.labels.index("unsupported") == 1

    def __call__(self, case: Case) -> PreparedCheck | None:
        """Plan the sequences for one answer, or return None if it is known to have no claims.

        Cutting an answer into claims takes time, and where one sequence holds everything, the
        claims are not needed until the model has answered. So `case.claims` is read here only if
        that is cheap beside tokenizing the sources, or if the answer must be cut into parts.
        """
        is_short = len(case.answer.strip()) < _MAX_REFUSAL_CHARACTERS
        has_long_sources = case.sources.size > _TYPICAL_CHARACTERS_PER_TOKEN * self._budget
        if (is_short or has_long_sources) and not case.claims:
            return None

        whole_prompt = self._write_prompt(list(case.sources.texts.values()), case.question)
        prompts, answer = self._encode_pair(whole_prompt, case.answer)
        if len(prompts.ids) + len(answer.ids) <= self._budget:
            return self._plan(case, prompts, answer, np.array([0, len(answer.ids)]))

        if not case.claims:
            return None
        part_offsets = self._split_answer(case, answer, len(prompts.ids))
        prompt_budget = self._budget - int(np.diff(part_offsets).max())
        if len(prompts.ids) > prompt_budget:
            prompts = self._split_sources(case, prompt_budget)
        return self._plan(case, prompts, answer, part_offsets)

    def _plan(
        self, case: Case, prompts: tokens.Tokens, answer: tokens.Tokens, part_offsets: Array
    ) -> PreparedCheck:
        """Pair every prompt with every part. The parts begin and end at `part_offsets`."""
        n_prompts = len(prompts.lengths)
        n_parts = len(part_offsets) - 1
        # The sequences are all the parts with the first prompt, then all with the second, ...
        prompt, part = np.divmod(np.arange(n_prompts * n_parts), n_parts)
        part_lengths = np.diff(part_offsets)[part]
        runs = [
            (prompts.starts[prompt], prompts.lengths[prompt]),
            (len(prompts.ids) + part_offsets[part], part_lengths),
        ]
        ids = np.concatenate([prompts.ids, answer.ids])
        lengths, gather = self._template.fill(ids, runs, head="token")

        @cache
        def analyse_claims() -> list[tuple[_ClaimLocation, list[Evidence]]]:
            """Do what needs no logits. The runner may call this while it waits for the model."""
            evidence = [_closest_evidence(case, claim.hypothesis) for claim in case.claims]
            return list(zip(_locate_claims(case, answer), evidence, strict=True))

        def verdict(logits: Array, threshold: float) -> Grounding:
            # The logits are those of all the sequences' tokens. Each sequence ends with its part.
            part_ends = lengths.cumsum() - self._template.n_trailing_tokens
            answer_logits = logits[concat_ranges(part_ends - part_lengths, part_lengths)]
            # What one prompt supports is supported, whatever the other prompts lack.
            support = self._support(answer_logits).reshape(n_prompts, -1).max(axis=0)
            findings = [
                _finding(case.answer, location, evidence, answer.spans, support)
                for location, evidence in analyse_claims()
            ]
            return case.verdict(enumerate(findings), threshold, combine_scores=math.prod)

        work = Workload.for_one_item(lengths, n_outputs=lengths, gather=gather)
        return PreparedCheck(replace(work, background_tasks=[analyse_claims]), verdict)

    def _support(self, logits: Array) -> Array:
        """Return the probability that each token is supported."""
        probabilities = second_class_probability(logits)
        return 1 - probabilities if self._second_class_is_unsupported else probabilities

    def _split_answer(self, case: Case, answer: tokens.Tokens, prompt_length: int) -> Array:
        """Return the token at which each part of the answer begins, and then the answer's end.

        A part may take half of a sequence, or more if the whole prompt leaves more. It ends where
        a claim begins, if one does in its second half.
        """
        max_part_tokens = max(self._budget // 2, self._budget - prompt_length)
        claim_starts = np.array([claim.tokens.start for claim in _locate_claims(case, answer)])
        offsets = [0]
        while len(answer.ids) - offsets[-1] > max_part_tokens:
            earliest = offsets[-1] + max_part_tokens // 2
            latest = offsets[-1] + max_part_tokens
            candidates = claim_starts[(claim_starts > earliest) & (claim_starts <= latest)]
            offsets.append(int(candidates[-1]) if candidates.size else latest)
        return np.array([*offsets, len(answer.ids)])

    def _split_sources(self, case: Case, prompt_budget: int) -> tokens.Tokens:
        """Spread the sources over prompts of at most `prompt_budget` tokens, and tokenize those."""
        texts = case.sources.texts
        empty_prompt = self._write_prompt([""], case.question)
        overhead = len(tokens.encode(self._tokenizer, [empty_prompt]).ids)
        source_budget = prompt_budget - overhead
        if source_budget < max(MIN_SOURCE_TOKENS, prompt_budget // 4):
            raise InputError(
                f"the question is too long: with the prompt it has {overhead:,} tokens, which "
                f"leaves the sources too little of the {prompt_budget:,} beside the answer"
            )

        def render(chunk: Chunk) -> str:
            return self._write_prompt(quote(texts, merge_by_source(chunk)), case.question)

        _, prompts = cut_chunks(
            self._tokenizer,
            texts,
            render,
            chunk_tokens=source_budget,
            max_rendered_tokens=prompt_budget,
        )
        return prompts


def _closest_evidence(case: Case, claim: str) -> list[Evidence]:
    """Return the sentence that shares most words with a claim, since a marker names no evidence."""
    closest = case.sources.sentence_index.closest(claim)
    return [case.sources.evidence(closest[0], judged=False)] if closest else []


def _locate_claims(case: Case, answer: tokens.Tokens) -> list[_ClaimLocation]:
    """Find the tokens that overlap each claim."""
    spans = []
    line_start = 0
    for claim in case.claims:
        if claim.span is not None:
            spans.append(claim.span)
        else:  # claims that the caller made are read as the lines of one answer
            spans.append((line_start, line_start + len(claim.text)))
            line_start += len(claim.text) + 1
    first_tokens = answer.spans[:, 1].searchsorted([start for start, _ in spans], "right")
    stop_tokens = answer.spans[:, 0].searchsorted([end for _, end in spans])
    return [
        _ClaimLocation(span, slice(first, stop))
        for span, first, stop in zip(
            spans, first_tokens.tolist(), stop_tokens.tolist(), strict=True
        )
    ]


def _finding(
    answer: str, claim: _ClaimLocation, evidence: list[Evidence], token_spans: Array, support: Array
) -> Finding:
    """Score one claim, given the span and the support of every token of the answer."""
    claim_support = support[claim.tokens]
    find_spans: Callable[[float], list[Span]] = partial(
        _unsupported_spans, answer, claim.span, token_spans[claim.tokens], claim_support
    )
    return Finding(float(claim_support.min(initial=1)), evidence, unsupported_spans=find_spans)


def _unsupported_spans(
    answer: str, claim_span: Span, token_spans: Array, support: Array, threshold: float
) -> list[Span]:
    """Return the span of each run of a claim's tokens whose support is below the threshold.

    The spans are trimmed to the claim, and of white space. If none is left, the claim's is used.
    """
    claim_start, claim_end = claim_span
    is_unsupported = support.astype(np.float32) < threshold
    run_edges = np.flatnonzero(np.diff(is_unsupported, prepend=False, append=False))
    spans = []
    for first, stop in run_edges.reshape(-1, 2):
        start = max(int(token_spans[first, 0]), claim_start)
        end = min(int(token_spans[stop - 1, 1]), claim_end)
        text = answer[start:end]
        stripped = text.strip()
        if stripped:
            start += text.index(stripped)
            spans.append((start, start + len(stripped)))
    return spans or [claim_span]
