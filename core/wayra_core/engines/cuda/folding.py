"""Rearranging stored weights, in float32, so that the kernels have less to do."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from wayra_core.engines.cuda import weights
from wayra_core.engines.cuda.convolution import Convolution
from wayra_core.engines.cuda.kernels.activations import GATED
from wayra_core.engines.cuda.kernels.attention import Heads
from wayra_core.engines.cuda.kernels.linear import Affine

_LEAST_SIZE = 16  # of a matrix product's tile
_HALF_RANGE = 2.0**15


@dataclass(frozen=True)
class Layer:
    normed: bool
    """Whether `qkv` has a norm folded in."""
    qkv: Affine
    head_gains: Tensor | None
    rotary: Tensor | None
    heads: Heads
    out: Affine
    up: Affine
    down: Affine
    norm1: Affine | None
    norm2: Affine | None
    """The norms' own gains and biases, which a post-norm residual still needs."""
    out_gains: Tensor | None
    down_gains: Tensor | None
    """Of the norms that the blocks' outputs pass through."""


class WeightFolding:
    def __init__(self, folder: Path, dtype: torch.dtype, device: torch.device) -> None:
        self.structure, self.stored = weights.load(folder)
        self._dtype, self._device = dtype, device
        self.head_size = max(triton.next_power_of_2(self.structure.head_size), _LEAST_SIZE)
        """Heads are padded with zeros to a size that the attention kernel takes."""
        self._filled = self.structure.head_size / self.head_size
        self.head_eps = self.structure.eps * self._filled if self.structure.qk_norm else 0.0
        self.stream_scale = self._stream_scale()
        """What the stream is multiplied by. Whatever reads it undoes that."""
        self._rotary = {name: self._by_pair(name) for name in ("rotary", "sliding_rotary")}

    def table(self, name: str) -> Tensor | None:
        return self.stored[name].to(self._device, self._dtype) if name in self.stored else None

    def embedding(self) -> Tensor:
        table = self.stored["embedding"].to(self._device)
        scale = self.structure.embedding_scale * self.stream_scale
        return (table if scale == 1 else table.float() * scale).to(self._dtype)

    def layer(self, n: int) -> Layer:
        structure, normed = self.structure, f"{n}.norm1.weight" in self.stored
        qkv = self._after_norm(f"{n}.qkv", f"{n}.norm1") if normed else self._read(f"{n}.qkv")
        qkv = qkv if normed else Affine(qkv.weight / self.stream_scale, qkv.bias)
        up = self._after_norm(f"{n}.up", f"{n}.norm2")
        up = up.rearranged(interleaved) if structure.activation in GATED else up
        out = self._into_stream(f"{n}.out")
        reach = structure.reach[n] if structure.reach else 0
        rotary = self._rotary["sliding_rotary"] if reach else None
        rotary = self._rotary["rotary"] if rotary is None else rotary
        if rotary is not None and reach >= len(rotary):
            reach = 0  # no sequence is that long
        relative = self.table(f"{n}.relative")
        relative = None if relative is None else self._columns_by_head(relative)
        scale = structure.attention_scale or structure.head_size**-0.5
        return Layer(
            normed=normed,
            qkv=self._narrowed(qkv.rearranged(self._by_head)),
            head_gains=self._head_gains(n) if structure.qk_norm else None,
            rotary=rotary,
            heads=Heads(structure.heads, structure.kv_heads, scale, reach, relative),
            out=self._narrowed(Affine(self._columns_by_head(out.weight), out.bias)),
            up=self._narrowed(up),
            down=self._narrowed(self._into_stream(f"{n}.down")),
            norm1=self._read(f"{n}.norm1") if structure.post_norm else None,
            norm2=self._read(f"{n}.norm2") if structure.post_norm else None,
            out_gains=self._output_gains(f"{n}.out_norm"),
            down_gains=self._output_gains(f"{n}.down_norm"),
        )

    def convolution(self) -> Convolution | None:
        if not (activation := self.structure.conv_activation):
            return None
        taps = self._narrowed(self._read("conv"))
        return Convolution(taps, activation, self._read("0.norm1"), self._read("conv_norm"))

    def vocabulary_head(self) -> Affine:
        self.stored.setdefault("head.weight", self.stored["embedding"])
        # Softmax ignores a shift, and without the common part the weights round less.
        head = self._after_norm("head", "norm").rearranged(lambda rows: rows - rows.mean(dim=0))
        return self._narrowed(head)

    def classifier(self) -> tuple[Affine | None, Affine]:
        pooled = "pool.weight" in self.stored
        norm = "pool_norm" if pooled else "norm"
        normed = f"{norm}.weight" in self.stored
        last = self._after_norm("classifier", norm) if normed else self._read("classifier")
        more = padded_labels(len(last.weight)) - len(last.weight)
        padded = last.rearranged(lambda rows: pad(rows.movedim(0, -1), (0, more)).movedim(-1, 0))
        pool = self._narrowed(self._after_norm("pool", "norm")) if pooled else None
        return pool, self._narrowed(padded)

    def _stream_scale(self) -> float:
        """Gemma's stream outgrows float16. A norm bounds what each block can add to it."""
        names = ("out_norm.weight", "down_norm.weight")
        gains = [gain.float().abs() for name, gain in self.stored.items() if name.endswith(names)]
        if self._dtype != torch.float16:
            return 1.0
        if not gains:
            return self.structure.stream_scale
        first = float(self.stored["embedding"].abs().max()) * self.structure.embedding_scale
        most = first + float(torch.stack(gains).sum(dim=0).max()) * math.sqrt(len(gains[0]))
        return 2.0 ** -max(math.ceil(math.log2(most / _HALF_RANGE)), 0)

    def _into_stream(self, name: str) -> Affine:
        scale = 1 if f"{name}_norm.weight" in self.stored else self.stream_scale
        return self._read(name).rearranged(lambda rows: rows * scale)

    def _output_gains(self, name: str) -> Tensor | None:
        present = f"{name}.weight" in self.stored
        return self._read(name).weight * self.stream_scale if present else None

    def _head_gains(self, n: int) -> Tensor:
        """For each column of the queries and keys. The kernel's mean takes in the padding too."""
        counts = {"q": self.structure.heads, "k": self.structure.kv_heads}
        gains = [self._read(f"{n}.{s}_norm").weight.repeat(count) for s, count in counts.items()]
        return self._by_head(torch.cat(gains)) * math.sqrt(self._filled)

    def _by_pair(self, name: str) -> Tensor | None:
        """`[window, head_size]`: a cosine and a sine for each pair of neighbouring dimensions."""
        table = self.table(name)
        return None if table is None else self._padded(table.flatten(1))

    def _after_norm(self, name: str, norm_name: str) -> Affine:
        """A matrix that takes the norm's input, and leaves the kernel one division a row.

        Gain and bias multiply through, and rows that sum to zero subtract the input's mean.
        """
        matrix, norm = self._read(name), self._read(norm_name)
        weight, bias = matrix.weight * norm.weight, matrix.bias
        if self.structure.centered:
            weight -= weight.mean(dim=1, keepdim=True)
        if norm.bias is not None:
            shift = (matrix.weight * norm.bias).sum(dim=1)
            bias = shift if bias is None else bias + shift
        return Affine(weight, bias)

    def _by_head(self, rows: Tensor) -> Tensor:
        """Pad each head. For rotary models, make the dimensions that rotate together neighbours."""
        heads = list(rows.split(self.structure.head_size))
        if "rotary" in self.stored:
            rotated = self.structure.heads + self.structure.kv_heads
            heads[:rotated] = map(interleaved, heads[:rotated])
        return self._padded(torch.stack(heads).movedim(1, -1)).movedim(-1, 1).flatten(0, 1)

    def _columns_by_head(self, matrix: Tensor) -> Tensor:
        return self._padded(matrix.unflatten(1, (-1, self.structure.head_size))).flatten(1)

    def _padded(self, tensor: Tensor) -> Tensor:
        return pad(tensor, (0, self.head_size - tensor.shape[-1]))

    def _read(self, name: str) -> Affine:
        bias = self.stored.get(f"{name}.bias")
        weight = self.stored[f"{name}.weight"].to(self._device).float()
        return Affine(weight, None if bias is None else bias.to(self._device).float())

    def _narrowed(self, affine: Affine) -> Affine:
        return Affine(affine.weight.to(self._dtype).contiguous(), affine.bias)


def padded_labels(count: int) -> int:
    return -(-count // _LEAST_SIZE) * _LEAST_SIZE


def interleaved(rows: Tensor) -> Tensor:
    """Rows of the first half and the second in turn, so that one thread holds both of a pair."""
    return torch.stack(rows.chunk(2), dim=1).flatten(0, 1)
