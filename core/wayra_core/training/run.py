"""The whole of `wayra distill`: sample, label, train, and measure on the held-out texts.

It trains a *student*, a small model that reads words. The student learns a *target*: the perplexity
that a language model (the *teacher*) gives a text, a field of the corpus's rows, or a domain.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch

from wayra import WayraClient
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.readers import ReadOptions
from wayra.corpus.read.sources import Source
from wayra.protocol.buffers import Buffer
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import counted, megabytes, note
from wayra_core import engines
from wayra_core.building.process_state import fewer_torch_threads
from wayra_core.students import coverage
from wayra_core.students.format import CONFIG, WEIGHTS, StudentConfig
from wayra_core.students.word_student import WordStudent
from wayra_core.training import figures, folder, network, sampling
from wayra_core.training.fitting import Trainer
from wayra_core.training.sampling import Example, Sample
from wayra_core.training.targets import Perplexity, Target, Values
from wayra_core.training.vocabulary import Vocabulary

_BUDGET_FOR_CPU_TEACHER = 1_000_000
_BUDGET_FOR_CPU_TRAINING = 20_000_000
_BUDGET_FOR_GPU = 200_000_000
"""The default bytes of text to sample depend on the slowest step, so that each takes minutes."""
_MIN_HELD_OUT = 50
"""With fewer held-out texts than this, a figure says little."""
_MIN_DOMAIN_TEXTS = 20
_FAMILIAR_SHARE = 0.7
"""A text is unfamiliar if its familiarity is below this share of the held-out texts' median."""


@dataclass(frozen=True, kw_only=True)
class Distillation:
    """The settings of one `wayra distill` run, and its steps."""

    sources: Sequence[Source]
    read_options: ReadOptions
    text: Field
    """The field of a row that holds its text."""
    by: Field | None
    """A field by whose values the held-out figures are also broken down, if any."""
    learnt: Field | None
    """The field that the student learns to predict, if any."""
    like: Sequence[Source]
    """The texts that the student learns to tell from the corpus, if any."""
    budget: int | None
    """The bytes of text to sample, or None for the default."""
    seed: int
    quiet: bool

    def run(
        self,
        out: Path,
        overwrite: bool,
        teacher: Callable[[], AbstractContextManager[WayraClient]],
        model: str | None,
    ) -> StudentConfig:
        """Train a student, write it into the folder `out`, and return its config.

        `teacher` opens a client, and `model` picks the teacher among that client's models. Neither
        is used if a field or a domain is learnt.
        """
        device = torch.device("cpu" if engines.named("cuda").unavailable_reason() else "cuda")
        budget = self.budget or (
            _BUDGET_FOR_GPU if device.type == "cuda" else _BUDGET_FOR_CPU_TRAINING
        )
        with folder.claimed(out, overwrite) as work, fewer_torch_threads():
            target: Target
            if self.like:
                sample = self._split(self._draw_both(budget))
                target = Values.from_domain(sample)
            elif self.learnt:
                sample = self._split(self._draw(self.sources, budget))
                target = Values.from_field(self.learnt.path, sample)
            else:
                with teacher() as client:  # A private one gives its GPU back before the training.
                    if client.info().engine == "cpu":
                        budget = self.budget or _BUDGET_FOR_CPU_TEACHER
                    sample = self._split(self._draw(self.sources, budget))
                    target = Perplexity.from_teacher(
                        client, model, sample, work, self.seed, self.quiet
                    )
            texts = Buffer.of([example.text for example in sample.training])
            trainer = Trainer(device=device, seed=self.seed, quiet=self.quiet)
            arrays = target.fit(trainer, Vocabulary.of(texts))
            return self._write(work, arrays, target, texts, sample.held_out)

    def _draw(self, sources: Sequence[Source], budget: int) -> list[Example]:
        fields = (self.text, self.by, self.learnt)
        drawn = sampling.draw(sources, self.read_options, *fields, budget, self.seed, self.quiet)
        if not drawn:
            raise InputError("the inputs have no text to learn from")
        return drawn

    def _draw_both(self, budget: int) -> list[Example]:
        """Draw half of the budget from the domain's texts, whose value is True, and half not."""
        wanted = sampling.draw(
            self.like, self.read_options, self.text, None, None, budget // 2, self.seed, self.quiet
        )
        # A corpus may well hold the target's own texts, and they are no examples of what is unlike.
        wanted_texts = {example.text for example in wanted}
        others = [e for e in self._draw(self.sources, budget // 2) if e.text not in wanted_texts]
        for name, found in (
            ("--like has", wanted),
            ("besides the target's, the inputs have", others),
        ):
            if len(found) < _MIN_DOMAIN_TEXTS:
                raise InputError(
                    f"{name} only {counted(len(found), 'text')}, and at least "
                    f"{_MIN_DOMAIN_TEXTS} are needed"
                )
        if not self.quiet:
            note(f"drew {counted(len(wanted), 'text')} from --like, and {len(others):,} others")
        examples = [replace(example, value=True) for example in wanted]
        examples += [replace(example, value=False) for example in others]
        Random(self.seed).shuffle(examples)
        return examples

    def _split(self, examples: list[Example]) -> Sample:
        sample = sampling.split(examples)
        if not self.quiet:
            size = megabytes(sum(len(example.text) for example in examples))
            sampled = f"{counted(len(examples), 'text')} of {size}"
            note(f"sampled {sampled}, and held {len(sample.held_out):,} out")
        return sample

    def _write(
        self,
        work: Path,
        arrays: dict[str, Array],
        target: Target,
        trained_texts: Buffer,
        held_out: list[Example],
    ) -> StudentConfig:
        """Measure the student as it will be run, and write its files into `work`."""
        has_truth = ~np.isnan(target.held_out_truth)
        held_out = list(compress(held_out, has_truth))
        seen = coverage.survey(trained_texts)
        student = WordStudent(arrays, target.task, seen)
        sums, familiarity = student.sums_and_familiarity(Buffer.of([e.text for e in held_out]))
        if held_out:
            seen = replace(seen, min_familiarity=_FAMILIAR_SHARE * float(np.median(familiarity)))
        groups = list(map(_group_name, held_out)) if self.by else None
        comparison = figures.HeldOut(
            target.measure, target.held_out_truth[has_truth], target.estimates(sums), groups
        )

        with folder.writing(work / WEIGHTS):
            network.write_weights(arrays, work / WEIGHTS)
        if held_out:
            with folder.writing(work / figures.PLOT):
                comparison.plot(work / figures.PLOT)
        trained = {"texts": len(trained_texts), "bytes": len(trained_texts.data), "seed": self.seed}
        measured = comparison.figures()
        config = StudentConfig(
            task=target.task,
            labels=target.labels,
            problem_type=target.problem_type,
            teacher=target.teacher,
            training=trained,
            held_out=measured,
            warnings=list(_warnings(target, trained, measured)),
            coverage=seen,
            weights_sha256=hashlib.sha256((work / WEIGHTS).read_bytes()).hexdigest(),
        )
        with folder.writing(work / CONFIG):
            config.save(work)
        return config


def _group_name(example: Example) -> str:
    return "(none)" if example.group is None or example.group is ABSENT else str(example.group)


def _warnings(target: Target, trained: dict[str, int], measured: dict[str, Any]) -> Iterator[str]:
    """Yield the reasons to distrust the student: little data, or poor figures."""
    more = "give it more text, or a larger --budget"
    if trained["bytes"] < target.enough_bytes:
        yield f"it learnt from only {megabytes(trained['bytes'])}, which is little; {more}"
    if trained["texts"] < target.enough_texts:
        yield f"it learnt from only {counted(trained['texts'], 'text')}, which is little; {more}"
    if measured["all"]["texts"] < _MIN_HELD_OUT:
        held_out = counted(measured["all"]["texts"], "text")
        yield f"it was measured on {held_out}, too few to tell how good it is"
    for name, own in [("the held-out texts", measured["all"]), *measured["by"].items()]:
        key, called = ("auc", "AUC") if "auc" in own else ("spearman", "Spearman")
        is_poor = own[key] is not None and own[key] < target.poor_agreement
        if is_poor and own["texts"] >= _MIN_HELD_OUT:
            yield f"it ranks {name} poorly: {called} {own[key]:.2f}"
