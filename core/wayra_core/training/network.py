"""A student in PyTorch, as it is trained, and its export to the arrays that the kernel runs.

For each word, it adds a few rows of a large table, which its *keys* choose, and a few of a small
one, which its *traits* choose. One layer turns that sum and the last word's into *features*. Each
*head* then gives two values for the word: a linear function of its features, plus a correction that
comes from the mean features of its whole text. `students/reference.py` shows the exported form.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad, relu

from wayra_core.arrays import Array
from wayra_core.students import format as f
from wayra_core.training.vocabulary import CLASSES, Vocabulary

_HEAD_UNITS = 64
_STEP_SCALE = 0.5
_CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class Batch:
    """The words of some whole texts, end to end."""

    keys: Tensor
    traits: Tensor
    text_of_word: Tensor
    """For each word, the index of its text within this batch."""
    text_count: int

    def sum_by_text(self, values: Tensor) -> Tensor:
        """Sum `[words, n]` into `[texts, n]`."""
        totals = values.new_zeros(self.text_count, values.shape[1])
        return totals.index_add(0, self.text_of_word, values)


class Head(nn.Module):
    """Gives two values for each word that it counts."""

    def __init__(self) -> None:
        super().__init__()
        self.of_word = nn.Linear(f.WIDTH, 2)
        self.hidden = nn.Linear(f.WIDTH, _HEAD_UNITS)
        self.correction = nn.Linear(_HEAD_UNITS, 2, bias=False)
        self.of_word.weight.data *= 0.3
        nn.init.zeros_(self.correction.weight)

    def forward(self, features: Tensor, counted: Tensor, batch: Batch) -> Tensor:
        """`counted` is `[words, 1]`, with 1 for each word that this head reads, and else 0."""
        means = batch.sum_by_text(features * counted) / batch.sum_by_text(counted)
        corrections = self.correction(relu(self.hidden(means)))
        values: Tensor = self.of_word(features) + corrections.index_select(0, batch.text_of_word)
        return values * counted

    def export(self) -> tuple[Tensor, Tensor]:
        """Return the two matrices of `kernel.Weights`, in which a bias is one more column."""
        to_hidden = [self.hidden.weight, self.hidden.bias[:, None]]
        to_output = [self.of_word.weight, self.of_word.bias[:, None], self.correction.weight]
        return torch.cat(to_hidden, dim=1), torch.cat(to_output, dim=1)


class StudentNetwork(nn.Module):
    """A student that can be trained.

    Args:
        head_count: The first head reads all words, and a second reads only the unrepeated ones.
        min_count: A key gets values of its own only if this many training texts have it.
        dropout: The share of keys that are taken as unknown in each step.
        reads_length: Whether the student may know how far into its text a word stands.
    """

    checks: Tensor
    own_rows: Tensor
    """For each row of the exported table, its row of `own_values`, or 0 if it has none."""
    classes: Tensor

    def __init__(
        self,
        vocabulary: Vocabulary,
        head_count: int,
        min_count: int,
        dropout: float,
        reads_length: bool = True,
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.dropout = dropout
        self.reads_length = reads_length
        has_own = vocabulary.counts >= min_count
        self.register_buffer("checks", torch.from_numpy(vocabulary.checks))
        self.register_buffer("own_rows", torch.from_numpy(has_own.cumsum() * has_own))
        self.register_buffer("classes", torch.from_numpy(vocabulary.classes(in_training=True)))
        self.own_values = nn.Parameter(torch.zeros(1 + has_own.sum(), f.CHECK_COLUMN))
        self.class_values = nn.Parameter(0.1 * torch.randn(CLASSES - 1, f.CHECK_COLUMN))
        self.trait_values = nn.Parameter(torch.zeros(f.TRAIT_ROWS, f.WIDTH))
        self.dense = nn.Linear(2 * f.WIDTH, f.WIDTH)
        self.heads = [Head() for _ in range(head_count)]
        self.head_modules = nn.ModuleList(self.heads)

    def forward(self, batch: Batch) -> Tensor:
        """Return `[words, 2 * heads]`. A text's sums are those of its words' values."""
        own = relu(self._sum_of_keys(batch.keys) + self._sum_of_traits(batch.traits))
        has_last = batch.traits[:, f.POSITION_TRAIT, None] >= f.MATCHES
        features = relu(self.dense(torch.cat([own.roll(1, 0) * has_last, own], dim=1)))
        is_unrepeated = batch.traits[:, :1] % f.MATCHES < f.TRIPLE_MATCH
        counted = [torch.ones_like(features[:, :1]), is_unrepeated.float()]
        values = [
            head(features, own, batch) for head, own in zip(self.heads, counted, strict=False)
        ]
        return torch.cat(values, dim=1)

    def _sum_of_keys(self, keys: Tensor) -> Tensor:
        entries = (keys.long() & 0xFFFFFFFF) >> (24 - self.vocabulary.bits)
        is_known = self.checks[entries >> 8] == entries & 255
        if self.training:
            is_known &= torch.rand(keys.shape, device=keys.device) >= self.dropout
        rows = (entries >> 8) * is_known
        total = embedding_bag(self.own_rows[rows], self.own_values, mode="sum", padding_idx=0)
        # A word has at most one key of each class, and a product is quicker than more look-ups.
        has_class = total.new_zeros(len(rows), CLASSES).scatter_(1, self.classes[rows], 1.0)
        total = total + has_class[:, 1:] @ self.class_values
        return pad(total / (1 - self.dropout) if self.training else total, (0, 1))

    def _sum_of_traits(self, traits: Tensor) -> Tensor:
        return embedding_bag(traits.long(), self._trait_table(), mode="sum")

    def _trait_table(self) -> Tensor:
        """Return the rows for the traits.

        For positions and distances, what is learnt is the step from each bit length to the next.
        One that is beyond all the training texts then gets the row of the longest that they have.
        """
        by_value = self.trait_values.unflatten(0, (-1, f.MATCHES))
        positions, others, distances = by_value.tensor_split([f.FIRST_SHAPE, f.FIRST_DISTANCE])
        positions = positions.cumsum(dim=0) * (_STEP_SCALE if self.reads_length else 0)
        distances = distances.unflatten(0, (f.MAX_BIT_LENGTH + 1, -1)).cumsum(dim=0) * _STEP_SCALE
        return torch.cat([positions, others, distances.flatten(0, 1)]).flatten(0, 1)

    @torch.no_grad()
    def export(self) -> dict[str, Array]:
        """Return the arrays of `kernel.Weights`, with the table rounded to int8."""
        classes = torch.from_numpy(self.vocabulary.classes(in_training=False)).to(self.own_rows)
        values = self.own_values[self.own_rows] + pad(self.class_values, (0, 0, 1, 0))[classes]
        scales = values.abs().amax(dim=0, keepdim=True).clamp(min=1e-6) / 127
        checks = self.checks.view(torch.int8)[:, None]
        to_hidden, to_output = zip(*(head.export() for head in self.heads), strict=True)
        tensors = {
            "table": torch.cat([(values / scales).round().to(torch.int8), checks], dim=1),
            "scales": pad(scales, (0, 1)),
            "traits": self._trait_table(),
            "dense": torch.cat([self.dense.weight.T, self.dense.bias[None]]),
            "head_hidden": torch.stack(to_hidden),
            "head_output": torch.stack(to_output),
        }
        return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def write_weights(arrays: dict[str, Array], path: Path) -> None:
    """Write a safetensors file in which no row of the table lies across two cache lines."""
    # The table has the smallest type, and so comes last.
    table_start = len(save(arrays, {"padding": ""})) - np.asarray(arrays["table"]).nbytes
    path.write_bytes(save(arrays, {"padding": " " * (-table_start % _CACHE_LINE_BYTES)}))
