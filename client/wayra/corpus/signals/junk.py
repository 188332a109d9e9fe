"""The `junk` signal: the probability that a text is boilerplate or a word list, and not prose.

It is a logistic regression. Its inputs are the shares of a text's characters that are symbols,
repeats, running prose and so on, which `features.py` counts. scripts/fit_junk.py fits it, and the
result ships beside this file as junk.json.

`counts` is always an array of the shape [texts, features.NAMES], and `lengths` has the number of
characters in each text.
"""

import functools
import json
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import numpy as np

from wayra.protocol.schema import Array

MODEL_FILE_NAME = "junk.json"
_PRIOR_CHARACTERS = 60
"""Each text is counted together with this many characters of a typical page. That keeps the few
characters of a very short text from giving it extreme shares."""


def input_counts(counts: Array) -> Array:
    """Return the columns that the model reads: all but the first, "repetition".

    The second, "echoes", already includes the repeated characters.
    """
    return counts[:, 1:]


@dataclass(frozen=True)
class JunkModel:
    """The fitted parameters. Each list has one value for each column of `input_counts`.

    The fields' names are the keys of junk.json.
    """

    usual: list[float]
    """The shares of a typical page."""
    most: list[float]
    """Shares are capped at these values, so that no one feature decides for a text that is far
    from the pages that the model was fitted on."""
    weights: list[float]
    bias: float

    @classmethod
    @functools.cache
    def shipped(cls) -> Self:
        """Load the model that ships with Wayra."""
        return cls(**json.loads(files(__package__).joinpath(MODEL_FILE_NAME).read_bytes()))

    def shares(self, counts: Array, lengths: Array) -> Array:
        """Return the model's inputs: each feature's share of each text, smoothed and capped."""
        smoothed_counts = input_counts(counts) + _PRIOR_CHARACTERS * np.array(self.usual)
        smoothed_lengths = lengths[:, None] + _PRIOR_CHARACTERS
        shares: Array = np.minimum(smoothed_counts / smoothed_lengths, self.most)
        return shares

    def predict(self, counts: Array, lengths: Array) -> Array:
        """Return the junk of each text, from 0 to 1."""
        logits = (self.shares(counts, lengths) * self.weights).sum(axis=1) + self.bias
        probabilities: Array = 1 / (1 + np.exp(-logits))
        return probabilities
