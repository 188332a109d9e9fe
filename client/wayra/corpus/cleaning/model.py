"""The model that says how likely each line is to be main text.

It is a few small networks, which judge all the lines in turn. The first starts from a rough guess
of where the main text lies: in long lines that end a sentence. Each later one starts from the
judgement of the one before it, and so also finds its way around verse, dialogue and lists.

scripts/fit_cleaning.py fits them, and the result ships beside this file as model.json.
"""

import functools
import json
import math
from dataclasses import dataclass
from importlib.resources import files
from itertools import zip_longest
from typing import Self

import numpy as np

from wayra.corpus.cleaning import context
from wayra.corpus.cleaning.lines import Lines
from wayra.protocol.errors import SetupError
from wayra.protocol.schema import Array

MODEL_FILE_NAME = "model.json"
_LINES_PER_PRODUCT = 64
"""A larger matrix product would start threads, in processes that already use every core."""


class Inputs:
    """What a network reads of some lines: their form, and their position by the latest guess."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        first_guess = lines.features["is long"] * (0.3 + 0.7 * lines.features["ends a sentence"])
        form = context.form_features(lines)
        features = form | context.position_features(lines, first_guess)
        self.names = tuple(features)
        """The name of each feature, in their order."""
        self._form_count = len(form)

        line_count = len(lines.page)
        block_count = math.ceil(line_count / _LINES_PER_PRODUCT)
        padded = np.zeros((len(features), block_count * _LINES_PER_PRODUCT), np.float32)
        self.features = np.stack(list(features.values()), out=padded[:, :line_count])
        """The shape is [features, lines]."""
        self.blocks = padded.reshape(len(features), block_count, -1).transpose(1, 0, 2)
        """This is a view of the same numbers, in the shape [blocks, features, lines]."""

    def set_guess(self, is_main: Array) -> None:
        """Describe the lines' positions anew, by each one's probability of being main text."""
        positions = context.position_features(self._lines, is_main)
        np.stack(list(positions.values()), out=self.features[self._form_count :])


@dataclass(frozen=True)
class Network:
    """A network with one hidden layer. The names of the fields are the keys of model.json."""

    hidden_weights: Array
    """The shape is [hidden units, features]."""
    hidden_biases: Array
    output_weights: Array
    output_bias: Array

    def predict(self, inputs: Inputs) -> Array:
        """Return the probability that each line is main text."""
        hidden = self.hidden_weights @ inputs.blocks
        hidden += self.hidden_biases[:, None]
        logits = self.output_weights @ np.maximum(hidden, 0, out=hidden) + self.output_bias
        logits = logits.ravel()[: inputs.features.shape[1]]
        probabilities: Array = (1 + np.tanh(logits / 2)) / 2
        return probabilities


@dataclass(frozen=True)
class LineModel:
    """The networks, in the order in which they run."""

    feature_names: tuple[str, ...]
    """The features on which the networks were fitted, in the order of their weights."""
    networks: tuple[Network, ...]

    @classmethod
    @functools.cache
    def shipped(cls) -> Self:
        """Load the model that ships with Wayra."""
        stored = json.loads(files(__package__).joinpath(MODEL_FILE_NAME).read_bytes())
        networks = (
            Network(**{name: np.array(values, np.float32) for name, values in network.items()})
            for network in stored["networks"]
        )
        return cls(tuple(stored["feature_names"]), tuple(networks))

    def predict(self, lines: Lines) -> Array:
        """Return the probability that each line is main text."""
        inputs = Inputs(lines)
        self._check_features(inputs.names)
        first, *later = self.networks
        previous = latest = first.predict(inputs)
        for network in later:
            inputs.set_guess(latest)
            previous, latest = latest, network.predict(inputs)
        # The mean of the last two judgements is steadier than either.
        probabilities: Array = (previous + latest) / 2
        return probabilities

    def _check_features(self, names: tuple[str, ...]) -> None:
        """Raise `SetupError` unless each weight would meet the feature that it was fitted on."""
        for fitted, computed in zip_longest(self.feature_names, names):
            if fitted != computed:
                raise SetupError(
                    f"the cleaning model was fitted on the feature {fitted!r} where the code "
                    f"computes {computed!r}; fit it again with scripts/fit_cleaning.py"
                )
