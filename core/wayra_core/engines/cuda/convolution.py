"""DeBERTa v2's convolution beside its first layer. It runs once, so it has no kernel of its own."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from wayra_core.engines.cuda.kernels.embed import as_stream
from wayra_core.engines.cuda.kernels.linear import Affine, linear
from wayra_core.engines.cuda.kernels.stream import Stream


@dataclass(frozen=True)
class Convolution:
    taps: Affine
    """`[out, taps * in]`."""
    activation: str
    input_norm: Affine
    layer_norm: Affine

    def __call__(self, before: Stream, after: Stream, positions: Tensor) -> Stream:
        """The first layer's output, plus the convolution of its input within each sequence."""
        x = _normed(before, self.input_norm)
        reach = self.taps.weight.shape[1] // x.shape[1] // 2
        neighbours = [
            torch.where((positions.roll(-tap) == positions + tap)[:, None], x.roll(-tap, 0), 0)
            for tap in range(-reach, reach + 1)
        ]
        mixed = linear(torch.cat(neighbours, dim=1), self.taps, self.activation)
        return as_stream(_normed(after, self.layer_norm) + mixed, after.norm)


def _normed(stream: Stream, norm: Affine) -> Tensor:
    values, eps = stream.values, stream.norm.eps
    return layer_norm(values.float(), values.shape[1:], norm.weight, norm.bias, eps).to(values)
