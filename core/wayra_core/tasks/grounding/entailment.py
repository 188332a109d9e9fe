"""Checks an answer with an ordinary NLI model.

Each claim is a hypothesis, and each source a premise, which the NLI task reads in short passages. A
claim scores what its best passage gives it, and that passage is its evidence.

This is one kind of *checker* for grounding. It is given a `Case`, which is an answer cut into
claims, with its sources. It returns the sequences for the model to read, and a function that makes
the answer's verdict of their logits.
"""

from itertools import product

from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Grounding
from wayra.protocol.nli import Entailment, entailments
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec
from wayra_core.tasks.grounding.case import Case, Finding
from wayra_core.tasks.grounding.checker import PreparedCheck
from wayra_core.tasks.grounding.sentence_index import SourceSpan
from wayra_core.tasks.grounding.sources import Sources
from wayra_core.tasks.nli.prepare import NliPreparer
from wayra_core.tasks.nli.reduce import reduce_logits


class NliChecker:
    """A checker that asks an NLI model whether the sources entail each claim."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._spec = spec
        self._nli = NliPreparer(spec, tokenizer)

    def __call__(self, case: Case) -> PreparedCheck | None:
        """Plan the sequences for one answer, or return None if it has no claims or no sources."""
        texts = case.sources.texts
        if not case.claims or not texts:
            return None
        hypotheses = list(case.hypotheses())
        pairs = list(product(texts, hypotheses))
        try:
            work = self._nli.prepare_pairs(
                [texts[source] for source, _ in pairs],
                [hypothesis for _, (_, hypothesis) in pairs],
                always_split=True,
            )
        except InputError as error:
            if error.index is None:
                raise
            # A pair's index means nothing to the caller, so the message names its claim and source.
            source, (claim_index, _) = pairs[error.index]
            raise InputError(
                f"claim {claim_index} against source {source}: {error.reason}"
            ) from None

        def verdict(logits: Array, threshold: float) -> Grounding:
            results = entailments(reduce_logits(self._spec, work.layout, logits))
            findings = []
            for position, (claim_index, _) in enumerate(hypotheses):
                by_source = dict(zip(texts, results[position :: len(hypotheses)], strict=True))
                findings.append((claim_index, _finding(case.sources, by_source)))
            return case.verdict(findings, threshold)

        return PreparedCheck(work, verdict)


def _finding(sources: Sources, by_source: dict[int, Entailment]) -> Finding:
    """Take the source that best entails a hypothesis, and the one that most contradicts it."""
    best = max(by_source, key=lambda source: by_source[source].entailment)
    evidence = sources.evidence(SourceSpan(best, by_source[best].span))
    finding = Finding(by_source[best].entailment, [evidence])
    conflicts = {source: result.conflict for source, result in by_source.items() if result.conflict}
    if conflicts:
        worst = max(conflicts, key=lambda source: conflicts[source].contradiction)
        finding.conflict = sources.evidence(SourceSpan(worst, conflicts[worst].span))
    return finding
