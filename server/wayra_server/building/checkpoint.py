"""Building the stages' files from a transformers checkpoint."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from wayra.protocol.constants import LABELS
from wayra.protocol.errors import SetupError
from wayra_server.building import (
    architectures,
    labels,
    modules,
    probes,
    shapes,
    vocabulary,
    weights,
)
from wayra_server.building.order import Order, say
from wayra_server.engines.cuda import canonical
from wayra_server.manifest import GRAPH, Kind, ModelSpec, Runtime, files_of

_DEFAULT_WINDOW = 1024
_NLI_WINDOW = 512
_SMALLEST_WINDOW = 4


def build(order: Order, out: Path) -> ModelSpec:
    source = order.source
    kind: Kind = "causal" if order.task == "perplexity" else "nli"
    tokenizer = vocabulary.prepare(source, files_of(out, order.task, "tokenize"))
    model = modules.load(source.folder, kind, source.name)
    config = model.config
    if (known := tokenizer.get_vocab_size(with_added_tokens=False)) > config.vocab_size:
        raise SetupError(
            f"{source.name} has a tokenizer of {known} tokens and embeddings for "
            f"{config.vocab_size}"
        )
    window = _window(order, architectures.context(config))
    runtime: Runtime = "onnx" if order.engine == "cpu" else "plan"
    sizes = shapes.for_graph(window, config.num_attention_heads, order.profiles)
    if order.engine == "cuda":
        runtime, sizes = (
            "kernels" if weights.convertible(config) else "transformers",
            shapes.ragged(window),
        )

    details = (
        _language_model(order, model, tokenizer, window)
        if kind == "causal"
        else _classifier(order, model, tokenizer, window)
    )
    spec = ModelSpec(
        **order.identity(window, details.get("labels", [])),
        **asdict(sizes),
        **details,
        kind=kind,
        runtime=runtime,
        architecture=config.model_type,
        parameters=model.num_parameters(exclude_embeddings=kind == "nli"),
        vocab_size=config.vocab_size,
        window=window,
    )
    folder = files_of(out, order.task, "forward")
    if runtime == "kernels":
        canonical.save(folder, *weights.convert(model, spec))
    elif runtime == "transformers":
        say(f"{source.name} has no fused kernels, and will run through transformers")
        model.save_pretrained(folder)
    else:
        from wayra_server.building.export import export

        say(f"exporting {source.name} in {order.dtype}; this can take a few minutes")
        export(modules.packed(model, spec, order.dtype), spec, folder / GRAPH)
    return spec


def _window(order: Order, context: int) -> int:
    if order.task == "nli":
        return min(_NLI_WINDOW, context)
    if order.window and not _SMALLEST_WINDOW <= order.window <= context:
        raise SetupError(
            f"--window must be from {_SMALLEST_WINDOW} to {context}, the context of "
            f"{order.source.name}"
        )
    return order.window or min(_DEFAULT_WINDOW, context)


def _language_model(order: Order, model: Any, tokenizer: Tokenizer, window: int) -> dict[str, Any]:
    prefix = vocabulary.prefix(order.source, tokenizer, model.config)

    def log_perplexity(text: str) -> float:
        ids = torch.tensor([prefix, *tokenizer.encode(text, add_special_tokens=False).ids[:window]])
        return float(torch.nn.functional.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:]))

    return {
        "prefix_id": prefix,
        "prefix_contexts": tokenizer.encode("a").ids[:1] == [prefix],
        "probes": probes.for_perplexity(tokenizer, log_perplexity),
    }


def _classifier(order: Order, model: Any, tokenizer: Tokenizer, window: int) -> dict[str, Any]:
    config = model.config
    found = [config.id2label[index] for index in range(config.num_labels)]
    names = labels.recognise(order.source.name, found, order.labels)
    token_types = max(config.type_vocab_size, 1)

    def probabilities(premise: str, hypothesis: str) -> list[float]:
        encoding = tokenizer.encode(premise, hypothesis)
        types = torch.tensor([encoding.type_ids]).clamp(max=token_types - 1)
        logits = model(torch.tensor([encoding.ids]), token_type_ids=types).logits[0]
        named = dict(zip(names, logits.softmax(dim=0).tolist(), strict=True))
        named.setdefault("neutral", named.get("not_entailment"))
        return [named.get(label, 0.0) for label in LABELS]

    return {
        "labels": names,
        "token_types": token_types,
        "probes": probes.for_nli(tokenizer, window, probabilities),
    }
