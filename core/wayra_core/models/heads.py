"""A checkpoint with its head, as a module that takes packed rows. This is what gets exported.

Ids and positions are clamped, since nothing stands between a caller and a TensorRT plan.
"""

from dataclasses import replace
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor, nn

from wayra_core.manifest import Head, ModelSpec
from wayra_core.models.family import Family, Weights, joined
from wayra_core.models.structure import Structure

_VOCABULARY_CHUNK = 4096


class PackedModel(nn.Module):
    auto: Any
    role: str

    def __init__(self, family: Family, spec: ModelSpec) -> None:
        super().__init__()
        self.family, self.body, self.spec, self.heads = family, family.body, spec, family.heads

    def in_dtype(self, dtype: str) -> nn.Module:
        """Ready to run. Not by `to()`: rotary frequencies are buffers, and stay in float32."""
        self.family.prepare(getattr(torch, dtype), self.spec.window)
        for parameter in self.parameters():
            parameter.data = parameter.data.to(getattr(torch, dtype))
        return self.eval().requires_grad_(False)

    def reference(self, tokenizer: Tokenizer, texts: list[Any]) -> Tensor:
        """The outputs for one item, from the plain model."""
        raise NotImplementedError

    def logits(self, ids: Any, types: Any) -> Tensor:
        """A classifier's, for one sequence, from the plain model."""
        inputs = self._types(torch.tensor(types)[None])
        logits: Tensor = self.family.model(torch.tensor(ids)[None].long(), **inputs)[0]
        return logits[0]

    def head_weights(self) -> Weights:
        raise NotImplementedError

    def structure(self) -> Structure | None:
        return self.family.structure()

    def _types(self, given: Tensor) -> dict[str, Tensor]:
        types = given.clamp(0, self.spec.token_types - 1).long()
        return {"token_type_ids": types} if self.family.typed else {}

    def safe(self, input_ids: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Safe ids and positions, and which tokens of a row belong to one sequence."""
        positions = position_ids.clamp(0, self.spec.window - 1).long()
        start = torch.arange(positions.shape[1], device=positions.device) - positions
        together = start[:, :, None] == start[:, None, :]
        return input_ids.clamp(0, self.spec.vocab_size - 1).long(), positions, together


class _NextToken(PackedModel):
    auto, role = transformers.AutoModelForCausalLM, "a language model"
    after_prefix: Tensor
    """Each word's log-probability right after the prefix, from the model in float32.

    It is a constant, and the one prediction that half precision gets badly wrong: the prefix
    token's activations grow to tens of thousands and then cancel, which would shift every score.
    """

    def __init__(self, family: Family, spec: ModelSpec) -> None:
        super().__init__(family, spec)
        logits = family.model(torch.tensor([[spec.prefix_id]])).logits[0, 0]
        self.register_buffer("after_prefix", logits.log_softmax(dim=0))

    def in_dtype(self, dtype: str) -> nn.Module:
        weight = self.family.model.get_output_embeddings().weight
        # Softmax ignores a shift. GPT-2's own logits lie near -100, where float16 is coarse.
        chunks = (weight - weight.mean(dim=0)).split(_VOCABULARY_CHUNK)
        self.head = nn.ParameterList(chunk.T.contiguous() for chunk in chunks)
        return super().in_dtype(dtype)

    def reference(self, tokenizer: Tokenizer, texts: list[Any]) -> Tensor:
        own = tokenizer.encode(texts[0], add_special_tokens=False).ids[: self.spec.window]
        ids = torch.tensor([self.spec.prefix_id, *own])
        logits = self.family.model(ids[None, :-1]).logits[0]
        return -nn.functional.cross_entropy(logits, ids[1:], reduction="none")

    def head_weights(self) -> Weights:
        weight = self.family.model.get_output_embeddings().weight
        tied = weight is self.body.get_input_embeddings().weight
        return {"after_prefix": self.after_prefix} | ({} if tied else {"head.weight": weight})

    def forward(self, input_ids: Tensor, position_ids: Tensor, target_ids: Tensor) -> Tensor:
        ids, positions, together = self.safe(input_ids, position_ids)
        visible = together & (positions[:, :, None] >= positions[:, None, :])
        if self.spec.shared_prefix:
            visible = visible | _trunks(positions.int(), visible)
        hidden = self.family.hidden(ids, positions, visible)
        # A chunk of the vocabulary at a time, so that memory does not grow with it.
        targets = target_ids.clamp(0, self.spec.vocab_size - 1).long()[..., None]
        totals, picked = [], torch.zeros_like(targets, dtype=torch.float32)
        for number, weight in enumerate(self.head):
            logits = (hidden @ weight).float()
            # Spelled out, since ONNX Runtime's own logsumexp is 4 times slower.
            top = logits.amax(dim=-1, keepdim=True)
            totals.append((logits - top).exp().sum(dim=-1, keepdim=True).log() + top)
            place = targets - number * _VOCABULARY_CHUNK
            logit = logits.gather(-1, place.clamp(0, weight.shape[1] - 1))
            picked = torch.where(place >= 0, logit, picked)
        computed = picked[..., 0] - torch.cat(totals, dim=-1).logsumexp(dim=-1)
        is_prefix = (positions == 0) & (ids == self.spec.prefix_id)
        return torch.where(is_prefix, self.after_prefix[targets[..., 0]], computed)


def _trunks(positions: Tensor, own: Tensor) -> Tensor:
    """What each token sees before its branch, of which it sees `own`. `Packed` describes them."""
    index = torch.arange(positions.shape[1], dtype=torch.int32, device=positions.device)
    firsts = torch.where(positions == 0, index, 0)[:, None, :]
    start = torch.where(index <= index[:, None], firsts, 0).amax(dim=-1, keepdim=True)
    length = positions[..., None] + 1 - own.sum(dim=-1, keepdim=True, dtype=torch.int32)
    return (index >= start) & (index < start + length)


class _Sequence(PackedModel):
    auto: Any = transformers.AutoModelForSequenceClassification
    role = "a classifier"

    def __init__(self, family: Family, spec: ModelSpec) -> None:
        super().__init__(family, spec)
        self.head = nn.Sequential(*self._layers())

    def _layers(self) -> tuple[Any, ...]:
        return self.family.classifier()

    def reference(self, tokenizer: Tokenizer, texts: list[Any]) -> Tensor:
        encoding = tokenizer.encode(*texts)
        return self.logits(encoding.ids, encoding.type_ids)

    def head_weights(self) -> Weights:
        *before, projection = self.head
        weights = joined("classifier", projection) | (joined("pool", before[0]) if before else {})
        return weights | (joined("pool_norm", before[2]) if before[2:] else {})

    def forward(self, input_ids: Tensor, position_ids: Tensor, token_type_ids: Tensor) -> Tensor:
        ids, positions, together = self.safe(input_ids, position_ids)
        hidden = self.family.hidden(ids, positions, together, **self._types(token_type_ids))
        logits: Tensor = self.head(self._read(hidden, positions, together))
        return logits.float()

    def _read(self, hidden: Tensor, positions: Tensor, together: Tensor) -> Tensor:
        return self.family.pooled(hidden, positions, together)


class FirstTokens(nn.Module):
    """A classifier that finishes its last layer only at `firsts`, among the slots of all rows."""

    def __init__(self, model: nn.Module, narrowed: nn.Module) -> None:
        super().__init__()
        self.model, self._narrowed = model, [narrowed]

    def forward(self, ids: Tensor, positions: Tensor, types: Tensor, firsts: Tensor) -> Tensor:
        def pick(_: nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(each.flatten(0, 1).index_select(0, firsts)[None] for each in given)

        with self._narrowed[0].register_forward_pre_hook(pick):
            logits: Tensor = self.model(ids, positions, types)
        return logits[0]


class _Token(_Sequence):
    auto, role = transformers.AutoModelForTokenClassification, "a classifier of tokens"

    def structure(self) -> Structure | None:
        plain = self.family.structure()
        return plain and replace(plain, mean_pooling=False, per_token=True)

    def _layers(self) -> tuple[Any, ...]:
        return self.family.token_classifier()

    def _read(self, hidden: Tensor, positions: Tensor, together: Tensor) -> Tensor:
        return hidden


HEADS: dict[Head, type[PackedModel]] = {
    "next_token": _NextToken,
    "sequence": _Sequence,
    "token": _Token,
}
