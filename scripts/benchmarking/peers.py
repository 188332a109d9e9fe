"""The peers that Wayra is compared with: transformers and sentence-transformers.

Each class loads a checkpoint's folder and goes from strings to the scores that Wayra gives, so
that `throughput.py` can time it and compare the results. `score_unsorted` is how most people use
transformers. `tuned_scorers` returns faster ways, one for each batch size, keyed by a description
of that size. A token budget is a batch size in tokens, padding included.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from benchmarking.timing import Scorer, Scores
from wayra.protocol.classify import compressed

COMMON_BATCH_SIZE = 16
NLI_LABELS = ("entailment", "neutral", "contradiction")

Window = tuple[int, list[int], int]
"""A stretch of a text that fits the model: the text's index, the token ids, and how many of the
last tokens are scored. The tokens before those are only context. It is a plain tuple for speed.
"""


class LanguageModel:
    """A transformers language model that gives log perplexities, in padded batches.

    A text of more than `window` tokens is read in lm-evaluation-harness's rolling windows. If
    the tokenizer adds a BOS token, each window begins with it, as Wayra's do.
    """

    def __init__(self, checkpoint: Path, device: str, dtype: torch.dtype, window: int) -> None:
        auto_model: Any = transformers.AutoModelForCausalLM
        model = auto_model.from_pretrained(checkpoint, dtype=dtype, attn_implementation="sdpa")
        self.model = model.to(device).eval()
        self._tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_file=str(checkpoint / "tokenizer.json"), split_special_tokens=True
        )
        # A text's first token is predicted from this one. Only AutoTokenizer knows their roles.
        special_tokens = transformers.AutoTokenizer.from_pretrained(checkpoint)
        self._prefix_id = special_tokens.bos_token_id
        if self._prefix_id is None:
            self._prefix_id = special_tokens.eos_token_id
        self._adds_bos = self._tokenizer("a").input_ids[:1] == [self._prefix_id]
        self._device = device
        self.window = window
        self._token_losses = _token_losses

    def compile(self) -> None:
        """Compile each layer and the loss.

        That gains nearly as much as compiling the whole model, in a fraction of the time.
        """
        compile_layers(self.model)
        self._token_losses = torch.compile(_token_losses, dynamic=True)

    def windows(self, texts: Sequence[str]) -> Iterator[Window]:
        """Tokenize the texts, and cut them into windows that score each token exactly once.

        A text's last window reaches back over tokens that are already scored, to fill its context.
        """
        encoded = self._tokenizer(
            list(texts), add_special_tokens=False, return_attention_mask=False
        )
        for text_index, text_ids in enumerate(encoded.input_ids):
            prefixed_ids = [self._prefix_id, *text_ids]
            for scored_start in range(0, len(text_ids), self.window):
                scored_end = min(scored_start + self.window, len(text_ids))
                token_ids = prefixed_ids[max(scored_end - self.window, 0) : scored_end + 1]
                if self._adds_bos:
                    token_ids[0] = self._prefix_id
                yield text_index, token_ids, scored_end - scored_start

    def score_unsorted(self, texts: Sequence[str]) -> Scores:
        """Score the texts in small batches, in the order that they come."""
        windows = list(self.windows(texts))
        starts = range(0, len(windows), COMMON_BATCH_SIZE)
        batches = [windows[start : start + COMMON_BATCH_SIZE] for start in starts]
        return self._score_batches(batches, len(texts))

    def tuned_scorers(self, token_budgets: Sequence[int]) -> dict[str, Scorer]:
        return {
            f"{budget} tokens a batch": partial(self._score_sorted, token_budget=budget)
            for budget in token_budgets
        }

    def _score_sorted(self, texts: Sequence[str], token_budget: int) -> Scores:
        """Score the longest windows first, so that a batch has little padding."""
        windows = sorted(self.windows(texts), key=lambda window: -len(window[1]))
        batches = []
        start = 0
        while start < len(windows):
            _, longest_ids, _ = windows[start]
            batch_size = max(token_budget // len(longest_ids), 1)
            batches.append(windows[start : start + batch_size])
            start += batch_size
        return self._score_batches(batches, len(texts))

    @torch.inference_mode()
    def _score_batches(self, batches: list[list[Window]], text_count: int) -> Scores:
        """Return each text's log perplexity, which is NaN for a text with no tokens."""
        # The losses stay on the device until the end, so that the host never waits for a batch.
        window_losses = []
        for batch in batches:
            token_ids, scored_mask = self._pad_to_device(batch)
            # Padding is on the right, so a causal model needs no attention mask.
            logits = self.model(token_ids[:, :-1], use_cache=False).logits
            losses = self._token_losses(logits.flatten(0, 1), token_ids[:, 1:].flatten())
            losses = losses.view(len(batch), -1)
            window_losses.append((losses.float() * scored_mask[:, 1:]).sum(dim=1))

        windows = [window for batch in batches for window in batch]
        text_indices = np.array([text_index for text_index, _, _ in windows])
        scored_counts = np.array([scored_count for _, _, scored_count in windows])
        host_losses = torch.cat(window_losses).cpu().numpy()
        return mean_losses(text_indices, host_losses, scored_counts, text_count)

    def _pad_to_device(self, batch: list[Window]) -> Tensor:
        """Return the padded token ids and a mask of the scored tokens, as `[2, rows, width]`.

        They share one tensor so that they reach the device in one copy.
        """
        width = max(len(token_ids) for _, token_ids, _ in batch)
        ids_and_mask = np.zeros((2, len(batch), width), np.int64)
        for row, (_, token_ids, scored_count) in enumerate(batch):
            ids_and_mask[0, row, : len(token_ids)] = token_ids
            ids_and_mask[1, row, len(token_ids) - scored_count : len(token_ids)] = 1
        on_host = torch.from_numpy(ids_and_mask)
        if self._device == "cuda":
            on_host = on_host.pin_memory()
        return on_host.to(self._device, non_blocking=True)


def mean_losses(
    text_indices: NDArray[np.int64], losses: ArrayLike, scored_counts: ArrayLike, text_count: int
) -> Scores:
    """Given each window's text, loss and scored tokens, return each text's log perplexity."""
    text_losses = np.bincount(text_indices, weights=losses, minlength=text_count)
    text_tokens = np.bincount(text_indices, weights=scored_counts, minlength=text_count)
    with np.errstate(invalid="ignore"):
        return np.asarray(text_losses / text_tokens)


def _token_losses(logits: Tensor, target_ids: Tensor) -> Tensor:
    return torch.nn.functional.cross_entropy(logits, target_ids, reduction="none")


class Classifier:
    """A transformers sequence classifier, in padded batches.

    An item is a text or a pair of texts, and is truncated to `max_tokens`. Its scores are in the
    checkpoint's order of labels.
    """

    def __init__(self, checkpoint: Path, device: str, dtype: torch.dtype, max_tokens: int) -> None:
        auto_model: Any = transformers.AutoModelForSequenceClassification
        self.model = auto_model.from_pretrained(checkpoint, dtype=dtype).to(device).eval()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint, split_special_tokens=True
        )
        self._device = device
        self.max_tokens = max_tokens

    def token_ids(self, items: Sequence[Any]) -> list[list[int]]:
        """Return each item's tokens, after truncation."""
        return list(self._encode(items)["input_ids"])

    def token_counts(self, items: Sequence[Any]) -> NDArray[np.int64]:
        """Return each item's length in tokens, after truncation."""
        return _lengths(self._encode(items))

    def score_unsorted(self, items: Sequence[Any]) -> Scores:
        """Score the items in small batches, in the order that they come."""
        indices = np.arange(len(items))
        batches = np.split(indices, indices[COMMON_BATCH_SIZE::COMMON_BATCH_SIZE])
        return self._score_batches(self._encode(items), batches)

    def tuned_scorers(self, token_budgets: Sequence[int]) -> dict[str, Scorer]:
        return {
            f"{budget} tokens a batch": partial(self._score_sorted, token_budget=budget)
            for budget in token_budgets
        }

    def _encode(self, items: Sequence[Any]) -> Any:
        """Return the model's inputs by name, each as an unpadded list for every item."""
        if isinstance(items[0], str):
            columns = [list(items)]
        else:
            columns = [list(column) for column in zip(*items, strict=True)]
        return self._tokenizer(*columns, truncation=True, max_length=self.max_tokens)

    def _score_sorted(self, items: Sequence[Any], token_budget: int) -> Scores:
        """Score the longest items first, so that a batch has little padding."""
        encoded = self._encode(items)
        lengths = _lengths(encoded)
        longest_first = np.argsort(-lengths)
        batches = []
        start = 0
        while start < len(longest_first):
            batch_size = max(token_budget // lengths[longest_first[start]], 1)
            batches.append(longest_first[start : start + batch_size])
            start += batch_size
        return self._score_batches(encoded, batches)

    @torch.inference_mode()
    def _score_batches(self, encoded: Any, batches: list[NDArray[np.int64]]) -> Scores:
        """Run batches of item indices, and return the scores in the items' original order."""
        logits = [self.model(**self._pad_to_device(encoded, batch)).logits for batch in batches]
        original_order = np.concatenate(batches).argsort()
        return self.scores_from(torch.cat(logits)).take(original_order, axis=0)

    def scores_from(self, logits: Tensor) -> Scores:
        """Turn `[items, labels]` logits into the scores that Wayra gives for them."""
        scores = logits.float()
        config = self.model.config
        if config.num_labels > 1 and config.problem_type != "regression":
            multi_label = config.problem_type == "multi_label_classification"
            scores = scores.sigmoid() if multi_label else scores.softmax(dim=1)
        # Scores beyond 1 are put on a logarithmic scale, since their error bound is relative.
        return compressed(scores.cpu().numpy())

    def _pad_to_device(self, encoded: Any, batch: NDArray[np.int64]) -> dict[str, Tensor]:
        """Return the model's inputs for the items whose indices are `batch`."""
        width = max(len(encoded["input_ids"][index]) for index in batch)
        inputs = {}
        for name, sequences in encoded.items():
            padding = self._tokenizer.pad_token_id if name == "input_ids" else 0
            padded = np.full((len(batch), width), padding)
            for row, index in zip(padded, batch, strict=True):
                row[: len(sequences[index])] = sequences[index]
            inputs[name] = torch.from_numpy(padded).to(self._device, non_blocking=True)
        return inputs


def _lengths(encoded: Any) -> NDArray[np.int64]:
    return np.array([len(token_ids) for token_ids in encoded["input_ids"]])


class CrossEncoder:
    """An NLI model under sentence-transformers, which does its own batching."""

    def __init__(self, checkpoint: Path, device: str, dtype: torch.dtype) -> None:
        import sentence_transformers  # optional: the benchmark leaves this peer out without it

        self.model = sentence_transformers.CrossEncoder(
            str(checkpoint), device=device, model_kwargs={"dtype": dtype}
        )
        self._columns = nli_columns(self.model.config)

    def predict(self, pairs: Sequence[tuple[str, str]], batch_size: int) -> Scores:
        """Return each pair's probabilities, in the order of `NLI_LABELS`."""
        logits = self.model.predict(
            list(pairs), batch_size=batch_size, convert_to_tensor=True, show_progress_bar=False
        )
        return np.asarray(logits.float().softmax(dim=1).cpu().numpy()[:, self._columns])

    def tuned_scorers(self, batch_sizes: Sequence[int]) -> dict[str, Scorer]:
        return {
            f"batches of {size}": partial(self.predict, batch_size=size) for size in batch_sizes
        }


def nli_columns(config: Any) -> list[int]:
    """Return where each of `NLI_LABELS` is among the outputs of the model with this config."""
    index_of = {label.lower(): index for index, label in config.id2label.items()}
    return [index_of[label] for label in NLI_LABELS]


def compile_layers(model: torch.nn.Module) -> None:
    """Apply `torch.compile` to each of a model's repeated layers, in place."""
    for module in model.modules():
        if isinstance(module, torch.nn.ModuleList):
            for layer in module:
                layer.compile(dynamic=True)


def run_through_onednn(model: torch.nn.Module) -> None:
    """Make a model's linear layers use oneDNN, which can be far faster than MKL on AMD cores."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            weight = layer.weight.detach().to_mkldnn()
            bias = None if layer.bias is None else layer.bias.detach().to_mkldnn()
            layer.forward = partial(_onednn_linear, weight, bias)  # type: ignore[method-assign]


def _onednn_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.nn.functional.linear(inputs.to_mkldnn(), weight, bias).to_dense()
