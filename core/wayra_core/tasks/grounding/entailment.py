"""An NLI model as a checker. A client asks the same pairs of a server that has no `grounding`."""

from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Grounding
from wayra.protocol.nli import entailments
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec
from wayra_core.tasks import nli
from wayra_core.tasks.grounding.case import Case
from wayra_core.tasks.grounding.checker import PreparedCheck
from wayra_core.tasks.grounding.rules.entailing import Entailing


class ByEntailment:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._spec, self._prepare = spec, nli.Prepare(spec, tokenizer)

    def __call__(self, case: Case) -> PreparedCheck | None:
        if not case.checked:
            return None
        entailing = Entailing(case)
        premises, hypotheses = map(list, zip(*entailing.pairs(), strict=True))
        try:
            work = self._prepare.pairs(premises, hypotheses, passages=True)
        except InputError as error:
            if error.index is None:
                raise
            raise InputError(entailing.blame(error, error.index)) from None

        def verdict(logits: Array, threshold: float) -> Grounding:
            verdicts = entailments(nli.reduce(self._spec, work.layout, logits))
            return entailing.verdict(verdicts, threshold)

        return PreparedCheck(work, verdict)
