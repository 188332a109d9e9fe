"""One transformer for every family: five kernel launches a layer, on sequences laid end to end."""

from pathlib import Path

import torch
from torch import Tensor

from wayra_core.engines.cuda.folding import Layer, WeightFolding
from wayra_core.engines.cuda.kernels import tiles
from wayra_core.engines.cuda.kernels.add_normed import add_normed
from wayra_core.engines.cuda.kernels.attention import attention
from wayra_core.engines.cuda.kernels.embed import as_stream, embed
from wayra_core.engines.cuda.kernels.head import log_probabilities
from wayra_core.engines.cuda.kernels.linear import Affine, Rotary, add_linear, linear
from wayra_core.engines.cuda.kernels.pool import mean_pool
from wayra_core.engines.cuda.kernels.stream import Norm, Stream

_LONG = 128
"""Tokens in an encoder's mean sequence, past which a large batch takes a decoder's tiles."""


class Model:
    def __init__(self, folder: Path, dtype: torch.dtype, device: torch.device) -> None:
        folded = WeightFolding(folder, dtype, device)
        self.structure = shape = folded.structure
        self._norm = Norm(shape.centered, shape.eps * folded.stream_scale**2)
        self._rotated = (shape.heads + shape.kv_heads) * folded.head_size
        self._head_eps = folded.head_eps
        self._tables = [folded.embedding(), folded.table("positions"), folded.table("types")]
        self._layers = [folded.layer(n) for n in range(shape.layers)]
        self._convolution = folded.convolution()
        if shape.causal:
            self._head = folded.vocabulary_head()
            self.after_prefix = folded.stored["after_prefix"].float().numpy().copy()
        else:
            self._pool, self._classifier = folded.classifier()
            self._pool_normed = "pool_norm.weight" in folded.stored

    def __call__(
        self,
        ids: Tensor,
        positions: Tensor,
        extras: Tensor,
        sequence_ends: Tensor,
        indices: Tensor,
        branches: Tensor | None = None,
    ) -> Tensor:
        """Outputs at the tokens of `indices`: each target's log-probability, or (padded) logits.

        `sequence_ends` gives, for each token, the index just past its sequence. `branches` has
        three rows: each token's place within its branch, and where its trunk starts and ends.
        """
        shape = self.structure
        ends = None if shape.causal else sequence_ends
        sequences = 0 if shape.per_token else len(indices)
        long = shape.causal or len(ids) > max(tiles.SIZE_CLASSES[-1], _LONG * sequences)
        places = positions if branches is None else branches[0]
        trunks = None if branches is None else (branches[1], branches[2])
        stream = embed(self._tables, (ids, positions, extras), self._norm)
        embedded = stream if self._convolution else None
        for layer in self._layers:
            rotary = self._rotary(layer, positions)
            qkv = linear(stream if layer.normed else stream.values, layer.qkv, rotary=rotary)
            mixed = attention(qkv, places, ends, layer.heads, long, trunks)
            del qkv
            if layer is self._layers[-1] and not shape.mean_pooling:
                # Tokens no longer see each other, so the rest is computed only where it is read.
                mixed, stream = mixed.index_select(0, indices), stream.take(indices)
            stream = self._add(stream, layer.norm1, mixed, layer.out, layer.out_gains)
            del mixed
            inner = linear(stream, layer.up, shape.activation)
            stream = self._add(stream, layer.norm2, inner, layer.down, layer.down_gains)
            del inner
            if self._convolution and embedded:
                stream, embedded = self._convolution(embedded, stream, positions), None
        if shape.causal:
            return log_probabilities(stream, self._head, extras.index_select(0, indices))
        pooled = mean_pool(stream, indices, sequence_ends) if shape.mean_pooling else stream
        if self._pool is None:
            return linear(pooled, self._classifier, dtype=torch.float32)
        hidden = linear(pooled, self._pool, shape.pool_activation)
        last = as_stream(hidden, Norm(True, shape.eps)) if self._pool_normed else hidden
        return linear(last, self._classifier, dtype=torch.float32)

    def _rotary(self, layer: Layer, positions: Tensor) -> Rotary | None:
        if layer.rotary is None:
            return None
        return Rotary(layer.rotary, positions, self._rotated, layer.head_gains, self._head_eps)

    def _add(
        self, stream: Stream, norm: Affine | None, x: Tensor, matrix: Affine, gains: Tensor | None
    ) -> Stream:
        if gains is None:
            return add_linear(stream, norm, x, matrix)
        return add_normed(stream, linear(x, matrix), gains, self.structure.eps)
