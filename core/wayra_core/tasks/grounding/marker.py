"""Checks an answer with a *token marker*, such as Wayra's own checker or LettuceDetect.

Such a model reads a pair of texts: a *prompt*, which holds the sources and the question, and the
answer. It gives each token of the answer the probability of being unsupported. A claim scores what
its least supported token does. Wayra's own checkers have a third class, for words that claim
nothing, and a statement that has only such words is reported as unchecked.

Usually one sequence holds everything. If not, the sources are spread over several prompts, the
answer is cut into *parts*, and every part is read with every prompt. A token is then supported if
any prompt supports it.
"""

from dataclasses import replace
from functools import cache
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
)
from wayra_core.tasks.grounding.chunking import Chunk, cut_chunks, merge_by_source, quote


class TokenMarker:
    """A checker whose sequences each pair one prompt with one part of the answer."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._encode_pair = word_lookup.fastest_pair_encoder(tokenizer)
        self._write_prompt = formats.MARKER_PROMPTS[spec.format]
        self._template = Template(tokenizer, n_texts=2, token_types=spec.token_types)
        self._budget = spec.window - self._template.n_special_tokens
        self._labels = spec.labels

    def __call__(self, case: Case) -> PreparedCheck | None:
        """Plan the sequences for one answer, or return None if the model has nothing to say.

        Cutting an answer into claims takes time, and where one sequence holds everything, the
        claims are not needed until the model has answered. So `case.claims` is read here only if
        the answer must be cut into parts.
        """
        # Without sources nothing is supported, but the model may find that nothing is claimed.
        needs_model = bool(case.sources.texts) or formats.NO_CLAIM in self._labels
        if not (needs_model and case.answer.text.strip()):
            return None

        whole_prompt = self._write_prompt(list(case.sources.texts.values()), case.question)
        prompts, answer = self._encode_pair(whole_prompt, case.answer.text)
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
        def closest_evidence() -> list[list[Evidence]]:
            """Do what needs no logits. The runner may call this while it waits for the model."""
            return [_closest_evidence(case, claim.plain_text) for claim in case.claims]

        def verdict(logits: Array, threshold: float) -> Grounding:
            # The logits are those of all the sequences' tokens. Each sequence ends with its part.
            part_ends = lengths.cumsum() - self._template.n_trailing_tokens
            answer_logits = logits[concat_ranges(part_ends - part_lengths, part_lengths)]
            support, no_claim = self._read_logits(answer_logits, n_prompts)
            findings = []
            for index, own in enumerate(_tokens_of_claims(case, answer)):
                span = case.claims[index].span
                marked = _MarkedClaim(case.answer.text, span, answer.spans[own], support[own])
                finding = Finding(
                    score=float(support[own].min(initial=1)),
                    evidence=closest_evidence()[index],
                    unsupported_spans=marked.unsupported_spans,
                    claims_nothing=marked.every_word_has(no_claim[own] > 0.5),
                )
                findings.append((index, finding))
            return case.verdict(findings, threshold)

        work = Workload.for_one_item(lengths, n_outputs=lengths, gather=gather)
        return PreparedCheck(replace(work, background_tasks=[closest_evidence]), verdict)

    def _read_logits(self, logits: Array, n_prompts: int) -> tuple[Array, Array]:
        """Return each token's probability of not being unsupported, and of claiming nothing."""
        logits = logits.astype(np.float64).reshape(n_prompts, -1, len(self._labels))
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
        # What one prompt supports is supported, whatever the other prompts lack.
        support = 1 - probabilities[..., self._labels.index(formats.UNSUPPORTED)].min(axis=0)
        if formats.NO_CLAIM not in self._labels:
            return support, np.zeros_like(support)
        return support, probabilities[..., self._labels.index(formats.NO_CLAIM)].mean(axis=0)

    def _split_answer(self, case: Case, answer: tokens.Tokens, prompt_length: int) -> Array:
        """Return the token at which each part of the answer begins, and then the answer's end.

        A part may take half of a sequence, or more if the whole prompt leaves more. It ends where
        a claim begins, if one does in its second half.
        """
        max_part_tokens = max(self._budget // 2, self._budget - prompt_length)
        claim_starts = np.array([own.start for own in _tokens_of_claims(case, answer)])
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


class _MarkedClaim(NamedTuple):
    """One claim's tokens, with their spans in the text that the model read, and their support."""

    text: str
    span: Span
    token_spans: Array
    support: Array

    def every_word_has(self, holds: Array) -> bool:
        """Say whether something holds for some token, and for all with a letter or a digit."""
        if not holds.any():
            return False
        others = "".join(self.text[start:end] for start, end in self.token_spans[~holds].tolist())
        return not any(map(str.isalnum, others))

    def unsupported_spans(self, threshold: float) -> list[Span]:
        """Return the span of each run of tokens whose support is below the threshold.

        The spans are trimmed to the claim and of white space, and then widened to whole words.
        Those that only white space divides are joined. If none is left, the claim's is used.
        """
        claim_start, claim_end = self.span
        is_unsupported = self.support.astype(np.float32) < threshold
        run_edges = np.flatnonzero(np.diff(is_unsupported, prepend=False, append=False))
        spans: list[Span] = []
        for first, stop in run_edges.reshape(-1, 2):
            start = max(int(self.token_spans[first, 0]), claim_start)
            end = min(int(self.token_spans[stop - 1, 1]), claim_end)
            last_end = spans[-1][1] if spans else claim_start
            stripped = self.text[start:end].strip()
            if not stripped or end <= last_end:
                continue
            start = self.text.index(stripped, start)
            end = start + len(stripped)
            while start > last_end and self._is_within_word(start):
                start -= 1
            while end < claim_end and self._is_within_word(end):
                end += 1
            if spans and not self.text[last_end:start].strip():
                start, _ = spans.pop()
            spans.append((start, end))
        return spans or [self.span]

    def _is_within_word(self, position: int) -> bool:
        return self.text[position - 1 : position + 1].isalnum()


def _closest_evidence(case: Case, claim: str) -> list[Evidence]:
    """Return the sentence that shares most words with a claim, since a marker names no evidence."""
    closest = case.sources.sentence_index.closest(claim)
    return [case.sources.evidence(closest, judged=False)] if closest else []


def _tokens_of_claims(case: Case, answer: tokens.Tokens) -> list[slice]:
    """Find the tokens that overlap each claim."""
    firsts = answer.spans[:, 1].searchsorted([claim.span[0] for claim in case.claims], "right")
    stops = answer.spans[:, 0].searchsorted([claim.span[1] for claim in case.claims])
    return list(map(slice, firsts.tolist(), stops.tolist()))
