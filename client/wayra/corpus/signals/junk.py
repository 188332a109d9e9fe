"""Junk: a logistic model over the shares of `shares.py`, fitted by scripts/fit_junk.py."""

import functools
import json
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import numpy as np

from wayra.corpus.signals.shares import NAMES
from wayra.protocol.schema import Array

FILE = "junk.json"
SIGNALS = NAMES[1:]
_PRIOR = 60
"""Characters of a usual page that each text is read together with, so that a few tell little."""


@dataclass(frozen=True)
class JunkModel:
    """Each list has a value for each of `SIGNALS`."""

    usual: list[float]
    most: list[float]
    """Where a share stops counting, so that no one signal decides far from the pages fitted on."""
    weights: list[float]
    bias: float

    @classmethod
    @functools.cache
    def shipped(cls) -> Self:
        return cls(**json.loads(files(__package__).joinpath(FILE).read_bytes()))

    def shares(self, counts: Array, lengths: Array) -> Array:
        """From the counts of `NAMES`."""
        shares = (counts[:, 1:] + _PRIOR * np.array(self.usual)) / (lengths[:, None] + _PRIOR)
        limited: Array = np.minimum(shares, self.most)
        return limited

    def __call__(self, counts: Array, lengths: Array) -> Array:
        odds = (self.shares(counts, lengths) * self.weights).sum(axis=1) + self.bias
        junk: Array = 1 / (1 + np.exp(-odds))
        return junk
