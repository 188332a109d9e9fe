"""What people use instead, from strings to the same scores."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from benchmarking.timing import Scorer, Scores
from wayra.protocol.classify import compressed

LABELS = ("entailment", "neutral", "contradiction")
Window = tuple[int, list[int], int]
"""Its text's index, its tokens, and how many of the last ones it scores."""


class Transformers:
    """A language model under lm-evaluation-harness's rolling windows, in padded batches."""

    def __init__(self, folder: Path, device: str, dtype: torch.dtype, window: int) -> None:
        auto: Any = transformers.AutoModelForCausalLM
        self.model = (
            auto.from_pretrained(folder, dtype=dtype, attn_implementation="sdpa").to(device).eval()
        )
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(folder / "tokenizer.json"), split_special_tokens=True
        )
        named = transformers.AutoTokenizer.from_pretrained(folder)
        self._prefix = named.eos_token_id if named.bos_token_id is None else named.bos_token_id
        self._device, self._window, self._losses = device, window, _losses
        self.config = self.model.config

    def compile(self) -> None:
        """Each layer and the loss: nearly all of the gain, at a fraction of the compile time."""
        compile_layers(self.model)
        self._losses = torch.compile(_losses, dynamic=True)

    def windows(self, texts: Sequence[str]) -> Iterator[Window]:
        for index, ids in enumerate(
            self.tokenizer(
                list(texts), add_special_tokens=False, return_attention_mask=False
            ).input_ids
        ):
            tokens = [self._prefix, *ids]
            for done in range(0, len(ids), self._window):
                end = min(done + self._window, len(ids))
                yield index, tokens[max(end - self._window, 0) : end + 1], end - done

    def common(self, texts: Sequence[str]) -> Scores:
        """Batches of 16, as the texts come."""
        windows = list(self.windows(texts))
        return self._score(len(texts), [windows[at : at + 16] for at in range(0, len(windows), 16)])

    def tuned(self, budgets: Sequence[int]) -> dict[str, Scorer]:
        return {f"{budget} tokens a batch": partial(self._sorted, budget) for budget in budgets}

    def _sorted(self, budget: int, texts: Sequence[str]) -> Scores:
        windows = sorted(self.windows(texts), key=lambda window: -len(window[1]))
        batches, at = [], 0
        while at < len(windows):
            batches.append(windows[at : (at := at + max(budget // len(windows[at][1]), 1))])
        return self._score(len(texts), batches)

    @torch.inference_mode()
    def _score(self, count: int, batches: list[list[Window]]) -> Scores:
        """Log perplexities. Padding is on the right, so a causal model needs no mask."""
        sums = []
        for batch in batches:
            table = np.zeros((2, len(batch), max(len(tokens) for _, tokens, _ in batch)), np.int64)
            for row, (_, tokens, scored) in enumerate(batch):
                table[0, row, : len(tokens)] = tokens
                table[1, row, len(tokens) - scored : len(tokens)] = 1
            host = torch.from_numpy(table)
            ids, counted = (host.pin_memory() if self._device == "cuda" else host).to(
                self._device, non_blocking=True
            )
            logits = self.model(ids[:, :-1], use_cache=False).logits
            losses = self._losses(logits.flatten(0, 1), ids[:, 1:].flatten()).view(len(batch), -1)
            sums.append((losses.float() * counted[:, 1:]).sum(dim=1))
        text, scored = np.array(
            [(text, scored) for batch in batches for text, _, scored in batch]
        ).T
        totals = np.bincount(text, torch.cat(sums).cpu().numpy(), count)
        with np.errstate(invalid="ignore"):
            return np.asarray(totals / np.bincount(text, scored, count))


def _losses(logits: Tensor, targets: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")


class Classifier:
    """A classifier on texts or pairs, cut at `window` tokens, in padded batches."""

    def __init__(self, folder: Path, device: str, dtype: torch.dtype, window: int) -> None:
        auto: Any = transformers.AutoModelForSequenceClassification
        self.model = auto.from_pretrained(folder, dtype=dtype).to(device).eval()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, split_special_tokens=True
        )
        self._device, self._window = device, window

    def lengths(self, items: Sequence[Any]) -> Scores:
        return np.array(list(map(len, self._encode(items)["input_ids"])))

    def common(self, items: Sequence[Any]) -> Scores:
        """Batches of 16, as the items come."""
        order = np.arange(len(items))
        return self._score(self._encode(items), np.split(order, order[16::16]))

    def tuned(self, budgets: Sequence[int]) -> dict[str, Scorer]:
        return {f"{budget} tokens a batch": partial(self._sorted, budget) for budget in budgets}

    def _encode(self, items: Sequence[Any]) -> Any:
        columns = [items] if isinstance(items[0], str) else zip(*items, strict=True)
        return self._tokenizer(*map(list, columns), truncation=True, max_length=self._window)

    def _sorted(self, budget: int, items: Sequence[Any]) -> Scores:
        encoded = self._encode(items)
        lengths = np.array(list(map(len, encoded["input_ids"])))
        order, batches, at = np.argsort(-lengths), [], 0
        while at < len(order):
            batches.append(order[at : (at := at + max(budget // lengths[order[at]], 1))])
        return self._score(encoded, batches)

    @torch.inference_mode()
    def _score(self, encoded: Any, batches: list[Scores]) -> Scores:
        """The scores, as the bounds measure them."""
        parts, config = [], self.model.config
        for batch in batches:
            inputs, width = {}, max(len(encoded["input_ids"][item]) for item in batch)
            for name, rows in encoded.items():
                padding = self._tokenizer.pad_token_id if name == "input_ids" else 0
                table = np.full((len(batch), width), padding)
                for row, item in zip(table, batch, strict=True):
                    row[: len(rows[item])] = rows[item]
                inputs[name] = torch.from_numpy(table).to(self._device, non_blocking=True)
            parts.append(self.model(**inputs).logits)
        scores = torch.cat(parts).float()
        if config.num_labels > 1 and config.problem_type != "regression":
            several = config.problem_type == "multi_label_classification"
            scores = scores.sigmoid() if several else scores.softmax(dim=1)
        return compressed(scores.cpu().numpy()[np.concatenate(batches).argsort()])


class CrossEncoder:
    def __init__(self, folder: Path, device: str, dtype: torch.dtype) -> None:
        import sentence_transformers

        self.model = sentence_transformers.CrossEncoder(
            str(folder), device=device, model_kwargs={"dtype": dtype}
        )
        self._columns = nli_columns(self.model.config)

    def predict(self, batch_size: int, pairs: Sequence[tuple[str, str]]) -> Scores:
        logits = self.model.predict(
            list(pairs), batch_size=batch_size, convert_to_tensor=True, show_progress_bar=False
        )
        return np.asarray(logits.float().softmax(dim=1).cpu().numpy()[:, self._columns])

    def tuned(self, sizes: Sequence[int]) -> dict[str, Scorer]:
        return {f"batches of {size}": partial(self.predict, size) for size in sizes}


def nli_columns(config: Any) -> list[int]:
    named = {name.lower(): index for index, name in config.id2label.items()}
    return [named[label] for label in LABELS]


def compile_layers(model: torch.nn.Module) -> None:
    for layers in (each for each in model.modules() if isinstance(each, torch.nn.ModuleList)):
        for layer in layers:
            layer.compile(dynamic=True)


def through_onednn(model: torch.nn.Module) -> None:
    def product(weight: Tensor, bias: Tensor | None, rows: Tensor) -> Tensor:
        return torch.nn.functional.linear(rows.to_mkldnn(), weight, bias).to_dense()

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            bias = None if layer.bias is None else layer.bias.detach().to_mkldnn()
            layer.forward = partial(product, layer.weight.detach().to_mkldnn(), bias)  # type: ignore[method-assign]
