"""Fitting one of the cleaning model's networks, by Adam on the weighted log loss."""

import numpy as np

from wayra.corpus.cleaning.model import Network
from wayra.protocol.schema import Array

_HIDDEN_UNITS = 24
_STEPS = 6000
_LINES_PER_STEP = 256
_LEARNING_RATE = 0.01
_L2_PENALTY = 1e-4
_INPUT_NOISE = 0.1
"""The pages are few, and noise of this deviation keeps the network from learning each by heart."""


def fit_network(features: Array, labels: Array, weights: Array, seed: int) -> Network:
    """Fit on `features` of the shape [features, lines]. Lines are drawn by their `weights`."""
    rng = np.random.default_rng(seed)
    means = features.mean(axis=1)
    inputs = np.ascontiguousarray(features.T - means)
    parameters = [
        rng.normal(0, 0.2, (_HIDDEN_UNITS, len(features))).astype(np.float32),
        np.zeros(_HIDDEN_UNITS, np.float32),
        rng.normal(0, 0.2, _HIDDEN_UNITS).astype(np.float32),
        np.zeros(1, np.float32),
    ]
    momenta = [np.zeros_like(parameter) for parameter in parameters]
    variances = [np.zeros_like(parameter) for parameter in parameters]
    draws = rng.choice(len(labels), (_STEPS, _LINES_PER_STEP), p=weights / weights.sum())
    noises = rng.normal(0, _INPUT_NOISE, (16 * _LINES_PER_STEP, len(features))).astype(np.float32)
    for step, drawn in enumerate(draws, 1):
        noise = noises[rng.integers(len(noises) - _LINES_PER_STEP) :][:_LINES_PER_STEP]
        gradients = _gradients(parameters, inputs[drawn] + noise, labels[drawn])
        rate = _LEARNING_RATE * (1 - step / _STEPS) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for index, gradient in enumerate(gradients):
            momenta[index] += 0.1 * (gradient - momenta[index])
            variances[index] += 0.01 * (gradient**2 - variances[index])
            parameters[index] -= rate * momenta[index] / (np.sqrt(variances[index]) + 1e-8)

    # The centring is folded into the biases, so that the network takes plain features.
    parameters[1] -= parameters[0] @ means
    # Rounding keeps the file small, and zeroes the tiny weights on which a processor is slow.
    return Network(*(parameter.round(4) for parameter in parameters))


def _gradients(parameters: list[Array], inputs: Array, labels: Array) -> list[Array]:
    hidden_weights, hidden_biases, output_weights, output_bias = parameters
    hidden = np.maximum(inputs @ hidden_weights.T + hidden_biases, 0)
    probabilities = (1 + np.tanh((hidden @ output_weights + output_bias) / 2)) / 2
    errors = (probabilities - labels) / len(labels)
    hidden_errors = np.outer(errors, output_weights) * (hidden > 0)
    return [
        hidden_errors.T @ inputs + _L2_PENALTY * hidden_weights,
        hidden_errors.sum(axis=0),
        errors @ hidden + _L2_PENALTY * output_weights,
        errors.sum(keepdims=True),
    ]
