"""The student: a table of bytes and their runs, a gated layer over patches, and one over blocks."""

from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import embedding, silu, softplus

from wayra.protocol.errors import SetupError
from wayra_core.manifest import ModelSpec
from wayra_core.students import format as f

PATCHES = f.BLOCK // f.PATCH


class Student(nn.Module):
    shares: Tensor
    """For a row of flags: 1 if it is a byte's; and 1 if that ends no long run seen before."""
    spread: Tensor
    """A field's mean and deviation."""

    def __init__(self, rows: int, values: int, depth: int = 16, width: int = 128) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(rows, depth))
        self.patch = nn.Linear(f.PATCH * f.LOOKUPS * depth, width, bias=False)
        self.pair = nn.Linear(2 * width, 4 * width, bias=False)
        self.out = nn.Linear(2 * width, values, bias=False)
        self.context = nn.Linear(4 * width, 2 * width)
        self.context_out = nn.Linear(width, values)
        self.usual = nn.Parameter(torch.zeros(values))
        self.register_buffer("spread", torch.tensor([0.0, 1.0]))
        row = torch.arange(f.FIRST_NGRAM_ROW, device="cpu")
        filled, new = row >= f.FIRST_FLAGS_ROW, (row & 1 << (len(f.REPEATS) - 1)) == 0
        self.register_buffer("shares", torch.stack([filled, filled & new], 1).float(), False)

    @classmethod
    def load(cls, folder: Path, name: str | None = None) -> Self:
        """In float32."""
        try:
            stored = {key: each.float() for key, each in load_file(folder / f.WEIGHTS).items()}
            (rows, depth), values = stored["table"].shape, len(stored["usual"])
            if rows != f.table_size(f.table_bits(rows)):
                raise ValueError(f"a table of {rows} rows")
            with torch.device("meta"):
                student = cls(rows, values, depth, len(stored["patch.weight"]))
            student.load_state_dict(stored, assign=True)
        except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise SetupError(f"the {f.WEIGHTS} of {name or folder} is damaged: {cause}") from None
        return student.eval().requires_grad_(False)

    def save(self, folder: Path) -> None:
        stored = {key: each.cpu() for key, each in self.state_dict().items()}
        save_file(stored | {"table": stored["table"].half()}, folder / f.WEIGHTS)
        (folder / f.WEIGHTS).chmod(folder.stat().st_mode & 0o666)  # safetensors makes it private

    def forward(self, rows: Tensor, positions: Tensor) -> Tensor:
        """Each block's values, for windows end to end."""
        return self.values(self.patches(self.table[rows], positions), rows, positions)

    def patches(self, embedded: Tensor, positions: Tensor) -> Tensor:
        """`[..., blocks, PATCHES, features]`, each from a patch and the one before it."""
        own = self.patch(embedded.reshape(*positions.shape, PATCHES, -1))
        last = own[..., -1:, :]
        earlier = torch.cat([last[..., :1, :, :], last[..., :-1, :, :]], dim=-3)
        earlier = earlier * (positions > 0)[..., None, None]
        before = torch.cat([earlier, own[..., :-1, :]], dim=-2)
        return _gated(self.pair(torch.cat([before, own], dim=-1)))

    def values(self, patches: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        own = patches.mean(dim=1, dtype=torch.float32)
        first = torch.arange(len(own), device=own.device) - positions
        both = torch.cat([own, torch.ones_like(own[:, :1])], dim=1)
        totals = torch.zeros_like(both).index_add(0, first, both).index_select(0, first)
        return self.blocks(own, totals[:, :-1] / totals[:, -1:], rows[..., 1])

    def blocks(self, own: Tensor, window: Tensor, flags: Tensor) -> Tensor:
        """From each block's mean features, its window's, and its bytes' rows of flags."""
        filled, new = embedding(flags, self.shares).sum(dim=-2).split(1, dim=-1)
        context = self.context_out(_gated(self.context(torch.cat([own, window], dim=-1))))
        raw = self.out(own) * PATCHES + (self.usual + context / PATCHES) * filled
        if len(self.usual) == f.MEAN:
            value, weight = (raw / PATCHES).split(1, dim=-1)
            weight = softplus(weight) + 1e-3
            return torch.cat([(value * self.spread[1] + self.spread[0]) * weight, weight], dim=-1)
        whole, unrepeated = softplus(raw).split(2, dim=-1)
        # However often a text repeats itself, those blocks add exactly nothing.
        return torch.cat([whole, unrepeated * new.clamp(max=1)], dim=-1)


def _gated(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, dim=-1)
    return silu(gate) * up


class PackedStudent(nn.Module):
    """A student that takes packed rows. This is what gets exported."""

    heads = 1

    def __init__(self, student: Student, spec: ModelSpec) -> None:
        super().__init__()
        self.student, self.spec = student, spec

    def in_dtype(self, dtype: str) -> nn.Module:
        """The layer over blocks is a small part of the work, and stays in float32."""
        student = self.student
        for parameter in (student.table, student.patch.weight, student.pair.weight):
            parameter.data = parameter.data.to(getattr(torch, dtype))
        return self.eval()

    def forward(self, input_ids: Tensor, position_ids: Tensor) -> Tensor:
        student, positions = self.student, position_ids.clamp(min=0)
        rows = input_ids.clamp(0, len(student.table) - 1)
        embedded = embedding(rows, student.table)
        own = student.patches(embedded, positions).float().mean(dim=-2)
        first = torch.arange(positions.shape[1], dtype=torch.int32) - positions
        together = (first[:, :, None] == first[:, None, :]).float()
        window = together @ own / together.sum(dim=-1, keepdim=True)
        flags = rows[..., 1 :: f.LOOKUPS].clamp(max=len(student.shares) - 1)
        return student.blocks(own, window, flags)
