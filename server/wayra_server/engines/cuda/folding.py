"""Rearranging stored weights, in float32, so that the kernels have less to do."""

from dataclasses import dataclass
from pathlib import Path

import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from wayra_server.engines.cuda import weights
from wayra_server.engines.cuda.kernels.linear import Affine

_LEAST_SIZE = 16  # of a matrix product's tile


@dataclass(frozen=True)
class Layer:
    qkv: Affine
    out: Affine
    up: Affine
    down: Affine
    norm1: Affine | None
    norm2: Affine | None
    """The norms' own gains and biases, which a post-norm residual still needs."""


class WeightFolding:
    def __init__(self, folder: Path, dtype: torch.dtype, device: torch.device) -> None:
        self.structure, self.stored = weights.load(folder)
        self._dtype, self._device = dtype, device
        self.head_size = max(triton.next_power_of_2(self.structure.head_size), _LEAST_SIZE)
        """Heads are padded with zeros to a size that the attention kernel takes."""

    def table(self, name: str) -> Tensor | None:
        return self.stored[name].to(self._device, self._dtype) if name in self.stored else None

    def rotary(self) -> Tensor | None:
        """`[window, head_size]`: a cosine and a sine for each pair of neighbouring dimensions."""
        table = self.table("rotary")
        return None if table is None else self._padded(table.flatten(1))

    def layer(self, n: int) -> Layer:
        structure = self.structure
        qkv = self._after_norm(f"{n}.qkv", f"{n}.norm1")
        up = self._after_norm(f"{n}.up", f"{n}.norm2")
        up = up.rearranged(_interleaved) if structure.activation == "swiglu" else up
        out = self._read(f"{n}.out")
        columns = self._padded(out.weight.unflatten(1, (structure.heads, -1))).flatten(1)
        return Layer(
            qkv=self._narrowed(qkv.rearranged(self._by_head)),
            out=self._narrowed(Affine(columns, out.bias)),
            up=self._narrowed(up),
            down=self._narrowed(self._read(f"{n}.down")),
            norm1=self._read(f"{n}.norm1") if structure.post_norm else None,
            norm2=self._read(f"{n}.norm2") if structure.post_norm else None,
        )

    def vocabulary_head(self) -> Affine:
        self.stored.setdefault("head.weight", self.stored["embedding"])
        # Softmax ignores a shift, and without the common part the weights round less.
        head = self._after_norm("head", "norm").rearranged(lambda rows: rows - rows.mean(dim=0))
        return self._narrowed(head)

    def classifier(self) -> tuple[Affine, Affine]:
        last = self._read("classifier")
        more = padded_labels(len(last.weight)) - len(last.weight)
        padded = last.rearranged(lambda rows: pad(rows.movedim(0, -1), (0, more)).movedim(-1, 0))
        return self._narrowed(self._after_norm("pool", "norm")), self._narrowed(padded)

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
            heads[:rotated] = map(_interleaved, heads[:rotated])
        return self._padded(torch.stack(heads).movedim(1, -1)).movedim(-1, 1).flatten(0, 1)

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


def _interleaved(rows: Tensor) -> Tensor:
    """Rows of the first half and the second in turn, so that one thread holds both of a pair."""
    return torch.stack(rows.chunk(2), dim=1).flatten(0, 1)
