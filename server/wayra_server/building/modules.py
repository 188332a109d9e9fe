"""transformers' models, wrapped to take packed rows. These are the modules that get exported.

Ids and positions are clamped, since nothing stands between a caller and a TensorRT plan.
"""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn

from wayra.protocol.errors import SetupError
from wayra_server.building import architectures
from wayra_server.manifest import Kind, ModelSpec

_VOCABULARY_CHUNK = 4096


def load(folder: Path, kind: Kind, name: str | None = None) -> Any:
    """The checkpoint in float32, with attention written out as exporters need it."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    auto: Any = (
        transformers.AutoModelForCausalLM
        if kind == "causal"
        else transformers.AutoModelForSequenceClassification
    )
    try:
        model, report = auto.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
            trust_remote_code=False,
        )
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        reason = str(error).strip().splitlines()[0]
        raise SetupError(f"transformers can't load {name or folder}: {reason}") from None
    if missing := sorted(report["missing_keys"]):
        # transformers would fill them with random numbers.
        role = "a language model" if kind == "causal" else "an NLI classifier"
        raise SetupError(
            f"{name or folder} is not {role}: it has no weights for {', '.join(missing[:3])}"
        )
    return model.eval().requires_grad_(False)


def packed(model: Any, spec: ModelSpec, dtype: str) -> nn.Module:
    """Takes `model` over, and leaves it in `dtype`."""
    module = (_LanguageModel if spec.kind == "causal" else _Classifier)(model, spec)
    # Not `to()`: rotary frequencies are buffers, and must stay in float32.
    for parameter in module.parameters():
        parameter.data = parameter.data.to(getattr(torch, dtype))
    return module.eval().requires_grad_(False)


def opening(model: Any, prefix: int) -> Tensor:
    """Each word's log-probability right after the prefix, from the model in float32.

    It is a constant, and the one prediction that half precision gets badly wrong: the prefix
    token's activations grow to tens of thousands and then cancel, which would shift every score.
    """
    logits: Tensor = model(torch.tensor([[prefix]])).logits[0, 0]
    return logits.log_softmax(dim=0)


class _Packed(nn.Module):
    def __init__(self, model: Any, spec: ModelSpec) -> None:
        super().__init__()
        self.body, self.spec = model.base_model, spec

    def prepare(self, input_ids: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Safe ids and positions, and which tokens of a row belong to one sequence."""
        positions = position_ids.clamp(0, self.spec.window - 1).long()
        start = torch.arange(positions.shape[1], device=positions.device) - positions
        together = start[:, :, None] == start[:, None, :]
        return input_ids.clamp(0, self.spec.vocab_size - 1).long(), positions, together

    def additive(self, visible: Tensor) -> Tensor:
        dtype = self.body.dtype
        # Half the lowest number, so that adding a score to it can't overflow.
        return (~visible[:, None]).to(dtype) * (torch.finfo(dtype).min / 2)


class _LanguageModel(_Packed):
    opening: Tensor

    def __init__(self, model: Any, spec: ModelSpec) -> None:
        super().__init__(model, spec)
        self.register_buffer("opening", opening(model, spec.prefix_id))
        weight = model.get_output_embeddings().weight
        # Softmax ignores a shift. GPT-2's own logits lie near -100, where float16 is coarse.
        chunks = (weight - weight.mean(dim=0)).split(_VOCABULARY_CHUNK)
        self.head = nn.ParameterList(chunk.T.contiguous() for chunk in chunks)

    def forward(self, input_ids: Tensor, position_ids: Tensor, target_ids: Tensor) -> Tensor:
        ids, positions, together = self.prepare(input_ids, position_ids)
        mask = self.additive(together & (positions[:, :, None] >= positions[:, None, :]))
        hidden = self.body(
            input_ids=ids, position_ids=positions, attention_mask=mask, use_cache=False
        )[0]
        # A chunk of the vocabulary at a time, so that memory does not grow with it.
        targets = target_ids.clamp(0, self.spec.vocab_size - 1).long()[..., None]
        totals, picked = [], torch.zeros_like(targets, dtype=torch.float32)
        for number, weight in enumerate(self.head):
            logits = (hidden @ weight).float()
            totals.append(logits.logsumexp(dim=-1, keepdim=True))
            place = targets - number * _VOCABULARY_CHUNK
            logit = logits.gather(-1, place.clamp(0, weight.shape[1] - 1))
            picked = torch.where(place >= 0, logit, picked)
        computed = picked[..., 0] - torch.cat(totals, dim=-1).logsumexp(dim=-1)
        opens = (positions == 0) & (ids == self.spec.prefix_id)
        return torch.where(opens, self.opening[targets[..., 0]], computed)


class _Classifier(_Packed):
    def __init__(self, model: Any, spec: ModelSpec) -> None:
        super().__init__(model, spec)
        self.family = architectures.family(spec.architecture)
        self.offset = architectures.position_offset(model.config)
        self.head = nn.Sequential(*classifier_head(model))

    def forward(self, input_ids: Tensor, position_ids: Tensor, token_type_ids: Tensor) -> Tensor:
        ids, positions, together = self.prepare(input_ids, position_ids)
        types = token_type_ids.clamp(0, self.spec.token_types - 1).long()
        inputs = {
            "input_ids": ids,
            "position_ids": positions + self.offset,
            "token_type_ids": types,
        }
        if self.family == "deberta":
            hidden = self._deberta(self.body.embeddings(**inputs), positions, together)
        else:
            hidden = self.body(**inputs, attention_mask=self.additive(together))[0]
        logits: Tensor = self.head(hidden)
        return logits.float()

    def _deberta(self, embedded: Tensor, positions: Tensor, together: Tensor) -> Tensor:
        """Its encoder's own loop can't give the convolution of v2 models a mask for packed rows."""
        encoder, hidden = self.body.encoder, embedded
        relative = {
            "relative_pos": encoder.get_rel_pos(hidden),
            "rel_embeddings": encoder.get_rel_embedding(),
        }
        for number, layer in enumerate(encoder.layer):
            hidden = layer(hidden, together[:, None], **relative)[0]
            if number == 0 and (block := encoder.conv) is not None:
                mixed = _convolve_within_sequences(block.conv, embedded, positions)
                hidden = block.LayerNorm(
                    hidden + transformers.activations.ACT2FN[block.conv_act](mixed)
                )
        return hidden


def classifier_head(model: Any) -> tuple[Any, Any, Any]:
    """The dense layer, activation and projection that turn the first token into logits."""
    family = architectures.family(model.config.model_type)
    if family == "roberta":
        return model.classifier.dense, nn.Tanh(), model.classifier.out_proj
    if family == "bert":
        return model.base_model.pooler.dense, nn.Tanh(), model.classifier
    activation = transformers.activations.ACT2FN[model.config.pooler_hidden_act]
    return model.pooler.dense, activation, model.classifier


def _convolve_within_sequences(conv: Any, hidden: Tensor, positions: Tensor) -> Tensor:
    reach, width = conv.padding[0], hidden.shape[1]
    padded = nn.functional.pad(hidden, (0, 0, reach, reach))
    padded_positions = nn.functional.pad(positions, (reach, reach), value=-2 * reach)
    total: Tensor = conv.bias
    for tap in range(2 * reach + 1):
        inside = padded_positions[:, tap : tap + width] == positions + (tap - reach)
        neighbours = (padded[:, tap : tap + width] * inside[..., None]).transpose(1, 2)
        weight = conv.weight[..., tap : tap + 1]
        total = total + nn.functional.conv1d(neighbours, weight, groups=conv.groups).transpose(1, 2)
    return total
