"""Each family's transformers modules, rewritten in the layout that the kernels load."""

from typing import Any

import torch
from torch import Tensor

from wayra_server.building import architectures, modules
from wayra_server.engines.cuda.canonical import Structure
from wayra_server.manifest import ModelSpec

Weights = dict[str, Tensor]

_GELUS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "relu": "relu"}
_ALIGNMENT = 8  # the kernels load rows in pieces of 16 bytes
_LARGEST_HEAD = 128


def convertible(config: Any) -> bool:
    inner = getattr(config, "intermediate_size", None) or getattr(config, "n_inner", None) or 0
    return (
        _activation(config) is not None
        and config.hidden_size % _ALIGNMENT == inner % _ALIGNMENT == 0
        and _head_size(config) <= _LARGEST_HEAD
    )


def convert(model: Any, spec: ModelSpec) -> tuple[Structure, Weights]:
    config = model.config
    family = architectures.family(config.model_type)
    causal = family in ("llama", "gpt2")
    weights = {"llama": _llama, "gpt2": _gpt2}.get(family, _bert)(model, spec.window)
    weights["embedding"] = model.get_input_embeddings().weight
    if causal:
        weights["opening"] = modules.opening(model, spec.prefix_id)
    if causal and (head := model.get_output_embeddings().weight) is not weights["embedding"]:
        weights["head.weight"] = head
    structure = Structure(
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads if family == "llama" else config.num_attention_heads,
        head_size=_head_size(config),
        activation=str(_activation(config)),
        causal=causal,
        centered=family != "llama",
        post_norm=not causal,
        eps=getattr(
            config,
            {"llama": "rms_norm_eps", "gpt2": "layer_norm_epsilon"}.get(family, "layer_norm_eps"),
        ),
    )
    return structure, weights


def _activation(config: Any) -> str | None:
    family = architectures.family(config.model_type)
    if family == "llama":
        return "swiglu" if config.hidden_act == "silu" else None
    if family == "deberta":
        return None
    return _GELUS.get(config.activation_function if family == "gpt2" else config.hidden_act)


def _head_size(config: Any) -> int:
    return int(
        getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    )


def _llama(model: Any, window: int) -> Weights:
    body = model.base_model
    cos, sin = body.rotary_emb(torch.zeros(1), torch.arange(window)[None])
    weights = {"rotary": torch.stack([cos[0], sin[0]], dim=-1).chunk(2, dim=1)[0]}
    for n, layer in enumerate(body.layers):
        attention, mlp = layer.self_attn, layer.mlp
        weights |= _joined(f"{n}.norm1", layer.input_layernorm)
        weights |= _joined(f"{n}.qkv", attention.q_proj, attention.k_proj, attention.v_proj)
        weights |= _joined(f"{n}.out", attention.o_proj)
        weights |= _joined(f"{n}.norm2", layer.post_attention_layernorm)
        weights |= _joined(f"{n}.up", mlp.gate_proj, mlp.up_proj)
        weights |= _joined(f"{n}.down", mlp.down_proj)
    return weights | _joined("norm", body.norm)


def _gpt2(model: Any, window: int) -> Weights:
    body, config = model.base_model, model.config
    weights = {"positions": body.wpe.weight[:window]}
    for n, layer in enumerate(body.h):
        weights |= _joined(f"{n}.norm1", layer.ln_1) | _joined(f"{n}.norm2", layer.ln_2)
        matrices = {
            "qkv": layer.attn.c_attn,
            "out": layer.attn.c_proj,
            "up": layer.mlp.c_fc,
            "down": layer.mlp.c_proj,
        }
        for name, conv in matrices.items():
            weights |= {
                f"{n}.{name}.weight": conv.weight.T.clone(),
                f"{n}.{name}.bias": conv.bias.clone(),
            }
        # The kernel divides by the root of the head size; any other scaling goes into the queries.
        scale = 1.0 if config.scale_attn_weights else _head_size(config) ** 0.5
        for part in ("weight", "bias"):
            weights[f"{n}.qkv.{part}"][: config.hidden_size] *= scale / (
                n + 1 if config.scale_attn_by_inverse_layer_idx else 1
            )
    return weights | _joined("norm", body.ln_f)


def _bert(model: Any, window: int) -> Weights:
    body, offset = model.base_model, architectures.position_offset(model.config)
    weights = {
        "positions": body.embeddings.position_embeddings.weight[offset : offset + window],
        "types": body.embeddings.token_type_embeddings.weight,
    }
    norm = body.embeddings.LayerNorm  # each norm is filed with the block that reads its output
    for n, layer in enumerate(body.encoder.layer):
        attention = layer.attention
        weights |= _joined(f"{n}.norm1", norm)
        weights |= _joined(
            f"{n}.qkv", attention.self.query, attention.self.key, attention.self.value
        )
        weights |= _joined(f"{n}.out", attention.output.dense)
        weights |= _joined(f"{n}.norm2", attention.output.LayerNorm)
        weights |= _joined(f"{n}.up", layer.intermediate.dense)
        weights |= _joined(f"{n}.down", layer.output.dense)
        norm = layer.output.LayerNorm
    pool, _, classifier = modules.classifier_head(model)
    return (
        weights | _joined("norm", norm) | _joined("pool", pool) | _joined("classifier", classifier)
    )


def _joined(name: str, *parts: Any) -> Weights:
    weights = {f"{name}.weight": torch.cat([part.weight for part in parts])}
    if getattr(parts[0], "bias", None) is not None:
        weights[f"{name}.bias"] = torch.cat([part.bias for part in parts])
    return weights
