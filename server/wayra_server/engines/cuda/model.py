"""One transformer for every family: five kernel launches a layer, on sequences laid end to end."""

from pathlib import Path

import torch
from torch import Tensor

from wayra_server.engines.cuda.folding import WeightFolding
from wayra_server.engines.cuda.kernels.attention import attention
from wayra_server.engines.cuda.kernels.embed import embed
from wayra_server.engines.cuda.kernels.head import log_probabilities
from wayra_server.engines.cuda.kernels.linear import Rotary, add_linear, linear
from wayra_server.engines.cuda.kernels.stream import Norm


class Model:
    def __init__(self, folder: Path, dtype: torch.dtype, device: torch.device) -> None:
        folded = WeightFolding(folder, dtype, device)
        self.structure = folded.structure
        self._norm = Norm(self.structure.centered, self.structure.eps)
        self._head_size = folded.head_size
        self._tables = [folded.table(name) for name in ("embedding", "positions", "types")]
        self._rotary = folded.rotary()
        self._layers = [folded.layer(n) for n in range(self.structure.layers)]
        if self.structure.causal:
            self._head = folded.vocabulary_head()
            self.after_prefix = folded.stored["after_prefix"].float().numpy().copy()
        else:
            self._pool, self._classifier = folded.classifier()

    def __call__(
        self, ids: Tensor, positions: Tensor, extras: Tensor, sequence_ends: Tensor, indices: Tensor
    ) -> Tensor:
        """Outputs at the tokens of `indices`: each target's log-probability, or (padded) logits.

        `sequence_ends` gives, for each token, the index just past its sequence.
        """
        shape = self.structure
        rotated = (shape.heads + shape.kv_heads) * self._head_size
        rotary = None if self._rotary is None else Rotary(self._rotary, positions, rotated)
        ends, scale = None if shape.causal else sequence_ends, shape.head_size**-0.5
        stream = embed(self._tables, (ids, positions, extras), self._norm)
        for layer in self._layers:
            qkv = linear(stream, layer.qkv, rotary=rotary)
            mixed = attention(qkv, positions, ends, shape.heads, shape.kv_heads, scale)
            del qkv
            if layer is self._layers[-1]:
                # Tokens no longer see each other, so the rest is computed only where it is read.
                mixed, stream = mixed.index_select(0, indices), stream.take(indices)
            stream = add_linear(stream, layer.norm1, mixed, layer.out)
            del mixed
            stream = add_linear(
                stream, layer.norm2, linear(stream, layer.up, shape.activation), layer.down
            )
        if shape.causal:
            return log_probabilities(stream, self._head, extras.index_select(0, indices))
        return linear(linear(stream, self._pool, "tanh"), self._classifier, dtype=torch.float32)
