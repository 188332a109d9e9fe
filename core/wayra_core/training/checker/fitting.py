"""Fitting a checker's adapter to labelled answers.

The loss has two terms. One is the cross entropy of each token whose class is known, or is known to
be one of two. The other is on each answer's most doubtful token, since that token decides the
verdict. It also learns from answers of which it is only known that something in them is wrong.

A *checker* is an encoder that classes each token of an answer as supported by its sources,
unsupported, or claiming nothing. Only its *adapter* (LoRA matrices) and its head are trained. In an
example's labels, every word of an `unsupported` span is wrong, and some word of a `faulty` one.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm
from transformers import get_linear_schedule_with_warmup

from wayra.protocol.errors import WayraError
from wayra.protocol.schema import Span
from wayra_core.arrays import Array
from wayra_core.checkers import adapter
from wayra_core.training.checker.network import Encoded, Network, batches

# The columns of a token's targets. The first three say which classes it may have.
_SUPPORTED, _UNSUPPORTED, _NO_CLAIM, _DECIDES = range(4)
_VERDICT_WEIGHT = 0.3
_SHORT_ANSWER_TOKENS = 40
"""Up to this length, all answers weigh alike. Past it, the weight grows as the length's root."""
_IMPOSSIBLE = -1e4


def fit(
    network: Network,
    epochs: Sequence[Sequence[Encoded]],
    learning_rate: float,
    seed: int,
    quiet: bool,
) -> None:
    """Train the network in place. Each epoch may have examples of its own."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    steps = list(chain(*(_shuffled(epoch, network.tokens_per_batch, rng) for epoch in epochs)))
    parameters = list(adapter.trainable(network.model).values())
    optimizer = torch.optim.AdamW(parameters, learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(steps) // 15, len(steps))
    # An answer weighs the same in a batch of few long examples as in one of many short ones.
    typical_batch_size = sum(map(len, steps)) / max(len(steps), 1)

    network.model.train()
    for batch in tqdm(steps, "training", unit="step", leave=False, disable=quiet or None):
        logits = network.logits([encoded.inputs for encoded in batch])
        targets = np.zeros((*logits.shape[:2], 4), bool)
        for row, encoded in enumerate(batch):
            targets[row, encoded.answer_tokens] = token_targets(encoded)
        is_supported = torch.tensor([encoded.example.is_supported for encoded in batch])
        losses = answer_losses(
            logits,
            torch.from_numpy(targets).to(logits.device, non_blocking=True),
            is_supported.to(logits.device, non_blocking=True),
        )
        (losses.sum() / typical_batch_size).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    network.model.eval()
    if not all(parameter.isfinite().all() for parameter in parameters):
        raise WayraError("the training diverged; try another --seed")


def token_targets(encoded: Encoded) -> Array:
    """Return `[answer's tokens, 4]`: the classes that each may have, and if it decides the verdict.

    A token that may have any class adds nothing to the loss.
    """
    example = encoded.example
    unsupported = _overlaps(encoded.spans, example.unsupported)
    faulty = _overlaps(encoded.spans, example.faulty)
    no_claim = _overlaps(encoded.spans, example.no_claim or []) & ~unsupported
    is_word = np.array(
        [any(map(str.isalnum, example.answer[start:end])) for start, end in encoded.spans.tolist()]
    )
    targets = np.zeros((len(encoded.spans), 4), bool)
    targets[:, _SUPPORTED] = ~unsupported & ~no_claim
    targets[:, _UNSUPPORTED] = unsupported | faulty
    targets[:, _NO_CLAIM] = no_claim | (~unsupported & (~is_word | (example.no_claim is None)))
    targets[:, _DECIDES] = True if example.is_supported else unsupported | faulty
    return targets


def answer_losses(logits: Tensor, targets: Tensor, is_supported: Tensor) -> Tensor:
    """Return each answer's loss. Tokens outside the answer have targets that are all false."""
    allowed = targets[..., :_DECIDES]
    in_answer = allowed.any(dim=-1)
    token_losses = logits.logsumexp(-1) - logits.masked_fill(~allowed, _IMPOSSIBLE).logsumexp(-1)
    token_count = in_answer.sum(dim=1).clamp(min=1)
    scale = (token_count * token_count.clamp(max=_SHORT_ANSWER_TOKENS)).sqrt()
    token_loss = (token_losses * in_answer).sum(dim=1) / scale

    doubt = logits[..., _UNSUPPORTED] - logits[..., _SUPPORTED].logaddexp(logits[..., _NO_CLAIM])
    decides = targets[..., _DECIDES]
    greatest_doubt = doubt.masked_fill(~decides, _IMPOSSIBLE).amax(dim=1)
    verdict_loss = torch.nn.functional.softplus(greatest_doubt.where(is_supported, -greatest_doubt))
    return token_loss + _VERDICT_WEIGHT * verdict_loss * decides.any(dim=1)


def _overlaps(token_spans: Array, spans: list[Span]) -> Array:
    overlaps = np.zeros(len(token_spans), bool)
    for start, end in spans:
        overlaps |= (token_spans[:, 0] < end) & (start < token_spans[:, 1])
    return overlaps


def _shuffled(
    epoch: Sequence[Encoded], max_tokens: int, rng: np.random.Generator
) -> Iterator[list[Encoded]]:
    """Yield batches in random order. Each has examples of similar length, to save padding."""
    lengths = np.array(list(map(len, epoch)))
    order = np.argsort(lengths * rng.uniform(0.92, 1.08, len(lengths)))
    in_order = batches(lengths, order, max_tokens)
    for position in rng.permutation(len(in_order)):
        yield [epoch[index] for index in in_order[position]]
