"""The training loop of `wayra distill`, which fits a *student*: a small model that reads bytes.

A student reads a text in *blocks* of 64 bytes, each of which is 8 *patches*. For each byte it looks
up several *rows* of an embedding table, most of them by hashes of the n-grams that end there. It
gives a few values for each block, and a text's prediction is a ratio of their sums.

`of_teacher` trains a student on a language model's losses, and `of_field` on one value for each
text. `sums` runs a trained student.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from wayra.protocol.buffers import Buffer
from wayra_core.arrays import Array, concat_ranges, positions_within, starts_of
from wayra_core.students import blocks
from wayra_core.students import format as f
from wayra_core.students.network import PATCHES, Student

_PREDICTED_AT_ONCE = 2048
"""`sums` runs about this many blocks in a batch."""
_WARM_UP = 20
"""The learning rate rises for this many steps, and then falls linearly to zero."""
_LITTLE = 50_000
"""A sample of fewer blocks than this gets one more epoch."""
_TOKEN_WEIGHT = 4.0
"""A token count's squared error weighs this much more than a loss's: a token is a few nats."""


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of one training."""

    table_bits: int
    """The table has `2 ** table_bits` rows for each length of n-gram."""
    step_blocks: int
    """A training step takes about this many blocks."""
    epochs: int
    dropout: float = 0.2
    """The share of n-grams that are dropped, so the student learns to do without unseen ones."""
    table_rate: float = 1e-2
    rate: float = 3e-3
    """The learning rate of all but the embedding table, which has `table_rate`."""

    @classmethod
    def suiting(cls, size: int) -> Self:
        """Choose the settings for a sample of `size` blocks."""
        bits = min(round(math.log2(size) / 2) + 9, 20)
        step = min(max(size // 800, min(size // 128, 128), 16), 4096)
        return cls(bits, step, 4 if size < _LITTLE else 3)


@dataclass(frozen=True)
class Batch:
    """Some whole texts, with their blocks end to end."""

    texts: Tensor
    """The index of each text among all the texts."""
    blocks: Tensor
    """The index of each block among the blocks of all the texts."""
    text_of: Tensor
    """For each block, the index of its text within this batch."""
    positions: Tensor
    """Each block's position in its window, which is a stretch of text that is read alone."""
    rows: Tensor
    """For each byte of each block, the rows of the embedding table to look up."""

    def by_text(self, values: Tensor) -> Tensor:
        """Sum `[blocks, values]` over each text's blocks."""
        return values.new_zeros(len(self.texts), values.shape[1]).index_add(0, self.text_of, values)


class Texts:
    """Texts as blocks on a device. `counts` has each text's blocks, and `size` is all the bytes."""

    def __init__(self, texts: Sequence[bytes], device: torch.device) -> None:
        buffer = Buffer.of(texts)
        found = blocks.Blocks.of(buffer.data, buffer.offsets)
        self.counts, self.device, self.size = found.counts, device, len(buffer.data)
        self._values, self._starts = (
            torch.from_numpy(found.values).to(device),
            starts_of(found.counts),
        )

    def batches(self, order: Array, size: int, bits: int) -> Iterator[Batch]:
        """Yield the texts with the indices `order`, in batches of about `size` blocks."""
        steps = starts_of(self.counts[order]) // size
        for texts in np.split(order, np.flatnonzero(np.diff(steps)) + 1) if len(order) else ():
            counts = self.counts[texts]
            places = (
                concat_ranges(self._starts[texts], counts),
                np.arange(len(texts)).repeat(counts),
            )
            sent = np.concatenate([texts, *places, positions_within(counts) % f.WINDOW])
            sizes = [len(texts), *[len(places[0])] * 3]
            own, chosen, text_of, positions = torch.from_numpy(sent).to(self.device).split(sizes)
            rows = self._rows(self._values[chosen], positions.int(), bits)
            yield Batch(own, chosen, text_of, positions, rows)

    def _rows(self, values: Tensor, positions: Tensor, bits: int) -> Tensor:
        if self.device.type == "cuda":
            from wayra_core.engines.cuda.kernels.ngrams import table_rows

            return table_rows(values, positions, bits)
        return torch.from_numpy(blocks.table_rows(values.numpy(), positions.numpy(), bits))


Loss = Callable[[Student, Batch, Tensor, Tensor], Tensor]
"""Computes a loss from the student, a batch, its patches' features and its blocks' values."""


def of_teacher(texts: Texts, labels: Array, settings: Settings, seed: int, quiet: bool) -> Student:
    """Train a student to predict a language model's loss and number of tokens.

    `labels` is `[blocks, PATCHES, 4]`: each patch's loss and tokens, and the same without the
    tokens that repeat earlier text. `student.usual` starts as the mean of each for one byte.
    """
    student = _untrained(f.SUMS, settings, seed)
    student.usual.data = torch.tensor(
        labels.sum(axis=(0, 1), dtype=np.float64) / texts.size
    ).float()
    wanted = torch.from_numpy(labels).to(texts.device)
    weights = torch.tensor([1, _TOKEN_WEIGHT] * 2, device=texts.device)

    def loss(student: Student, batch: Batch, patches: Tensor, values: Tensor) -> Tensor:
        """Add up the errors of the patches, of the blocks, and of each text's mean loss.

        Patches say where a text is hard, which a text's mean alone would take long to teach.
        """
        truth = wanted[batch.blocks].float()
        filled = (batch.rows[..., 0] != f.PADDING).unflatten(1, (PATCHES, -1)).sum(2, keepdim=True)
        fine = student.out(patches.float()) + student.usual * filled - truth
        coarse = values - truth.sum(dim=1)
        squares = (fine.square() * weights).mean() / f.PATCH
        squares += 0.3 * (coarse.square() * weights).mean() / f.BLOCK
        totals = (batch.by_text(each) for each in (values, truth.sum(dim=1)))
        found, true = (each[:, 0::2] / each[:, 1::2].clamp(min=1) for each in totals)
        return functional.smooth_l1_loss(found, true, beta=0.1).add(squares)

    tokens = np.add.reduceat(labels[:, :, 1].any(axis=1), starts_of(texts.counts))
    return _fit(student, texts, np.flatnonzero(tokens), loss, settings, seed, quiet)


def of_field(texts: Texts, values: Array, settings: Settings, seed: int, quiet: bool) -> Student:
    """Train a student to predict one number for each text, or the log-odds of one boolean.

    Each block gives a weighted value and its weight, and a text gets the weighted mean.
    `student.spread` is the centre and the scale of the predictions.
    """
    binary = values.dtype == bool
    student, share = _untrained(f.MEAN, settings, seed), (values.sum() + 1) / (len(values) + 2)
    spread = (math.log(share / (1 - share)), 2.0) if binary else (values.mean(), values.std() or 1)
    student.spread = torch.tensor(spread, dtype=torch.float32)
    student.usual.data[1] = 0.25  # so that a block's weight begins in proportion to its bytes
    wanted = torch.from_numpy(values).float().to(texts.device)

    def loss(student: Student, batch: Batch, _: Tensor, found: Tensor) -> Tensor:
        total, weight = batch.by_text(found).T
        if binary:
            return functional.binary_cross_entropy_with_logits(total / weight, wanted[batch.texts])
        return functional.mse_loss(total / weight, wanted[batch.texts]) / student.spread[1] ** 2

    return _fit(student, texts, np.arange(len(values)), loss, settings, seed, quiet)


def _untrained(values: int, settings: Settings, seed: int) -> Student:
    """Make a student with random weights, which gives this many `values` for each block."""
    torch.manual_seed(seed)
    student = Student(f.table_size(settings.table_bits), values)
    torch.nn.init.normal_(student.table, std=0.02)
    student.table.data[: f.FIRST_NGRAM_ROW] *= 10
    student.table.data[f.PADDING] = 0
    for last in (student.context_out.weight, student.context_out.bias):
        torch.nn.init.zeros_(last)
    return student


def _fit(
    student: Student,
    texts: Texts,
    usable: Array,
    loss: Loss,
    settings: Settings,
    seed: int,
    quiet: bool,
) -> Student:
    """Train the student with AdamW on the texts with the indices `usable`, and return it frozen."""
    device, chance = texts.device, np.random.default_rng(seed)
    student.to(device)
    dense = [each for each in student.parameters() if each is not student.table]
    optimizer = torch.optim.AdamW(dense, settings.rate, fused=True)
    optimizer.add_param_group({"params": [student.table], "lr": settings.table_rate})
    order = np.concatenate([chance.permutation(usable) for _ in range(settings.epochs)])
    steps = len(np.unique(starts_of(texts.counts[order]) // settings.step_blocks))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARM_UP, 1 - step / steps)
    )
    kept = torch.tensor([1, 1, *[1 - settings.dropout] * len(f.NGRAMS)], device=device)
    batches = texts.batches(order, settings.step_blocks, settings.table_bits)
    for batch in tqdm(batches, "training", steps, leave=False, disable=quiet or None):
        rows = batch.rows
        scales = ((torch.rand(rows.shape, device=device) < kept) & (rows != f.PADDING)) / kept
        embedded = student.table.index_select(0, rows.flatten()) * scales.view(-1, 1)
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            patches = student.patches(embedded, batch.positions)
        optimizer.zero_grad()
        loss(student, batch, patches, student.values(patches, rows, batch.positions)).backward()
        torch.nn.utils.clip_grad_norm_(dense, 1.0)
        optimizer.step()
        schedule.step()
    student.table.data = student.table.data.half().float()  # as it is stored
    return student.eval().requires_grad_(False)


def sums(student: Student, texts: Texts) -> Array:
    """Run the student, and return `[texts, values]`: its blocks' values, summed over each text."""
    order, bits = np.arange(len(texts.counts)), f.table_bits(len(student.table))
    parts = [
        batch.by_text(student(batch.rows, batch.positions)).cpu().numpy()
        for batch in texts.batches(order, _PREDICTED_AT_ONCE, bits)
    ]
    return np.concatenate([np.empty((0, len(student.usual))), *parts])
