"""The whole of `wayra distill`: sample, label, train, and measure on the held-out texts.

It trains a *student*, which is a small model that reads bytes. The student learns either the
perplexity that a language model, the *teacher*, gives a text, or a field of the corpus's rows. A
`lesson` is the object that holds the training data for one of these, and fits the student to it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wayra import WayraClient
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.readers import ReadOptions
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.terminal import counted, megabytes, note
from wayra_core import engines
from wayra_core.building.process_state import fewer_torch_threads
from wayra_core.students.format import CONFIG, WEIGHTS, StudentConfig
from wayra_core.training import figures, folder, sampling, training
from wayra_core.training.sampling import Example
from wayra_core.training.targets import Column, Perplexity

_CPU_TEACHER, _CPU_TRAINING, _GPU = 1_000_000, 20_000_000, 200_000_000
"""The default bytes of text to sample, by what is slowest. Each takes a few minutes.

They are for a teacher on a CPU, for training on a CPU, and for both on a GPU.
"""
_LEAST_HELD_OUT = 50
"""With fewer held-out texts than this, a figure says little."""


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
    """The field that the student learns to predict, or None to learn a teacher's perplexity."""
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
        is used if a field is learnt.
        """
        device = torch.device("cpu" if engines.named("cuda").unavailable_reason() else "cuda")
        usual = _GPU if device.type == "cuda" else _CPU_TRAINING
        with folder.claimed(out, overwrite) as work, fewer_torch_threads():
            lesson: Column | Perplexity
            if self.learnt:
                lesson = Column.read(self.learnt.path, examples := self._sample(usual))
            else:
                with teacher() as client:  # a private one gives its GPU back before the training
                    examples = self._sample(
                        _CPU_TEACHER if client.info().engine == "cpu" else usual
                    )
                    lesson = Perplexity.label(client, model, examples, work, self.seed, self.quiet)
            student = lesson.fit(device, self.seed, self.quiet)
            known = [
                e for e, true in zip(examples[1], lesson.truth, strict=True) if not np.isnan(true)
            ]
            sums = training.sums(student, training.Texts([each.text for each in known], device))
            truth = lesson.truth[~np.isnan(lesson.truth)]
            groups = list(map(_group, known)) if self.by else None
            held_out = figures.HeldOut(lesson.measure, truth, lesson.estimates(sums), groups)
            trained = {"texts": len(examples[0]), "bytes": _size(examples[0]), "seed": self.seed}
            config = StudentConfig(
                task=lesson.task,
                labels=list(lesson.labels),
                teacher=lesson.teacher,
                training=trained,
                held_out=(found := held_out.figures()),
                warnings=list(_warnings(lesson, trained, found)),
            )
            with folder.writing(work / WEIGHTS):
                student.save(work)
            if known:
                with folder.writing(work / figures.PLOT):
                    held_out.plot(work / figures.PLOT)
            with folder.writing(work / CONFIG):
                config.save(work)
        return config

    def _sample(self, usual: int) -> tuple[list[Example], list[Example]]:
        """Return the texts to train on and those held out. `usual` is the default budget."""
        fields, budget = (self.text, self.by, self.learnt), self.budget or usual
        drawn = sampling.draw(
            self.sources, self.read_options, *fields, budget, self.seed, self.quiet
        )
        if not drawn:
            raise InputError("the inputs have no text to learn from")
        examples = sampling.split(drawn)
        if not self.quiet:
            sampled = f"{counted(len(drawn), 'text')} of {megabytes(_size(drawn))}"
            note(f"sampled {sampled}, and held {len(examples[1]):,} out")
        return examples


def _size(examples: list[Example]) -> int:
    return sum(len(each.text) for each in examples)


def _group(example: Example) -> str:
    return "(none)" if example.group is None or example.group is ABSENT else str(example.group)


def _warnings(
    lesson: Column | Perplexity, trained: dict[str, int], found: dict[str, Any]
) -> Iterator[str]:
    """Yield the reasons to distrust the student: little data, or poor figures in `found`."""
    more = "give it more text, or a larger --budget"
    if trained["bytes"] < lesson.enough_bytes:
        yield f"it learnt from only {megabytes(trained['bytes'])}, which is little; {more}"
    if trained["texts"] < lesson.enough_texts:
        yield f"it learnt from only {counted(trained['texts'], 'text')}, which is little; {more}"
    if found["all"]["texts"] < _LEAST_HELD_OUT:
        held_out = counted(found["all"]["texts"], "text")
        yield f"it was measured on {held_out}, too few to tell how good it is"
    for name, own in [("the held-out texts", found["all"]), *found["by"].items()]:
        key, called = ("auc", "AUC") if "auc" in own else ("spearman", "Spearman")
        if own["texts"] >= _LEAST_HELD_OUT and own[key] is not None and own[key] < lesson.poor:
            yield f"it ranks {name} poorly: {called} {own[key]:.2f}"
