"""Turns a perplexity request into the token sequences that a language model reads.

Each item is tokenized and cut into *windows* that fit the model, and each window is a sequence.
Every position of a sequence has a *target*: the next token if the model's prediction of it is
scored, and otherwise -1. The model outputs one log-probability for each target that is not -1.

`stride` is the number of tokens that each later window scores. The option `ifd`
(instruction-following difficulty) adds sequences that read each text without its context.
`spec.prefix_id` is the beginning-of-sequence token. If `spec.prefix_contexts` is set, the model
expects it at the start of every window.
"""

import numpy as np
from tokenizers import Tokenizer

from wayra_core.arrays import Array, Tensors, concat_ranges, positions_within, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed
from wayra_core.pipeline import request as checks
from wayra_core.pipeline.task import Workload
from wayra_core.tasks.perplexity import difficulty, reduce, repeats, scored_tokens, sharing
from wayra_core.tasks.perplexity.chat import ChatEncoder
from wayra_core.tasks.perplexity.scored_tokens import ScoredTokens
from wayra_core.tasks.perplexity.windows import Windows, count_windows, cut_windows

_NO_TOKEN_LIMIT = 2**62
_NO_TARGET = -1


class PerplexityPreparer:
    """Plans the sequences for perplexity requests to one model."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._spec = spec
        self._tokenizer = tokenizer
        tokenizer.post_processor = None  # it would only trim the spaces off tokens' spans
        self._chat_encoder = ChatEncoder(spec, tokenizer)

    def __call__(self, request: Tensors) -> Workload:
        window = self._spec.window
        is_chat = checks.bool_option(request, "chat")
        # A reply that began a window would be scored without the question that it answers.
        default_stride = window // 2 if is_chat else window
        stride = checks.int_option(request, "stride", default_stride, window)
        max_tokens = checks.int_option(request, "max_tokens", _NO_TOKEN_LIMIT)
        if is_chat:
            scored = scored_tokens.from_chats(request, self._chat_encoder, max_tokens)
        else:
            scored = scored_tokens.from_texts(request, self._spec, self._tokenizer, max_tokens)

        n_items = len(scored.texts)
        work = self._plan_sequences(request, scored, self._cut_windows(scored, stride, n_items))
        if not checks.bool_option(request, "ifd"):
            return work
        texts, items = difficulty.texts_alone(scored)
        alone = scored_tokens.from_plain_texts(texts, self._tokenizer)
        alone_work = self._plan_sequences({}, alone, self._cut_windows(alone, stride, n_items))
        return difficulty.append_alone(work, alone_work, items, scored.context_lengths > 0)

    def _cut_windows(self, scored: ScoredTokens, stride: int, n_items: int) -> Windows:
        """Cut the windows, unless they are too many for a request of `n_items` items."""
        window = self._spec.window
        given_lengths = scored.context_lengths + scored.needs_bos
        if stride < window:
            n_windows = count_windows(given_lengths, scored.target_lengths, window, stride)
            remedy = "use a larger stride or fewer texts"
            checks.check_token_limit(int(n_windows.sum()) * window, remedy, n_items)
        return cut_windows(given_lengths, scored.target_lengths, window, stride)

    def _plan_sequences(self, request: Tensors, scored: ScoredTokens, windows: Windows) -> Workload:
        """Make a sequence of each window, and merge those that share a long enough prefix."""
        encoded = scored.encoded
        # The pool holds every item behind a beginning-of-sequence token. An item that is read
        # without that token starts one place later.
        pool = np.insert(encoded.ids, encoded.starts, self._spec.prefix_id)
        item_starts = starts_of(encoded.lengths + 1) + ~scored.needs_bos
        window_starts = item_starts[windows.item] + windows.start

        # `target_pool` is the pool with -1 for the tokens between a chat's replies.
        target_pool = pool
        n_outputs = windows.n_scored
        if scored.is_scored is not None:
            reply_ids = np.where(scored.is_scored, encoded.ids, _NO_TARGET)
            target_pool = np.insert(reply_ids, encoded.starts, _NO_TARGET)
            targets_so_far = (target_pool != _NO_TARGET).cumsum()
            window_ends = window_starts + windows.length
            n_outputs = targets_so_far[window_ends] - targets_so_far[window_ends - windows.n_scored]
            has_reply = n_outputs > 0
            windows = windows.take(has_reply)
            window_starts = window_starts[has_reply]
            n_outputs = n_outputs[has_reply]

        def gather(sequences: Array) -> Packed:
            lengths = windows.length[sequences]
            pool_indices = concat_ranges(window_starts[sequences], lengths)
            positions = positions_within(lengths)
            first_scored = (lengths - windows.n_scored[sequences]).repeat(lengths)
            targets = np.where(positions >= first_scored, target_pool[pool_indices + 1], _NO_TARGET)
            table = np.array([pool[pool_indices], positions, targets], np.int32)
            if self._spec.prefix_contexts:
                lacks_bos = windows.start[sequences] > 0
                table[0, starts_of(lengths)[lacks_bos]] = self._spec.prefix_id
            return Packed("next_token", table)

        n_items = len(encoded.lengths)
        outputs_per_item = np.bincount(windows.item, n_outputs, n_items).astype(np.int64)
        work = Workload(
            lengths=windows.length,
            output_counts=n_outputs,
            item_indices=windows.item,
            gather=gather,
            layout=_make_layout(request, scored, outputs_per_item),
            ready_outputs={"token_spans": scored.token_spans},
        )
        if not (self._spec.shared_prefix and scored.context_lengths.any()):
            return work
        # Only the unscored tokens at the very start of an item can be shared.
        shareable = np.where(windows.start == 0, windows.length - windows.n_scored, 0)
        return sharing.share_prefixes(self._spec, work, pool, window_starts, shareable)


def _make_layout(request: Tensors, scored: ScoredTokens, n_tokens: Array) -> Array:
    """Make the table with which the outputs are later reduced to results.

    Each item's row holds its number of scored tokens, their size in bytes, whether the item was
    truncated, and the flags that `reduce` defines.
    """
    flags = np.zeros_like(n_tokens)
    if checks.bool_option(request, "tokens"):
        flags |= reduce.WANTS_DETAIL
    if checks.bool_option(request, "chat"):
        flags |= reduce.IS_CHAT
    layout = np.array([n_tokens, scored.n_bytes, scored.truncated, flags], np.int64).T
    if not checks.bool_option(request, "unrepeated"):
        return layout
    encoded = scored.encoded
    if scored.is_scored is None:
        target_starts = encoded.starts + scored.context_lengths
        scored_ids = encoded.ids[concat_ranges(target_starts, scored.target_lengths)]
    else:
        scored_ids = encoded.ids[scored.is_scored]
    return repeats.append_to_layout(layout, repeats.find_repeats(scored_ids, n_tokens))
