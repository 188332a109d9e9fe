"""The training loop of `wayra distill`.

`fit_teacher` trains a student on a language model's loss for each word, and `fit_values` on one
value for each text. Both return the student's arrays. A text's words are described anew whenever it
is in a batch, since keeping them would take eight times the memory of the texts.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from wayra.protocol.buffers import Buffer
from wayra.protocol.errors import WayraError
from wayra_core.arrays import Array, starts_of
from wayra_core.students import format as f
from wayra_core.students import words
from wayra_core.training.network import Batch, StudentNetwork
from wayra_core.training.vocabulary import Vocabulary

_WARM_UP_STEPS = 20
"""The learning rate rises for this many steps, and then falls linearly to zero."""
_MAX_BYTES_PER_STEP = 1_000_000
_CONSTANT_INPUT = f.HEAD_INPUTS - 1
_TOKEN_WEIGHT = 4.0
"""A token count's squared error weighs this much more than a loss's: a token is a few nats."""
_WORD_WEIGHT = 0.2
"""The weight of the words' squared errors, beside the error in the texts' log perplexity."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The hyperparameters of one training. `StudentNetwork` explains the first two."""

    min_count: int
    dropout: float
    epochs: int
    steps_per_epoch: int
    learning_rate: float = 5e-3
    table_learning_rate: float = 1e-2
    table_weight_decay: float = 0.3


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Where and how a student is trained."""

    device: torch.device
    seed: int
    quiet: bool

    def fit_teacher(
        self, vocabulary: Vocabulary, texts: Sequence[bytes], labels: Sequence[Array]
    ) -> dict[str, Array]:
        """Train a student to predict a language model's loss and its number of tokens.

        Each text's labels are `[words, 4]`: each word's loss and tokens, and the same without the
        tokens that repeat earlier text.
        """
        settings = teacher_settings(sum(map(len, texts)))
        torch.manual_seed(self.seed)
        network = StudentNetwork(vocabulary, 2, settings.min_count, settings.dropout)
        typical = torch.from_numpy(np.concatenate(labels[:1000])).float().mean(dim=0)
        for head, bias in zip(network.heads, typical.view(2, 2), strict=True):
            head.of_word.bias.data = bias.clone()
        weights = torch.tensor([1, _TOKEN_WEIGHT] * 2, device=self.device)

        def loss(indices: Array, batch: Batch, values: Tensor) -> Tensor:
            """The words say where a text is hard, which its mean alone would take long to teach."""
            truth = torch.from_numpy(np.concatenate([labels[index] for index in indices]))
            truth = truth.to(self.device).float()
            of_words = ((values - truth).square() * weights).mean()
            sums = [batch.sum_by_text(each) for each in (values, truth)]
            found, true = (each[:, 0::2] / each[:, 1::2].clamp(min=1) for each in sums)
            return functional.smooth_l1_loss(found, true, beta=0.1) + _WORD_WEIGHT * of_words

        return self._fit(network, texts, loss, settings)

    def fit_values(
        self, vocabulary: Vocabulary, texts: Sequence[bytes], values: Array, is_domain: bool
    ) -> dict[str, Array]:
        """Train a student to predict one number for each text, or the log-odds of one boolean.

        With `is_domain`, the booleans tell a target's texts from a corpus's. How many there are of
        each, and how long they are, then says nothing of what the target is like.
        """
        settings = value_settings(len(texts))
        torch.manual_seed(self.seed)
        network = StudentNetwork(
            vocabulary, 1, settings.min_count, settings.dropout, reads_length=not is_domain
        )
        is_boolean = values.dtype == bool
        true_share = (values.sum() + 1) / (len(values) + 2) if is_boolean else 0.5
        odds = true_share / (1 - true_share)
        if is_boolean:
            centre, spread = 0.0 if is_domain else math.log(odds), 4.0
        else:
            centre, spread = values.mean(), values.std() or 1.0
        truths = torch.from_numpy(values).float().to(self.device)
        true_weight = torch.tensor(1 / odds if is_domain else 1.0, device=self.device)

        def loss(indices: Array, batch: Batch, word_values: Tensor) -> Tensor:
            total, count = batch.sum_by_text(functional.pad(word_values[:, :1], (0, 1), value=1)).T
            found, true = centre + spread * total / count, truths[indices]
            if is_boolean:
                return functional.binary_cross_entropy_with_logits(
                    found, true, pos_weight=true_weight
                )
            return functional.mse_loss(found, true) / spread**2

        arrays = self._fit(network, texts, loss, settings)
        # The first sum is to be the value for each word, and the second the number of words.
        of_value, of_count = arrays["head_output"][0]
        of_value *= spread
        of_value[_CONSTANT_INPUT] += centre
        of_count[:] = np.arange(len(of_count)) == _CONSTANT_INPUT
        return arrays

    def _fit(
        self,
        network: StudentNetwork,
        texts: Sequence[bytes],
        loss: Callable[[Array, Batch, Tensor], Tensor],
        settings: Settings,
    ) -> dict[str, Array]:
        """Train with AdamW. `loss` takes the texts' indices, their batch, and its words' values."""
        network.to(self.device)
        layers = [*network.dense.parameters(), *network.head_modules.parameters()]
        small_tables = [network.class_values, network.trait_values]
        groups = [
            {"params": layers, "lr": settings.learning_rate},
            {"params": small_tables, "lr": 3 * settings.learning_rate},
            {
                "params": [network.own_values],
                "lr": settings.table_learning_rate,
                "weight_decay": settings.table_weight_decay,
            },
        ]
        optimizer = torch.optim.AdamW(groups, fused=True)
        steps = _steps(np.array(list(map(len, texts))), settings, self.seed)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / _WARM_UP_STEPS, 1 - step / len(steps))
        )
        for indices in tqdm(steps, "training", leave=False, disable=self.quiet or None):
            batch = self._batch([texts[index] for index in indices])
            optimizer.zero_grad()
            loss(indices, batch, network(batch)).backward()
            torch.nn.utils.clip_grad_norm_(layers, 1.0)
            optimizer.step()
            schedule.step()
        if not all(parameter.isfinite().all() for parameter in network.parameters()):
            raise WayraError("the training diverged; try another --seed")
        return network.export()

    def _batch(self, texts: Sequence[bytes]) -> Batch:
        read = words.read_all(Buffer.of(texts))
        arrays = read.keys.view(np.int32), read.traits.view(np.int16), read.counts
        keys, traits, counts = (torch.from_numpy(array).to(self.device) for array in arrays)
        return Batch(
            keys, traits, torch.repeat_interleave(counts, output_size=len(keys)), len(texts)
        )


def teacher_settings(size: int) -> Settings:
    """Choose the settings for learning from a teacher's labels of `size` bytes."""
    if size < 5_000_000:
        steps = min(max(size // 8000, 5), 200)
        return Settings(min_count=5, dropout=0.1, epochs=6, steps_per_epoch=steps)
    epochs = 3 if size < 50_000_000 else 4  # A middling sample is most likely trained on a CPU.
    return Settings(min_count=3, dropout=0.05, epochs=epochs, steps_per_epoch=300)


def value_settings(text_count: int) -> Settings:
    """Choose the settings for learning one value of each of `text_count` texts.

    So few labels are soon learnt by heart, which two epochs and slow layers prevent. Dropout would
    do that too, but it shifts all the predictions, and so spoils the labels.
    """
    return Settings(
        min_count=4,
        dropout=0.0,
        epochs=2,
        steps_per_epoch=min(max(text_count // 4, 10), 300),
        learning_rate=1e-3,
        table_learning_rate=3e-2,
    )


def _steps(sizes: Array, settings: Settings, seed: int) -> list[Array]:
    """Return the indices of the texts for each step. Steps have about equally many bytes."""
    rng = np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(len(sizes)) for _ in range(settings.epochs)])
    step_bytes = min(max(sizes.sum() // settings.steps_per_epoch, 1), _MAX_BYTES_PER_STEP)
    step_of_text = starts_of(sizes[order]) // step_bytes
    return np.split(order, np.flatnonzero(np.diff(step_of_text)) + 1)
