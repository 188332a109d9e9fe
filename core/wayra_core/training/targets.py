"""The things that `wayra distill` can teach a student, each of which is a *target*.

`Perplexity` is what a language model, the *teacher*, gives each text. `Values` has one value for
each text: a field of the corpus's rows, or whether the text is of the domain that `--like` names.
"""

import math
import re
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from wayra import WayraClient
from wayra.corpus.curate.spelling import parse_truth
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable
from wayra_core.students.perplexity import mean_losses
from wayra_core.training import augment, labelling
from wayra_core.training.fitting import Trainer
from wayra_core.training.sampling import Sample
from wayra_core.training.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class Target:
    """What is known of any target: how its student is described, and how it is judged."""

    task: str
    labels: list[str]
    problem_type: str | None = None
    teacher: dict[str, Any]
    """Where the truth came from. The student's config stores this and the three fields above."""
    measure: str
    """The name of what is predicted, for the report."""
    held_out_truth: Array
    """The true value of each held-out text, or NaN if there is none."""
    enough_bytes: int = 0
    enough_texts: int = 0
    poor_agreement: float
    """The user is warned of fewer bytes or texts to train on, or of a lower Spearman or AUC."""

    def fit(self, trainer: Trainer, vocabulary: Vocabulary) -> dict[str, Array]:
        """Train a new student, and return its arrays."""
        raise NotImplementedError

    def estimates(self, sums: Array) -> Array:
        """Turn a student's sums into its estimates of `measure`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Perplexity(Target):
    """A teacher's perplexity."""

    texts: list[bytes]
    """The texts to train on, with altered copies of some."""
    word_labels: list[Array]

    @classmethod
    def from_teacher(
        cls,
        client: WayraClient,
        model: str | None,
        sample: Sample,
        work: Path,
        seed: int,
        quiet: bool,
    ) -> Self:
        """Have the teacher score all the texts. Its labels are saved in `work`, for a rerun."""
        texts = [example.text for example in sample.training]
        texts += list(augment.copies(texts, seed))
        held_out = [example.text for example in sample.held_out]
        labels = labelling.label(client, model, texts + held_out, work, quiet)
        is_scored = [len(own) > 0 for own in labels[: len(texts)]]
        if not any(is_scored):
            raise InputError("the teacher could score none of the texts; try `wayra score` on them")
        sums = np.reshape([own.sum(axis=0, dtype=float) for own in labels[len(texts) :]], (-1, 4))
        info = asdict(client.model_info("perplexity", model))
        return cls(
            task="perplexity",
            labels=[],
            teacher={key: info[key] for key in ("name", "revision", "fingerprint", "window")},
            measure="log perplexity",
            held_out_truth=np.where(sums[:, 1] > 0, mean_losses(sums)[:, 0], np.nan),
            enough_bytes=10_000_000,
            poor_agreement=0.85,
            texts=list(compress(texts, is_scored)),
            word_labels=list(compress(labels, is_scored)),
        )

    def fit(self, trainer: Trainer, vocabulary: Vocabulary) -> dict[str, Array]:
        return trainer.fit_teacher(vocabulary, self.texts, self.word_labels)

    def estimates(self, sums: Array) -> Array:
        return mean_losses(sums)[:, 0]


@dataclass(frozen=True, kw_only=True)
class Values(Target):
    """A number or a boolean for each text."""

    texts: list[bytes]
    values: Array
    is_domain: bool = False

    @classmethod
    def from_field(cls, name: str, sample: Sample) -> Self:
        """Parse the examples' values of the field `name`. If all are 0 or 1, they are booleans."""
        examples = sample.training + sample.held_out
        values = np.array([parse_number(name, example.value) for example in examples])
        if values.min() == values.max():
            raise InputError(printable(f'"{name}" is {examples[0].value!r} in every sampled row'))
        is_boolean = set(values) == {0, 1}
        trained, held_out = np.split(
            values.astype(bool) if is_boolean else values, [len(sample.training)]
        )
        return cls(
            task="classify",
            labels=["false", "true"] if is_boolean else [name],
            teacher={"field": name},
            measure=name,
            held_out_truth=held_out,
            enough_texts=2000,
            poor_agreement=0.7,
            texts=[example.text for example in sample.training],
            values=trained,
        )

    @classmethod
    def from_domain(cls, sample: Sample) -> Self:
        """Take examples whose value says whether they are the target's, and not the corpus's."""
        values = np.array([example.value for example in sample.training], bool)
        return cls(
            task="classify",
            labels=["like"],
            problem_type="multi_label_classification",
            teacher={"like": {"target": int(values.sum()), "corpus": int((~values).sum())}},
            measure="likeness to the target",
            held_out_truth=np.array([example.value for example in sample.held_out], bool),
            enough_texts=400,
            poor_agreement=0.7,
            texts=[example.text for example in sample.training],
            values=values,
            is_domain=True,
        )

    def fit(self, trainer: Trainer, vocabulary: Vocabulary) -> dict[str, Array]:
        return trainer.fit_values(vocabulary, self.texts, self.values, self.is_domain)

    def estimates(self, sums: Array) -> Array:
        """The ratio of a text's two sums is its value, or its log-odds."""
        ratio: Array = sums[:, 0] / sums[:, 1]
        return ratio


def parse_number(name: str, value: Any) -> float:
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
