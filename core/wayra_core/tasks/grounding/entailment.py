"""Uses an ordinary NLI model as a grounding checker, which needs no model trained for that.

Each claim of an answer is a hypothesis, and parts of the sources are its premises. The rules in
`Entailing` choose those pairs, and add up their results. This module connects the rules to the NLI
task, which tokenizes the pairs and reads every premise in short passages.
"""

from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Grounding
from wayra.protocol.nli import entailments
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec
from wayra_core.tasks.grounding.case import Case
from wayra_core.tasks.grounding.checker import PreparedCheck
from wayra_core.tasks.grounding.nli_rules import Entailing
from wayra_core.tasks.nli.prepare import NliPreparer
from wayra_core.tasks.nli.reduce import reduce_logits


class NliChecker:
    """A checker that asks an NLI model whether the sources entail each claim."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._spec = spec
        self._nli = NliPreparer(spec, tokenizer)

    def __call__(self, case: Case) -> PreparedCheck | None:
        """Plan the sequences for one answer, or return None if it has no claims."""
        if not case.claims:
            return None
        rules = Entailing(case)
        pairs = list(rules.pairs())
        premises = [premise for premise, _ in pairs]
        hypotheses = [hypothesis for _, hypothesis in pairs]
        try:
            work = self._nli.prepare_pairs(premises, hypotheses, always_split=True)
        except InputError as error:
            if error.index is None:
                raise
            # A pair's index means nothing to the caller, so the message names its claim and source.
            raise InputError(rules.blame(error, error.index)) from None

        def verdict(logits: Array, threshold: float) -> Grounding:
            results = entailments(reduce_logits(self._spec, work.layout, logits))
            return rules.verdict(results, threshold)

        return PreparedCheck(work, verdict)
