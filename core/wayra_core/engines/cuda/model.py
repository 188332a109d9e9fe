"""The forward pass of a transformer on Wayra's kernels, which is the same code for every family.

A layer takes five kernel launches: QKV, attention, attention's output, MLP up and MLP down. Norms,
rotary embedding, activations and residual additions are fused into those. Gemma takes two more,
and float8 four more, which round the inputs of the products.

Sequences lie end to end with no padding, so every activation is a matrix with a row for each token.
The `Stream` is the residual stream, with the row sums from which a kernel applies its norm. Nothing
here waits for the GPU or branches on a tensor's values, so a CUDA graph can capture the whole pass.
"""

from pathlib import Path

import torch
from torch import Tensor

from wayra_core.engines.cuda.folding import Layer, WeightFolding
from wayra_core.engines.cuda.kernels import tiles
from wayra_core.engines.cuda.kernels.add_linear import add_linear
from wayra_core.engines.cuda.kernels.add_normed import add_normed
from wayra_core.engines.cuda.kernels.attention import attention
from wayra_core.engines.cuda.kernels.embed import as_stream, embed
from wayra_core.engines.cuda.kernels.head import log_probabilities
from wayra_core.engines.cuda.kernels.linear import Affine, Rotary, linear
from wayra_core.engines.cuda.kernels.pool import mean_pool
from wayra_core.engines.cuda.kernels.stream import Norm, Stream

_LONG_SEQUENCE_TOKENS = 128
"""An encoder's sequences count as long if their mean length is above this."""


class KernelModel:
    """A built folder's language model or classifier, with its weights on `device`.

    With `in_float8`, the layers' matrix products and the vocabulary's have float8 operands. The
    first few layers, the stream, the embeddings and attention stay in `dtype`.
    """

    def __init__(
        self, folder: Path, dtype: torch.dtype, device: torch.device, in_float8: bool = False
    ) -> None:
        folding = WeightFolding(folder, dtype, device, in_float8)
        structure = folding.structure
        self.structure = structure
        # A norm undoes the stream's scale exactly, if its epsilon is scaled as the variance is.
        self._norm = Norm(structure.norm_type, structure.eps * folding.stream_scale**2)
        self._qk_columns = (structure.heads + structure.kv_heads) * folding.padded_head_size
        self._qk_norm_eps = folding.qk_norm_eps
        self._tables = [folding.embedding(), folding.table("positions"), folding.table("types")]
        self._layers = [folding.layer(index) for index in range(structure.layers)]
        self._convolution = folding.convolution()
        if structure.causal:
            self._head, self._rounded_head = folding.vocabulary_head()
            # These are the exact log-probabilities of a text's first token, for the engine to use.
            self.after_prefix = folding.stored["after_prefix"].float().numpy().copy()
        else:
            self._dense, self._projection = folding.classifier()
            self._dense_has_norm = "pool_norm.weight" in folding.stored

    def __call__(
        self,
        ids: Tensor,
        positions: Tensor,
        extras: Tensor,
        sequence_ends: Tensor,
        output_indices: Tensor,
        shared_prefix: Tensor | None = None,
    ) -> Tensor:
        """Launch the forward pass, and return its float32 outputs at `output_indices`.

        A language model gives each target's log-probability. A classifier gives a row of logits,
        padded to a multiple of 16. All arguments are int32, and the first four are `[tokens]`.

        Args:
            ids: Token ids.
            positions: Each token's position, which restarts at 0 for each sequence.
            extras: A language model's target ids, or a classifier's token types.
            sequence_ends: The index just past each token's sequence. Only encoders read it.
            output_indices: The tokens whose outputs are wanted.
            shared_prefix: `[3, tokens]`, if several continuations follow one copy of a context.
                The rows are each token's offset within its own continuation, and the start and the
                end of the context that it also sees.
        """
        structure = self.structure
        attention_ends = None if structure.causal else sequence_ends
        long_sequences = self._has_long_sequences(len(ids), len(output_indices))
        if shared_prefix is None:
            offsets, prefix_ranges = positions, None
        else:
            offsets, prefix_ranges = shared_prefix[0], (shared_prefix[1], shared_prefix[2])

        stream = embed(self._tables, (ids, positions, extras), self._norm)
        convolution_input = stream if self._convolution else None
        for layer in self._layers:
            # Each `del` frees a large activation before the next one is allocated.
            rotary = self._rotary(layer, positions)
            qkv = linear(stream if layer.qkv_has_norm else stream.values, layer.qkv, rotary=rotary)
            attended = attention(
                qkv, offsets, attention_ends, layer.attention, long_sequences, prefix_ranges
            )
            del qkv
            if layer is self._layers[-1] and not structure.mean_pooling:
                # Tokens no longer see each other, so the rest is computed only where it is read.
                attended = attended.index_select(0, output_indices)
                stream = stream.take(output_indices)
            stream = self._add(stream, layer.norm1, attended, layer.out, layer.out_norm_gains)
            del attended
            inner = linear(stream, layer.up, structure.activation)
            stream = self._add(stream, layer.norm2, inner, layer.down, layer.down_norm_gains)
            del inner
            if self._convolution and convolution_input:
                stream = self._convolution(convolution_input, stream, positions)
                convolution_input = None  # only the first layer has one

        if structure.causal:
            targets = extras.index_select(0, output_indices)
            return log_probabilities(stream, self._head, targets, self._rounded_head)
        if structure.mean_pooling:
            return self._classify(mean_pool(stream, output_indices, sequence_ends))
        return self._classify(stream)

    def _has_long_sequences(self, num_tokens: int, num_outputs: int) -> bool:
        """Say whether attention should use the tiles that suit sequences of hundreds of tokens.

        A language model always does. An encoder does so only in a large batch, and then only if it
        classifies tokens or its sequences are long.
        """
        if self.structure.causal:
            return True
        if num_tokens <= tiles.SIZE_CLASSES[-1]:
            return False
        return self.structure.per_token or num_tokens > _LONG_SEQUENCE_TOKENS * num_outputs

    def _rotary(self, layer: Layer, positions: Tensor) -> Rotary | None:
        if layer.rotary_table is None:
            return None
        return Rotary(
            layer.rotary_table, positions, self._qk_columns, layer.qk_norm_gains, self._qk_norm_eps
        )

    def _add(
        self,
        stream: Stream,
        residual_norm: Affine | None,
        x: Tensor,
        projection: Affine,
        output_norm_gains: Tensor | None,
    ) -> Stream:
        """End a block: project `x`, pass it through any norm of its own, and add it to `stream`."""
        if output_norm_gains is None:
            return add_linear(stream, residual_norm, x, projection)
        return add_normed(stream, linear(x, projection), output_norm_gains, self.structure.eps)

    def _classify(self, features: Stream | Tensor) -> Tensor:
        """Apply the classifier's dense layer and its norm, if it has them, and its projection."""
        if self._dense is not None:
            hidden = linear(features, self._dense, self.structure.pool_activation)
            if self._dense_has_norm:
                features = as_stream(hidden, Norm("layer_norm", self.structure.eps))
            else:
                features = hidden
        return linear(features, self._projection, dtype=torch.float32)
