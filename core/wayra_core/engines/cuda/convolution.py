"""The convolution that some DeBERTa v2 models run beside their first layer.

It convolves the layer's input along each sequence, and adds the result to the layer's output. It
runs only once in a forward pass, so it has no kernel of its own: PyTorch puts each token's
neighbours side by side, which turns the convolution into one matrix product.

A `Stream` holds `[tokens, hidden]` states before their norm, for sequences that lie end to end.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from wayra_core.engines.cuda.kernels.embed import as_stream
from wayra_core.engines.cuda.kernels.linear import Affine, linear
from wayra_core.engines.cuda.kernels.stream import Stream


@dataclass(frozen=True)
class Convolution:
    """The convolution's weights. Calling it adds its output to the first layer's."""

    filters: Affine
    """The convolution as a matrix, `[hidden, taps * hidden]`."""
    activation: str
    input_norm: Affine
    """The gain and bias of the LayerNorm for the first layer's input."""
    output_norm: Affine
    """The gain and bias of the LayerNorm for the first layer's output."""

    def __call__(self, layer_input: Stream, layer_output: Stream, positions: Tensor) -> Stream:
        """Return the first layer's output plus the convolution of its input."""
        x = _apply_layer_norm(layer_input, self.input_norm)
        num_taps = self.filters.weight.shape[1] // x.shape[1]
        radius = num_taps // 2
        neighbours = []
        for offset in range(-radius, radius + 1):
            # A neighbour in another sequence has an unexpected position, and counts as zeros.
            in_sequence = positions.roll(-offset) == positions + offset
            neighbours.append(torch.where(in_sequence[:, None], x.roll(-offset, 0), 0))
        convolved = linear(torch.cat(neighbours, dim=1), self.filters, self.activation)
        total = _apply_layer_norm(layer_output, self.output_norm) + convolved
        return as_stream(total, layer_output.norm)


def _apply_layer_norm(stream: Stream, norm: Affine) -> Tensor:
    values = stream.values
    normed = layer_norm(values.float(), values.shape[1:], norm.weight, norm.bias, stream.norm.eps)
    return normed.to(values)
