"""Measuring a checker on labelled answers, and setting its threshold.

Callers' default threshold is always 0.5. So a checker's own best threshold is not stored beside it,
but built into it: its head is shifted until the confidence that should divide the answers is 0.5.

A *checker* is a model that marks the words of an answer that its sources do not support. Its
*confidence* in an answer is the support, from 0 to 1, of the weakest claim. An answer is *flagged*
as unsupported if that is below the threshold.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from wayra.corpus.curate.metrics import binary_metrics
from wayra.protocol.grounding import THRESHOLD
from wayra_core.arrays import Array
from wayra_core.tasks.grounding import formats
from wayra_core.training.checker.network import Network

_CANDIDATE_LOG_ODDS = np.arange(-4, 4.01, 0.05)
_SMOOTHING = 0.5
"""In log odds, how soft the count of flagged answers is made, so that no lucky gap is chosen."""


@dataclass(frozen=True, slots=True)
class Verdicts:
    """A checker's confidence in some answers, and whether each is really supported."""

    confidence: Array
    is_supported: Array

    def figures(self, threshold: float | Array = THRESHOLD) -> dict[str, float | None]:
        """Give the AUC, and the shares of each kind of answer that fall below the threshold."""
        is_flagged = self.confidence < threshold
        return {
            "answers": len(self.confidence),
            "auc": binary_metrics(self.confidence, self.is_supported.astype(float)).auc,
            "supported_flagged": _share(is_flagged[self.is_supported]),
            "unsupported_flagged": _share(is_flagged[~self.is_supported]),
        }


def best_threshold(sets: Sequence[Verdicts]) -> float:
    """Return the threshold with the best balanced accuracy, averaged over the sets."""
    gains = np.zeros(len(_CANDIDATE_LOG_ODDS))
    for verdicts in sets:
        confidence = verdicts.confidence.clip(1e-7, 1 - 1e-7)
        margins = _CANDIDATE_LOG_ODDS[:, None] - np.log(confidence / (1 - confidence))
        flagged = 1 / (1 + np.exp(-margins / _SMOOTHING))
        gains += flagged[:, ~verdicts.is_supported].mean(axis=1)
        gains -= flagged[:, verdicts.is_supported].mean(axis=1)
    return float(1 / (1 + math.exp(-_CANDIDATE_LOG_ODDS[gains.argmax()])))


@torch.no_grad()
def set_threshold(network: Network, threshold: float) -> None:
    """Shift the head, so that an answer whose confidence was `threshold` now gets 0.5."""
    unsupported = formats.OWN_LABELS.index(formats.UNSUPPORTED)
    network.model.classifier.bias[unsupported] += math.log(threshold / (1 - threshold))


def _share(flags: Array) -> float | None:
    return float(flags.mean()) if flags.size else None
