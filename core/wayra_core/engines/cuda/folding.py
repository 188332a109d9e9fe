"""Rearranges a model's stored weights when it is loaded, so that the kernels have less to do.

The arithmetic is in float32, and each matrix is cast to the model's dtype at the end, or for the
large products perhaps to float8. There are four changes:

- A norm is *folded* into the matrix that reads its output. All that is left for the kernel is to
  divide each row by its standard deviation.
- Columns that a kernel combines become neighbours, so that one GPU thread holds both: the two
  dimensions that rotate together, and a gated MLP's gate and value.
- Attention heads are padded with zeros to a power of two, and a classifier's labels to a multiple
  of 16.
- In float16, the *residual stream* (the hidden states to which each block adds its output) may be
  scaled down so that it can't overflow. Whatever reads the stream undoes that.

The names of stored weights, such as "3.qkv" for layer 3, are those of `models/structure.py`.
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from wayra_core.engines.cuda import weights
from wayra_core.engines.cuda.convolution import Convolution
from wayra_core.engines.cuda.kernels import float8, relative
from wayra_core.engines.cuda.kernels.activations import GATED
from wayra_core.engines.cuda.kernels.attention import AttentionParams
from wayra_core.engines.cuda.kernels.linear import Affine

_MIN_TILE_SIZE = 16
"""No side of a matrix product's tile can be smaller than this."""
_MAX_STREAM_VALUE = 2.0**15
"""A scaled stream stays below this, which is half of float16's range."""
_EARLY_LAYERS_SHARE = 1 / 8
"""The first layers stay out of float8, and this is their share of all the layers.

Rounding them adds more error than rounding the last ones. Another share would give other scores, so
float8 would then need a new fingerprint in `building/job.py`.
"""


@dataclass(frozen=True)
class Layer:
    """One transformer layer's weights, as the kernels take them."""

    qkv: Affine
    qkv_has_norm: bool
    """Whether `qkv` has a norm folded in. ModernBERT's first layer has none."""
    qk_norm_gains: Tensor | None
    """The gains of the norms of query heads and key heads, for each of their columns."""
    rotary_table: Tensor | None
    attention: AttentionParams
    out: Affine
    up: Affine
    down: Affine
    norm1: Affine | None
    """In a post-norm model, the norm before attention, which the residual passes through too."""
    norm2: Affine | None
    """In a post-norm model, the norm before the MLP, which the residual passes through too."""
    out_norm_gains: Tensor | None
    """The gains of the norm that attention's output passes through in Gemma."""
    down_norm_gains: Tensor | None
    """The gains of the norm that the MLP's output passes through in Gemma."""


class WeightFolding:
    """Reads a built folder's weights, and gives each part of the model on `device`, rearranged."""

    def __init__(
        self, folder: Path, dtype: torch.dtype, device: torch.device, in_float8: bool
    ) -> None:
        self.structure, self.stored = weights.load(folder)
        self._dtype = dtype
        self._device = device
        self._in_float8 = in_float8
        head_size = self.structure.head_size
        self.padded_head_size = max(triton.next_power_of_2(head_size), _MIN_TILE_SIZE)
        # The kernel's RMSNorm of a head averages over the padding too, which shrinks the mean
        # square by this factor. The epsilon and the gains are adjusted to make up for that.
        self._head_fill = head_size / self.padded_head_size
        self.qk_norm_eps = self.structure.eps * self._head_fill if self.structure.qk_norm else 0.0
        self.stream_scale = self._choose_stream_scale()
        self._full_rotary = self._load_rotary_table("rotary")
        self._sliding_rotary = self._load_rotary_table("sliding_rotary")

    def table(self, name: str) -> Tensor | None:
        """Return a stored table in the model's dtype, or None if the model has no such table."""
        if name not in self.stored:
            return None
        return self.stored[name].to(self._device, self._dtype)

    def embedding(self) -> Tensor:
        """Return the token embeddings, times the model's own factor and the stream's scale."""
        table = self.stored["embedding"].to(self._device)
        scale = self.structure.embedding_scale * self.stream_scale
        if scale != 1:
            table = table.float() * scale
        return table.to(self._dtype)

    def layer(self, index: int) -> Layer:
        structure = self.structure
        qkv_has_norm = f"{index}.norm1.weight" in self.stored
        if qkv_has_norm:
            qkv = self._fold_norm(f"{index}.qkv", f"{index}.norm1")
        else:
            # With no norm to undo the stream's scale, the weights must.
            qkv = self._read(f"{index}.qkv")
            qkv = Affine(qkv.weight / self.stream_scale, qkv.bias)
        up = self._fold_norm(f"{index}.up", f"{index}.norm2")
        if structure.activation in GATED:
            up = up.map_outputs(interleave_halves)
        out = self._read_stream_writer(f"{index}.out")
        rotary_table = self._rotary_table(index)
        cast = partial(self._cast_layer_matrix, index)
        return Layer(
            qkv=cast(qkv.map_outputs(self._arrange_head_rows)),
            qkv_has_norm=qkv_has_norm,
            qk_norm_gains=self._qk_norm_gains(index) if structure.qk_norm else None,
            rotary_table=rotary_table,
            attention=self._attention_params(index, rotary_table),
            out=cast(Affine(self._pad_head_columns(out.weight), out.bias)),
            up=cast(up),
            down=cast(self._read_stream_writer(f"{index}.down")),
            norm1=self._read(f"{index}.norm1") if structure.post_norm else None,
            norm2=self._read(f"{index}.norm2") if structure.post_norm else None,
            out_norm_gains=self._output_norm_gains(f"{index}.out_norm"),
            down_norm_gains=self._output_norm_gains(f"{index}.down_norm"),
        )

    def convolution(self) -> Convolution | None:
        """Return DeBERTa v2's convolution, or None if the model has none."""
        if not self.structure.conv_activation:
            return None
        return Convolution(
            filters=self._cast(self._read("conv")),
            activation=self.structure.conv_activation,
            input_norm=self._read("0.norm1"),
            output_norm=self._read("conv_norm"),
        )

    def vocabulary_head(self) -> tuple[Affine, Affine | None]:
        """Return a language model's output matrix with the final norm in it, and any in float8."""
        self.stored.setdefault("head.weight", self.stored["embedding"])
        head = self._fold_norm("head", "norm")
        # Subtracting the mean row shifts all logits alike, which softmax ignores. What is left of
        # the weights is smaller, and so loses less when it is rounded.
        head = head.map_outputs(lambda rows: rows - rows.mean(dim=0))
        return self._cast(head), head.in_float8() if self._rounds(head) else None

    def classifier(self) -> tuple[Affine | None, Affine]:
        """Return a classifier's dense layer, if it has one, and its projection to padded logits."""
        if "pool.weight" not in self.stored:
            dense = None
            norm_name = "norm"
        else:
            dense = self._cast(self._fold_norm("pool", "norm"))
            norm_name = "pool_norm"
        if f"{norm_name}.weight" in self.stored:
            projection = self._fold_norm("classifier", norm_name)
        else:
            projection = self._read("classifier")
        return dense, self._cast(projection.map_outputs(_pad_labels))

    def _choose_stream_scale(self) -> float:
        """Return the factor that keeps the residual stream within the range of the model's dtype.

        Gemma's stream would overflow float16, but each block's output passes through an RMSNorm,
        which bounds what it adds. The factor is then the largest power of two that is always safe.
        """
        if self._dtype != torch.float16:
            return 1.0
        gains = [
            gain.float().abs()
            for name, gain in self.stored.items()
            if name.endswith(("out_norm.weight", "down_norm.weight"))
        ]
        if not gains:
            return self.structure.stream_scale
        max_embedding = float(self.stored["embedding"].abs().max()) * self.structure.embedding_scale
        # No value of a normalized row exceeds the square root of the row's width.
        max_added = float(torch.stack(gains).sum(dim=0).max()) * math.sqrt(len(gains[0]))
        halvings = math.ceil(math.log2((max_embedding + max_added) / _MAX_STREAM_VALUE))
        return 2.0 ** -max(halvings, 0)

    def _sliding_window(self, index: int) -> int:
        return self.structure.sliding_windows[index] if self.structure.sliding_windows else 0

    def _rotary_table(self, index: int) -> Tensor | None:
        if self._sliding_window(index) and self._sliding_rotary is not None:
            return self._sliding_rotary
        return self._full_rotary

    def _load_rotary_table(self, name: str) -> Tensor | None:
        """Return `[window, padded_head_size]`: a cosine and a sine for each pair of dimensions."""
        table = self.table(name)
        return None if table is None else self._pad_head(table.flatten(1))

    def _attention_params(self, index: int, rotary_table: Tensor | None) -> AttentionParams:
        structure = self.structure
        sliding_window = self._sliding_window(index)
        if rotary_table is not None and sliding_window >= len(rotary_table):
            sliding_window = 0  # no sequence is that long, and the kernel is faster without one
        relative_table = self.table(f"{index}.relative")
        if relative_table is not None:
            relative_table = relative.arrange(self._pad_head_columns(relative_table))
        scale = structure.attention_scale or structure.head_size**-0.5
        return AttentionParams(
            structure.heads, structure.kv_heads, scale, sliding_window, relative_table
        )

    def _read_stream_writer(self, name: str) -> Affine:
        """Read a matrix whose output is added to the stream, and give it the stream's scale.

        If a norm follows the matrix, that would undo the scale, so the norm's gains carry it.
        """
        scale = 1 if f"{name}_norm.weight" in self.stored else self.stream_scale
        return self._read(name).map_outputs(lambda rows: rows * scale)

    def _output_norm_gains(self, name: str) -> Tensor | None:
        if f"{name}.weight" not in self.stored:
            return None
        return self._read(name).weight * self.stream_scale

    def _qk_norm_gains(self, index: int) -> Tensor:
        query_gains = self._read(f"{index}.q_norm").weight.repeat(self.structure.heads)
        key_gains = self._read(f"{index}.k_norm").weight.repeat(self.structure.kv_heads)
        gains = self._arrange_head_rows(torch.cat([query_gains, key_gains]))
        return gains * math.sqrt(self._head_fill)

    def _fold_norm(self, matrix_name: str, norm_name: str) -> Affine:
        """Return a matrix that takes the norm's input, once that is divided by its deviation.

        The norm's gain and bias multiply through the matrix. LayerNorm also subtracts the input's
        mean, and a matrix whose rows each sum to zero does that by itself.
        """
        matrix = self._read(matrix_name)
        norm = self._read(norm_name)
        weight = matrix.weight * norm.weight
        if self.structure.norm_type == "layer_norm":
            weight -= weight.mean(dim=1, keepdim=True)
        bias = matrix.bias
        if norm.bias is not None:
            shift = (matrix.weight * norm.bias).sum(dim=1)
            bias = shift if bias is None else bias + shift
        return Affine(weight, bias)

    def _arrange_head_rows(self, rows: Tensor) -> Tensor:
        """Pad each head along the first dimension, and pair the dimensions that rotate together."""
        heads = list(rows.split(self.structure.head_size))
        if "rotary" in self.stored:
            num_rotated = self.structure.heads + self.structure.kv_heads  # values come after these
            heads[:num_rotated] = [interleave_halves(head) for head in heads[:num_rotated]]
        head_dimension_last = torch.stack(heads).movedim(1, -1)
        return self._pad_head(head_dimension_last).movedim(-1, 1).flatten(0, 1)

    def _pad_head_columns(self, matrix: Tensor) -> Tensor:
        return self._pad_head(matrix.unflatten(1, (-1, self.structure.head_size))).flatten(1)

    def _pad_head(self, tensor: Tensor) -> Tensor:
        """Pad the last dimension, which is that of one head, with zeros."""
        return pad(tensor, (0, self.padded_head_size - tensor.shape[-1]))

    def _read(self, name: str) -> Affine:
        """Return a stored module's weight and bias on the device, in float32."""
        weight = self.stored[f"{name}.weight"].to(self._device).float()
        bias = self.stored.get(f"{name}.bias")
        return Affine(weight, None if bias is None else bias.to(self._device).float())

    def _cast(self, affine: Affine) -> Affine:
        """Cast the weight to the model's dtype. The bias stays in float32."""
        return Affine(affine.weight.to(self._dtype).contiguous(), affine.bias)

    def _cast_layer_matrix(self, index: int, affine: Affine) -> Affine:
        """Cast one of a layer's four matrices, which are in float8 if that was asked for."""
        is_early = index < int(self.structure.layers * _EARLY_LAYERS_SHARE)
        return affine.in_float8() if self._rounds(affine) and not is_early else self._cast(affine)

    def _rounds(self, affine: Affine) -> bool:
        return self._in_float8 and affine.weight.shape[1] % float8.WIDTH_MULTIPLE == 0


def padded_label_count(num_labels: int) -> int:
    """Return how many logits the kernels write for a classifier with this many labels."""
    return math.ceil(num_labels / _MIN_TILE_SIZE) * _MIN_TILE_SIZE


def _pad_labels(rows: Tensor) -> Tensor:
    padding = rows.new_zeros(padded_label_count(len(rows)) - len(rows), *rows.shape[1:])
    return torch.cat([rows, padding])


def interleave_halves(rows: Tensor) -> Tensor:
    """Reorder the rows `a0 a1 ... b0 b1 ...` as `a0 b0 a1 b1 ...`."""
    return torch.stack(rows.chunk(2), dim=1).flatten(0, 1)
