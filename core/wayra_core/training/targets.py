"""The two things that `wayra distill` can teach a *student*, a small model that reads bytes.

`Perplexity` is what a language model, the *teacher*, gives each text. `Column` is a field of the
corpus's rows. Each is made from `examples`, a pair of the training and the held-out texts.

Both offer the same attributes. `task` is the task that will serve the student, `labels` are the
names of its outputs, `measure` names what it predicts, and `teacher` says where the truth came
from. A student reads *blocks* of 64 bytes, each of 8 *patches*, and gives a few values for each
block.
"""

import math
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from wayra import WayraClient
from wayra.corpus.curate.spelling import parse_truth
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable
from wayra_core.arrays import starts_of
from wayra_core.students import format as f
from wayra_core.students.network import Student
from wayra_core.students.perplexity import mean_losses
from wayra_core.training import augment, labelling, training
from wayra_core.training.sampling import Example
from wayra_core.training.training import Settings, Texts


@dataclass(frozen=True)
class Perplexity:
    """The training data for a student of a teacher's perplexity."""

    teacher: dict[str, Any]
    texts: list[bytes]
    """The texts to train on, with spoilt copies of some."""
    patches: Array
    """`[blocks, patches, 4]`: the teacher's loss and token count, with and without repeats."""
    truth: Array
    """Each held-out text's log perplexity, or NaN if the teacher could not score it."""

    task, measure, labels = "perplexity", "log perplexity", ()
    enough_bytes, enough_texts, poor = 10_000_000, 0, 0.85
    """The user is warned of fewer bytes or texts to train on, or of a Spearman below `poor`."""

    @classmethod
    def label(
        cls,
        client: WayraClient,
        model: str | None,
        examples: tuple[list[Example], list[Example]],
        kept: Path,
        seed: int,
        quiet: bool,
    ) -> Self:
        """Have the teacher score all the texts. Its labels are saved in `kept`, for a rerun."""
        texts, held_out = ([each.text for each in side] for side in examples)
        texts += augment.copies(texts, seed)
        patches = labelling.label(client, model, texts + held_out, kept, quiet)
        counts = np.array([-(-len(text) // f.BLOCK) for text in held_out], int)
        patches, rest = np.split(patches, [len(patches) - counts.sum()])
        if not patches[:, :, 1].any():
            raise InputError("the teacher could score none of the texts; try `wayra score` on them")
        sums = np.add.reduceat(rest.sum(axis=1, dtype=np.float64), starts_of(counts))
        info = asdict(client.model_info(cls.task, model))
        teacher = {key: info[key] for key in ("name", "revision", "fingerprint", "window")}
        return cls(teacher, texts, patches, np.where(sums[:, 1] > 0, cls.estimates(sums), np.nan))

    def fit(self, device: torch.device, seed: int, quiet: bool) -> Student:
        """Train a new student on these texts and labels."""
        texts, settings = Texts(self.texts, device), Settings.suiting(len(self.patches))
        return training.of_teacher(texts, self.patches, settings, seed, quiet)

    @staticmethod
    def estimates(sums: Array) -> Array:
        """Turn each text's sums of its blocks' values into its log perplexity."""
        return mean_losses(sums)[:, 0]


@dataclass(frozen=True)
class Column:
    """The training data for a student of a field, which holds numbers or booleans."""

    measure: str
    texts: list[bytes]
    values: Array
    """The field's value for each of `texts`, which are trained on."""
    truth: Array
    """The field's value for each held-out text."""

    task = "classify"
    enough_bytes, enough_texts, poor = 0, 2000, 0.7
    """The user is warned of fewer bytes or texts, or of a Spearman or AUC below `poor`."""

    @classmethod
    def read(cls, name: str, examples: tuple[list[Example], list[Example]]) -> Self:
        """Parse the examples' values of the field `name`. If all are 0 or 1, they are booleans."""
        values = np.array([number(name, each.value) for side in examples for each in side])
        if values.min() == values.max():
            raise InputError(
                printable(f'"{name}" is {examples[0][0].value!r} in every sampled row')
            )
        values = values.astype(bool) if set(values) == {0, 1} else values
        own, truth = np.split(values, [len(examples[0])])
        return cls(name, [each.text for each in examples[0]], own, truth)

    @property
    def teacher(self) -> dict[str, Any]:
        return {"field": self.measure}

    @property
    def labels(self) -> tuple[str, ...]:
        return ("false", "true") if self.values.dtype == bool else (self.measure,)

    def fit(self, device: torch.device, seed: int, quiet: bool) -> Student:
        """Train a new student on these texts and values."""
        texts = Texts(self.texts, device)
        usual = Settings.suiting(int(texts.counts.sum()))
        # A step's gradient has one number for each text, and so needs several texts.
        settings = replace(usual, step_blocks=max(usual.step_blocks, int(8 * texts.counts.mean())))
        return training.of_field(texts, self.values, settings, seed, quiet)

    @staticmethod
    def estimates(sums: Array) -> Array:
        """Divide each text's weighted sum by its weight, which gives the value or its log-odds."""
        ratio: Array = sums[:, 0] / sums[:, 1]
        return ratio


def number(name: str, value: Any) -> float:
    """Parse a value of the field `name` as a number, or raise `InputError`. True is 1, false is 0.

    CSV has numbers and booleans as text, perhaps with a decimal comma.
    """
    word = str(value).strip().lower()
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", word):
        raise InputError(
            f'"{printable(name)}" has {word}, whose comma may be a decimal point or not'
        )
    truth = parse_truth(word)
    try:
        found = float(word.replace(",", ".") if truth is None else truth)
    except ValueError:
        found = math.nan
    if not abs(found) < 1e30:
        raise InputError(
            printable(f'"{name}" must hold numbers, or true and false, but has {value!r:.40}')
        )
    return found
