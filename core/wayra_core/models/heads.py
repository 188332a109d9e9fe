"""A checkpoint with its task's head, as a PyTorch module that takes packed rows.

These modules are what is exported to ONNX, and what the eager engine runs. There is one for each
kind of head in `HEADS`. The architecture's own layers come from a `Family`.

*Packed rows* are three int32 `[rows, width]` tensors: token ids, positions, and either the target
ids of a language model or the token types of a classifier. Several sequences may share a row.
Positions restart at 0 for each sequence, and that alone decides which tokens see each other.

Every input is clamped to its range, because a caller can send any numbers straight to a TensorRT
plan. The *plain model* below is transformers' model in float32, run on one sequence. A build
records its outputs, against which each engine is checked.
"""

from dataclasses import replace
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor, nn

from wayra_core.manifest import Head, ModelSpec
from wayra_core.models.family import Family, Weights, named_weights
from wayra_core.models.structure import Structure

_VOCABULARY_CHUNK_SIZE = 4096


class PackedModel(nn.Module):
    """The base class of the heads. Call `in_dtype` once before calling the module."""

    auto_class: Any
    """The class of transformers that loads a checkpoint with this head."""
    description: str
    """What error messages call such a model."""

    def __init__(self, family: Family, spec: ModelSpec) -> None:
        super().__init__()
        self.family = family
        self.body = family.body
        self.spec = spec
        self.heads = family.heads  # the number of attention heads

    def in_dtype(self, dtype: str) -> nn.Module:
        """Convert this module in place to run packed rows in `dtype`, and return it.

        The plain model shares its modules, so `reference` and `logits` no longer work afterwards.
        """
        torch_dtype = getattr(torch, dtype)
        self.family.prepare(torch_dtype, self.spec.window)
        # `to()` would also cast buffers, and the rotary frequencies must stay in float32.
        for parameter in self.parameters():
            parameter.data = parameter.data.to(torch_dtype)
        return self.eval().requires_grad_(False)

    def reference(self, tokenizer: Tokenizer, texts: list[Any]) -> Tensor:
        """Return the plain model's outputs for one item, which is a text or a pair of texts."""
        raise NotImplementedError

    def logits(self, ids: Any, token_types: Any) -> Tensor:
        """Return the plain classifier's logits for one tokenized sequence."""
        inputs = self._token_type_inputs(torch.tensor(token_types)[None])
        logits: Tensor = self.family.model(torch.tensor(ids)[None].long(), **inputs)[0]
        return logits[0]

    def head_weights(self) -> Weights:
        """Return the head's weights, by the names that the `cuda` engine's kernels use."""
        raise NotImplementedError

    def structure(self) -> Structure | None:
        """Describe the model for those kernels, or return None if they can't run it."""
        return self.family.structure()

    def _token_type_inputs(self, token_type_ids: Tensor) -> dict[str, Tensor]:
        """Return the keyword argument for token types, or nothing if the model takes none."""
        if not self.family.has_token_types:
            return {}
        return {"token_type_ids": token_type_ids.clamp(0, self.spec.token_types - 1).long()}

    def _unpack(self, input_ids: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return clamped ids and positions, and which pairs of tokens belong to one sequence.

        The last is `[rows, width, width]`. Two tokens do if their sequences start in one column.
        """
        positions = position_ids.clamp(0, self.spec.window - 1).long()
        start_column = torch.arange(positions.shape[1], device=positions.device) - positions
        same_sequence = start_column[:, :, None] == start_column[:, None, :]
        ids = input_ids.clamp(0, self.spec.vocab_size - 1).long()
        return ids, positions, same_sequence


class _LanguageModel(PackedModel):
    """Gives the log-probability of each token's target, as `[rows, width]`."""

    auto_class = transformers.AutoModelForCausalLM
    description = "a language model"
    after_prefix: Tensor
    """Each token's log-probability right after the prefix token (such as BOS) that opens a text.

    It is a constant, so it is computed once in float32. It is also the one prediction that half
    precision gets badly wrong: the prefix token's activations grow to tens of thousands and then
    cancel, which would shift every score.
    """

    def __init__(self, family: Family, spec: ModelSpec) -> None:
        super().__init__(family, spec)
        logits = family.model(torch.tensor([[spec.prefix_id]])).logits[0, 0]
        self.register_buffer("after_prefix", logits.log_softmax(dim=0))

    def in_dtype(self, dtype: str) -> nn.Module:
        """Cut the output matrix into chunks of the vocabulary, and then convert as usual."""
        weight = self.family.model.get_output_embeddings().weight
        # Subtracting the mean row shifts all logits alike, which softmax ignores. Without it,
        # GPT-2's logits lie near -100, where float16 is coarse.
        chunks = (weight - weight.mean(dim=0)).split(_VOCABULARY_CHUNK_SIZE)
        self.head = nn.ParameterList(chunk.T.contiguous() for chunk in chunks)
        return super().in_dtype(dtype)

    def reference(self, tokenizer: Tokenizer, texts: list[Any]) -> Tensor:
        """Return the plain model's log-probability for each token of the text, up to the window."""
        text_ids = tokenizer.encode(texts[0], add_special_tokens=False).ids[: self.spec.window]
        ids = torch.tensor([self.spec.prefix_id, *text_ids])
        logits = self.family.model(ids[None, :-1]).logits[0]
        return -nn.functional.cross_entropy(logits, ids[1:], reduction="none")

    def head_weights(self) -> Weights:
        weights = {"after_prefix": self.after_prefix}
        output_matrix = self.family.model.get_output_embeddings().weight
        if output_matrix is not self.body.get_input_embeddings().weight:
            weights["head.weight"] = output_matrix
        return weights

    def forward(self, input_ids: Tensor, position_ids: Tensor, target_ids: Tensor) -> Tensor:
        ids, positions, same_sequence = self._unpack(input_ids, position_ids)
        visible = same_sequence & (positions[:, :, None] >= positions[:, None, :])
        if self.spec.shared_prefix:
            visible = visible | _shared_prefix_mask(positions.int(), visible)
        hidden = self.family.hidden_states(ids, positions, visible)
        targets = target_ids.clamp(0, self.spec.vocab_size - 1).long()[..., None]
        log_probabilities = self._log_probabilities(hidden, targets)
        is_prefix_token = (positions == 0) & (ids == self.spec.prefix_id)
        return torch.where(is_prefix_token, self.after_prefix[targets[..., 0]], log_probabilities)

    def _log_probabilities(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """Take the vocabulary a chunk at a time, so that memory does not grow with its size."""
        log_sums = []
        target_logits = torch.zeros_like(targets, dtype=torch.float32)
        for index, weight in enumerate(self.head):
            logits = (hidden @ weight).float()
            # This spells out logsumexp, since ONNX Runtime's own is 4 times slower.
            max_logit = logits.amax(dim=-1, keepdim=True)
            log_sums.append((logits - max_logit).exp().sum(dim=-1, keepdim=True).log() + max_logit)
            # A target that lies in a later chunk gets a wrong logit here, which that one replaces.
            index_in_chunk = targets - index * _VOCABULARY_CHUNK_SIZE
            logit = logits.gather(-1, index_in_chunk.clamp(0, weight.shape[1] - 1))
            target_logits = torch.where(index_in_chunk >= 0, logit, target_logits)
        return target_logits[..., 0] - torch.cat(log_sums, dim=-1).logsumexp(dim=-1)


def _shared_prefix_mask(positions: Tensor, visible_in_branch: Tensor) -> Tensor:
    """Return which tokens of a shared prefix each token sees, as `[rows, queries, keys]`.

    Several continuations, or branches, can follow one copy of their context. A branch begins where
    the positions fall back to some `p` above 0, and it also sees the first `p` tokens of the
    sequence. `visible_in_branch` is the causal mask within each branch.
    """
    columns = torch.arange(positions.shape[1], dtype=torch.int32, device=positions.device)
    start_columns = torch.where(positions == 0, columns, 0)[:, None, :]
    # A token's sequence starts at the last position 0 that is not after the token.
    start = torch.where(columns <= columns[:, None], start_columns, 0).amax(dim=-1, keepdim=True)
    # A token sees `position + 1` tokens in all. Those that its branch lacks are the prefix.
    total_seen = positions[..., None] + 1
    prefix_length = total_seen - visible_in_branch.sum(dim=-1, keepdim=True, dtype=torch.int32)
    return (columns >= start) & (columns < start + prefix_length)


class _SequenceClassifier(PackedModel):
    """Gives `[rows, width, labels]` logits, of which those at each sequence's first token count."""

    auto_class: Any = transformers.AutoModelForSequenceClassification
    description = "a classifier"

    def __init__(self, family: Family, spec: ModelSpec) -> None:
        super().__init__(family, spec)
        self.head = nn.Sequential(*self._head_modules())

    def reference(self, tokenizer: Tokenizer, texts: list[Any]) -> Tensor:
        encoding = tokenizer.encode(*texts)
        return self.logits(encoding.ids, encoding.type_ids)

    def head_weights(self) -> Weights:
        # Before the projection there is nothing, or a dense layer, an activation and maybe a norm.
        *pooler, projection = self.head
        weights = named_weights("classifier", projection)
        if pooler:
            weights |= named_weights("pool", pooler[0])
        if len(pooler) > 2:
            weights |= named_weights("pool_norm", pooler[2])
        return weights

    def forward(self, input_ids: Tensor, position_ids: Tensor, token_type_ids: Tensor) -> Tensor:
        ids, positions, same_sequence = self._unpack(input_ids, position_ids)
        inputs = self._token_type_inputs(token_type_ids)
        hidden = self.family.hidden_states(ids, positions, same_sequence, **inputs)
        logits: Tensor = self.head(self._pool(hidden, same_sequence))
        return logits.float()

    def _head_modules(self) -> tuple[Any, ...]:
        return self.family.classifier()

    def _pool(self, hidden: Tensor, same_sequence: Tensor) -> Tensor:
        return self.family.pool(hidden, same_sequence)


class _TokenClassifier(_SequenceClassifier):
    """Gives `[rows, width, labels]` logits, with each token classified by itself."""

    auto_class = transformers.AutoModelForTokenClassification
    description = "a classifier of tokens"

    def structure(self) -> Structure | None:
        structure = self.family.structure()
        if structure is None:
            return None
        return replace(structure, mean_pooling=False, per_token=True)

    def _head_modules(self) -> tuple[Any, ...]:
        return self.family.token_classifier()

    def _pool(self, hidden: Tensor, same_sequence: Tensor) -> Tensor:
        return hidden


class FirstTokenClassifier(nn.Module):
    """Wraps a sequence classifier, to finish its last layer only at each sequence's first token.

    `attention_output` is the module of `model` from which onward tokens no longer affect each
    other. The other tokens are dropped from its inputs, which saves most of a layer's work.
    """

    def __init__(self, model: nn.Module, attention_output: nn.Module) -> None:
        super().__init__()
        self.model = model
        # The list keeps PyTorch from registering this module of `model` a second time.
        self._attention_output = [attention_output]

    def forward(
        self, ids: Tensor, positions: Tensor, token_types: Tensor, output_indices: Tensor
    ) -> Tensor:
        """Return `[sequences, labels]` logits. `output_indices` count tokens row after row."""

        def select_tokens(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(x.flatten(0, 1).index_select(0, output_indices)[None] for x in inputs)

        with self._attention_output[0].register_forward_pre_hook(select_tokens):
            logits: Tensor = self.model(ids, positions, token_types)
        return logits[0]


HEADS: dict[Head, type[PackedModel]] = {
    "next_token": _LanguageModel,
    "sequence": _SequenceClassifier,
    "token": _TokenClassifier,
}
