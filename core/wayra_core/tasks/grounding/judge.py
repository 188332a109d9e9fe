"""Checks an answer with a *claim judge*, such as MiniCheck or FactCG.

Such a model reads a chunk of the sources and then one claim, as a single text, and gives the
probability that the chunk supports the claim. Every claim is read with every chunk. A claim scores
what its best chunk gives it, and that chunk is its evidence.
"""

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Evidence, Grounding
from wayra_core.arrays import Array, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import tokens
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
from wayra_core.tasks.grounding.sources import Sources


class ClaimJudge:
    """A checker whose sequences are a chunk's tokens and then a *suffix*, which holds a claim.

    Chunks and suffixes are tokenized apart, so each is tokenized once for all its sequences.
    """

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._format = formats.JUDGE_FORMATS[spec.format]
        self._template = Template(
            tokenizer, n_texts=1, token_types=spec.token_types, runs_per_text=2
        )
        self._budget = spec.window - self._template.n_special_tokens

    def __call__(self, case: Case) -> PreparedCheck | None:
        """Plan the sequences for one answer, or return None if it has no claims or no sources."""
        if not case.claims or not case.sources.texts:
            return None
        # A hypothesis is a claim as the model reads it, or one part of a long claim.
        claim_indices, hypotheses = zip(*case.hypotheses(), strict=True)
        suffixes = [self._encode_suffix(hypothesis) for hypothesis in hypotheses]
        suffix_lengths = np.array([len(suffix) for suffix in suffixes])
        chunk_budget = self._budget - int(suffix_lengths.max())
        if chunk_budget < MIN_SOURCE_TOKENS:
            raise InputError(
                f"claim {claim_indices[suffix_lengths.argmax()]} is too long: it must leave room "
                f"for a piece of the sources in the model's {self._budget} tokens"
            )
        chunks, chunk_tokens = self._cut_sources(case.sources.texts, chunk_budget)

        # The sequences are all the chunks with the first suffix, then all with the second, ...
        suffix, chunk = np.divmod(np.arange(len(suffixes) * len(chunks)), len(chunks))
        suffix_starts = len(chunk_tokens.ids) + starts_of(suffix_lengths)
        runs = [
            (chunk_tokens.starts[chunk], chunk_tokens.lengths[chunk]),
            (suffix_starts[suffix], suffix_lengths[suffix]),
        ]
        lengths, gather = self._template.fill(np.concatenate([chunk_tokens.ids, *suffixes]), runs)

        def verdict(logits: Array, threshold: float) -> Grounding:
            support = second_class_probability(logits).reshape(len(hypotheses), len(chunks))
            findings = []
            for index, hypothesis, scores in zip(claim_indices, hypotheses, support, strict=True):
                evidence = _evidence(case.sources, hypothesis, chunks[scores.argmax()])
                findings.append((index, Finding(float(scores.max()), evidence)))
            return case.verdict(findings, threshold)

        return PreparedCheck(Workload.for_one_item(lengths, np.ones_like(lengths), gather), verdict)

    def _cut_sources(self, texts: dict[int, str], budget: int) -> tuple[list[Chunk], tokens.Tokens]:
        """Return chunks that have at most `budget` tokens in the model's format, and the tokens."""

        def render(chunk: Chunk) -> str:
            lines = chunk if self._format.one_sentence_per_line else merge_by_source(chunk)
            return "\n".join(quote(texts, lines))

        chunk_tokens = min(self._format.chunk_tokens, budget)
        return cut_chunks(
            self._tokenizer, texts, render, chunk_tokens=chunk_tokens, max_rendered_tokens=budget
        )

    def _encode_suffix(self, hypothesis: str) -> Array:
        """Return the tokens that follow a chunk's tokens to ask about this hypothesis."""
        if self._format.claim_template is None:
            closing_token = np.array(self._tokenizer.encode("a").ids[-1:], np.int32)
            return np.concatenate([closing_token, tokens.encode(self._tokenizer, [hypothesis]).ids])
        # A text's first tokens may differ from those that it has after other text. So the suffix
        # is tokenized behind a stand-in for the chunk, whose own tokens are then dropped.
        suffix = self._format.claim_template.format(hypothesis)
        encoded = tokens.encode(self._tokenizer, ["a", "a" + suffix])
        with_stand_in = encoded.ids[encoded.lengths[0] :]
        return with_stand_in[encoded.lengths[0] :]


def _evidence(sources: Sources, hypothesis: str, chunk: Chunk) -> list[Evidence]:
    """Return a passage for each source in the chunk, first the one with the closest sentence."""
    passages = merge_by_source(chunk)
    if closest := sources.sentence_index.closest(hypothesis):
        passages.sort(key=lambda passage: passage.source != closest.source)
    return [sources.evidence(passage) for passage in passages]
