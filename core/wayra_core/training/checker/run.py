"""The whole of `wayra train-checker`: hold sources out, train, measure, and set the threshold.

A *checker* marks the words of an answer that its sources do not support. It is a LoRA *adapter* on
a *base* encoder. It trains on the user's labelled answers, on answers that are *constructed* from
the user's documents, and on `reminders`: examples that come with Wayra, so that it does not forget
what it knew. A chosen threshold is built into its head, so callers keep using 0.5.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import THRESHOLD
from wayra.terminal import counted, note
from wayra_core.building import sources
from wayra_core.checkers import adapter
from wayra_core.checkers.format import CheckerConfig, folder_of
from wayra_core.training.checker import constructing, measuring, splitting, written
from wayra_core.training.checker.examples import Example
from wayra_core.training.checker.fitting import fit
from wayra_core.training.checker.measuring import Verdicts
from wayra_core.training.checker.network import Network
from wayra_core.training.checker.rows import Material

_LEARNING_RATE = 2e-4
_ANSWERS_PER_PASSAGE = 4
_MAX_CONSTRUCTED_ANSWERS = 4000
_MIN_ANSWERS_FOR_THRESHOLD = 20
"""With fewer held-out answers of either kind, the threshold is left as the training gives it."""


@dataclass(frozen=True, kw_only=True)
class CheckerTraining:
    """The settings of one `wayra train-checker` run, and its steps."""

    start: str
    """The checker to improve, or a plain encoder to make a new checker of."""
    epochs: int
    seed: int
    quiet: bool

    def run(self, material: Material, out: Path) -> CheckerConfig:
        """Train a checker, write it into the existing folder `out`, and return its config."""
        rng = Random(self.seed)
        labelled, held_out = splitting.hold_out(material.answers, rng)
        constructed, constructed_held_out = _construct(material.documents, held_out, rng)
        if not labelled and not constructed:
            raise InputError(
                "the inputs have no answers with labels, and no documents with whole sentences; "
                "name the rows' fields with --answer-field and --label-field, or --text-field"
            )
        base, source = self._find_start()
        network = Network(source)
        own = list(network.encode(labelled + constructed))
        if too_long := len(labelled) + len(constructed) - len(own):
            note(f"left out {counted(too_long, 'answer')} of over {network.spec.window:,} tokens")
        if not own:
            raise InputError("no answer fits the model with its sources; give each fewer sources")

        # Real answers say more than constructed ones, so only they are measured if there are any.
        measured = held_out or constructed_held_out
        where = (
            "the GPU" if network.device.type == "cuda" else "the CPU, which takes minutes or more"
        )
        self._say(f"training on {counted(len(own), 'answer')} on {where}")
        before = _verdicts(network, measured)
        reminders = written.examples()
        epochs = []
        for _ in range(self.epochs):
            chosen = rng.sample(reminders, min(len(reminders), len(own)))
            epochs.append([*own, *network.encode(chosen)])
        fit(network, epochs, _LEARNING_RATE, self.seed, self.quiet)
        after = _verdicts(network, measured)

        figures: dict[str, Any] = {
            "kind": "labelled" if held_out else "constructed",
            "before": before.figures(),
            "after": after.figures(),
            "threshold_was_set": bool(held_out) and _can_set_threshold(after),
        }
        if figures["threshold_was_set"]:
            figures["after"] = after.figures(_thresholds_from_other_half(after))
            measuring.set_threshold(network, measuring.best_threshold([after]))
        training = {
            "from": self.start,
            "labelled_answers": len(labelled),
            "constructed_answers": len(constructed),
            "epochs": self.epochs,
            "seed": self.seed,
        }
        config = CheckerConfig(base=base, training=training, held_out=figures)
        adapter.save(network.model, out)
        config.save(out)
        return config

    def _find_start(self) -> tuple[str, sources.Source]:
        """Return the base's name, pinned to one revision, and the model to start from."""
        if folder := folder_of(self.start):
            return CheckerConfig.load(folder).base, sources.find(self.start, "grounding", "cpu")
        base = sources.find_base(self.start)
        return f"{base.name}@{base.commit}" if base.commit else str(base.folder), base

    def _say(self, line: str) -> None:
        if not self.quiet:
            note(line)


def _construct(
    documents: Sequence[str], held_out_answers: Sequence[Example], rng: Random
) -> tuple[list[Example], list[Example]]:
    """Construct answers to train on, and others from documents that are held out."""
    held_out_sources = "\n".join(answer.sources_json for answer in held_out_answers)
    documents = [text for text in documents if _opening_as_json(text) not in held_out_sources]
    by_document = [list(constructing.passages(text, str(n))) for n, text in enumerate(documents)]
    passages = [passage for document in by_document for passage in document]
    # The cut falls between two documents, unless there are too few of those.
    cut = round(len(passages) * (1 - splitting.HELD_OUT_SHARE))
    starts = np.cumsum([len(document) for document in by_document])
    if len(by_document) >= 1 / splitting.HELD_OUT_SHARE:
        cut = int(starts[np.abs(starts - cut).argmin()])
    count = min(_ANSWERS_PER_PASSAGE * cut, _MAX_CONSTRUCTED_ANSWERS)
    held_out_count = round(count * splitting.HELD_OUT_SHARE)
    return (
        constructing.construct(passages[:cut], count, rng),
        constructing.construct(passages[cut:], held_out_count, rng),
    )


def _opening_as_json(text: str) -> str:
    """Return the start of a text as it is spelt inside a JSON string, without the quotes."""
    return Example(sources=[text[:200]], answer="").sources_json[2:-2]


def _verdicts(network: Network, answers: Sequence[Example]) -> Verdicts:
    """Check the answers with the network as it is now, leaving out any that the task refuses."""
    confidence = network.confidences(answers)
    is_supported = np.array([answer.is_supported for answer in answers], bool)
    was_checked = ~np.isnan(confidence)
    return Verdicts(confidence[was_checked], is_supported[was_checked])


def _can_set_threshold(verdicts: Verdicts) -> bool:
    supported = int(verdicts.is_supported.sum())
    return min(supported, len(verdicts.is_supported) - supported) >= _MIN_ANSWERS_FOR_THRESHOLD


def _thresholds_from_other_half(verdicts: Verdicts) -> Any:
    """Give each answer a threshold that was chosen without it, so that the figures are fair."""
    in_first_half = np.zeros(len(verdicts.confidence), bool)
    for label in (False, True):
        indices = np.flatnonzero(verdicts.is_supported == label)
        in_first_half[indices[: len(indices) // 2]] = True
    thresholds = np.full(len(in_first_half), THRESHOLD)
    for half in (in_first_half, ~in_first_half):
        other = Verdicts(verdicts.confidence[~half], verdicts.is_supported[~half])
        thresholds[half] = measuring.best_threshold([other])
    return thresholds
