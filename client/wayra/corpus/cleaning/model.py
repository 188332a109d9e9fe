"""The model that says how likely each line is to be main text.

It is two small networks, which judge all the lines in turn. The first starts from a rough guess of
where the main text lies: in long lines that end a sentence. The second starts from the judgement of
the first, and so also finds its way around verse, dialogue and lists.

scripts/fit_cleaning.py fits them, and the result ships beside this file as model.json.
"""

import functools
import json
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import numpy as np

from wayra.corpus.cleaning import context
from wayra.corpus.cleaning.lines import Lines
from wayra.protocol.schema import Array

MODEL_FILE_NAME = "model.json"


@dataclass(frozen=True)
class Network:
    """A network with one hidden layer. The names of the fields are the keys of model.json."""

    hidden_weights: Array
    """The shape is [hidden units, features]."""
    hidden_biases: Array
    output_weights: Array
    output_bias: Array

    def predict(self, features: Array) -> Array:
        """Return a probability for each line. `features` has the shape [features, lines]."""
        # A matrix product would start threads, in processes that already use every core.
        hidden = np.einsum("hf,fl->hl", self.hidden_weights, features)
        hidden = np.maximum(hidden + self.hidden_biases[:, None], 0)
        logits = np.einsum("h,hl->l", self.output_weights, hidden) + self.output_bias
        probabilities: Array = (1 + np.tanh(logits / 2)) / 2
        return probabilities


@dataclass(frozen=True)
class LineModel:
    """The networks, in the order in which they run."""

    networks: tuple[Network, ...]

    @classmethod
    @functools.cache
    def shipped(cls) -> Self:
        """Load the model that ships with Wayra."""
        stored = json.loads(files(__package__).joinpath(MODEL_FILE_NAME).read_bytes())
        networks = (
            Network(**{name: np.array(values, np.float32) for name, values in network.items()})
            for network in stored
        )
        return cls(tuple(networks))

    def predict(self, lines: Lines) -> Array:
        """Return the probability that each line is main text."""
        form = context.form_features(lines)
        is_main = lines.features["is long"] * (0.3 + 0.7 * lines.features["ends a sentence"])
        for network in self.networks:
            is_main = network.predict(network_inputs(lines, form, is_main))
        return is_main


def network_inputs(lines: Lines, form: list[Array], is_main: Array) -> Array:
    """Return what a network reads, in the shape [features, lines], given the guess before it."""
    return np.array([*form, *context.position_features(lines, is_main)], np.float32)
