"""Claim judges, which read a chunk of the sources and one claim as a single text."""

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Grounding
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import tokens
from wayra_core.pipeline.template import Template
from wayra_core.pipeline.work import Work
from wayra_core.tasks.grounding import checker, formats
from wayra_core.tasks.grounding.case import Case, Finding
from wayra_core.tasks.grounding.gathering import Place


class Judge:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._format = tokenizer, formats.JUDGES[spec.format]
        self._template = Template(tokenizer, texts=1, token_types=spec.token_types, runs=2)
        self._room = spec.window - self._template.length

    def __call__(self, case: Case) -> checker.PreparedCheck | None:
        if not case.checked:
            return None
        claims, hypotheses = zip(*case.hypotheses(), strict=True)
        endings = [self._ending(each) for each in hypotheses]
        sizes, prose = np.array(list(map(len, endings))), case.sources.prose
        if (room := self._room - int(sizes.max())) < checker.LEAST_ROOM:
            raise InputError(
                f"claim {claims[sizes.argmax()]} is too long: it must leave room for a piece of "
                f"the sources in the model's {self._room} tokens"
            )

        def write(run: list[Place]) -> str:
            lines = run if self._format.sentence_a_line else checker.by_source(run)
            return "\n".join(checker.quoted(prose, lines))

        size = min(self._format.chunk, room)
        runs, found = checker.chunks(self._tokenizer, prose, write, size, room)
        claim, chunk = np.divmod(np.arange(len(endings) * len(runs)), len(runs))
        starts = len(found.ids) + sizes.cumsum() - sizes
        lengths, gather = self._template.fill(
            np.concatenate([found.ids, *endings]),
            [(found.starts[chunk], found.lengths[chunk]), (starts[claim], sizes[claim])],
        )

        def finding(hypothesis: str, scores: Array) -> Finding:
            """The passage with the claim's closest sentence comes first."""
            closest = {each.source for each in case.sources.gatherer.closest(hypothesis)}
            read = checker.by_source(runs[scores.argmax()])
            read.sort(key=lambda place: place.source not in closest)
            return Finding(float(scores.max()), list(map(case.sources.evidence, read)))

        def verdict(logits: Array, threshold: float) -> Grounding:
            scores = checker.second_class(logits).reshape(len(endings), -1)
            return case.verdict(
                zip(claims, map(finding, hypotheses, scores), strict=True), threshold
            )

        return checker.PreparedCheck(Work.of(lengths, np.ones_like(lengths), gather), verdict)

    def _ending(self, claim: str) -> Array:
        """The tokens that follow a chunk's, which are thus made once for all claims."""
        if self._format.after_chunk is None:
            separator = np.array(self._tokenizer.encode("a").ids[-1:], np.int32)
            return np.concatenate([separator, tokens.encode(self._tokenizer, [claim]).ids])
        found = tokens.encode(self._tokenizer, ["a", "a" + self._format.after_chunk.format(claim)])
        return found.ids[2 * found.lengths[0] :]
