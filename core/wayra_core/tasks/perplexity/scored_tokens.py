"""Tokenizes a perplexity request, and decides which tokens of each item are scored.

An item is a plain text, a text after a *context* that the model reads but is not scored on, or a
chat, of which only the assistant's replies are scored. The option `max_tokens` limits the number of
scored tokens. The result is a `ScoredTokens`, which is then cut into windows.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra_core.arrays import Array, Tensors, concat_ranges
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import request as checks
from wayra_core.pipeline import tokens
from wayra_core.tasks.perplexity.chat import ChatEncoder


@dataclass(frozen=True, slots=True, kw_only=True)
class ScoredTokens:
    """A request's tokens. Unless it says otherwise, each array has a value for each item."""

    texts: list[str]
    """The request's texts, without their contexts."""
    encoded: tokens.Tokens
    """The tokens of all the items end to end, contexts included."""
    context_lengths: Array
    """The number of tokens before the item's first scored token."""
    target_lengths: Array
    """The number of tokens from the item's first scored token to its last."""
    needs_bos: Array
    """Whether the model reads its beginning-of-sequence token before the item."""
    n_bytes: Array
    """The size in UTF-8 of the text that is scored."""
    truncated: Array
    """Whether `max_tokens` left some of the item unscored."""
    token_spans: Array
    """The characters of each scored token in its text, if the caller asked for token detail."""
    is_scored: Array | None = None
    """For chats, whether each token is scored, since other turns lie between the replies."""
    replies: list[list[str]] | None = None
    """For chats, the text of each reply."""


def from_texts(
    request: Tensors, spec: ModelSpec, tokenizer: Tokenizer, max_tokens: int
) -> ScoredTokens:
    """Tokenize a request of texts, with or without contexts."""
    wants_detail = checks.bool_option(request, "tokens")
    needs_spans = wants_detail or "max_tokens" in request
    if "context" in request:
        texts, contexts = checks.text_columns(request, ["text", "context"])
        # An empty text has nothing to score, whatever its context.
        contexts = [context if text else "" for text, context in zip(texts, contexts, strict=True)]
        encoded, context_lengths = _encode_after_contexts(tokenizer, texts, contexts, needs_spans)
        context_characters = np.fromiter(map(len, contexts), np.int64, len(contexts))
    else:
        (texts,) = checks.text_columns(request, ["text"])
        encoder = partial(tokens.encode, tokenizer, spans=needs_spans)
        encoded = tokens.encode_prefixes(encoder, texts, max_tokens)
        context_lengths = context_characters = np.zeros(len(texts), np.int64)

    text_lengths = np.maximum(encoded.lengths - context_lengths, 0)
    target_lengths = np.minimum(text_lengths, max_tokens)
    target_starts = encoded.starts + context_lengths
    truncated = target_lengths < text_lengths

    # The spans in `encoded` count from the start of the context, and are shifted to the text's.
    n_bytes = np.fromiter(map(len, request["text"].tolist()), np.int64, len(texts))
    for item in np.flatnonzero(truncated):
        last_token = target_starts[item] + target_lengths[item] - 1
        end = encoded.spans[last_token, 1] - context_characters[item]
        n_bytes[item] = len(texts[item][: max(end, 0)].encode())
    token_spans = encoded.spans[:0]
    if wants_detail:
        shifts = context_characters.repeat(target_lengths)[:, None]
        scored_spans = encoded.spans[concat_ranges(target_starts, target_lengths)]
        token_spans = np.maximum(scored_spans - shifts, 0)

    return ScoredTokens(
        texts=texts,
        encoded=encoded,
        context_lengths=context_lengths,
        target_lengths=target_lengths,
        # A context gets this token only if the tokenizer adds it to every text, as Llama's does.
        needs_bos=(context_lengths == 0) | spec.prefix_contexts,
        n_bytes=n_bytes,
        truncated=truncated,
        token_spans=token_spans,
    )


def from_plain_texts(texts: list[str], tokenizer: Tokenizer) -> ScoredTokens:
    """Tokenize texts that have been checked already, and are scored whole with no context."""
    encoded = tokens.encode(tokenizer, texts)
    return ScoredTokens(
        texts=texts,
        encoded=encoded,
        context_lengths=np.zeros(len(texts), np.int64),
        target_lengths=encoded.lengths,
        needs_bos=np.ones(len(texts), bool),
        n_bytes=np.array([len(text.encode()) for text in texts], np.int64),
        truncated=np.zeros(len(texts), bool),
        token_spans=encoded.spans,
    )


def _encode_after_contexts(
    tokenizer: Tokenizer, texts: list[str], contexts: list[str], spans: bool
) -> tuple[tokens.Tokens, Array]:
    """Tokenize each context and its text together, and count the tokens that are the context's.

    As in lm-evaluation-harness, a context's trailing white space is scored with the text, the
    text's tokens are those that the joined string has beyond the context's count, and the context
    keeps the tokens that it has alone.
    """
    joined = tokens.encode(tokenizer, list(map(str.__add__, contexts, texts)), spans=spans)
    unique_contexts, inverse = tokens.deduplicate(list(map(str.rstrip, contexts)))
    alone = tokens.encode(tokenizer, unique_contexts)
    lengths_alone = alone.lengths[inverse]

    # Where the text merges into the context's last token, the harness would have nothing to
    # score. That token is scored then, so that no text gets a log-likelihood of zero, and such an
    # item keeps the tokens of the joined string.
    context_lengths = np.minimum(lengths_alone, np.maximum(joined.lengths - 1, 0))
    n_replaced = np.where(context_lengths == lengths_alone, context_lengths, 0)
    context_ids = alone.ids[concat_ranges(alone.starts[inverse], n_replaced)]
    joined.ids[concat_ranges(joined.starts, n_replaced)] = context_ids
    return joined, context_lengths


def from_chats(request: Tensors, chat_encoder: ChatEncoder, max_tokens: int) -> ScoredTokens:
    """Tokenize a request whose texts are chats, each as JSON."""
    if "context" in request:
        raise InputError('context does not apply to chats; send {"prompt": ..., "messages": ...}')
    if checks.bool_option(request, "tokens"):
        raise InputError("tokens does not apply to chats")
    (chats,) = checks.text_columns(request, ["text"])
    encoded, is_scored, bytes_per_token, replies = chat_encoder.encode(chats)

    context_lengths, target_lengths, n_bytes, n_dropped = np.zeros((4, len(chats)), np.int64)
    for chat, (start, length) in enumerate(zip(encoded.starts, encoded.lengths, strict=True)):
        reply_tokens = start + np.flatnonzero(is_scored[start : start + length])
        kept, dropped = reply_tokens[:max_tokens], reply_tokens[max_tokens:]
        is_scored[dropped] = False
        n_dropped[chat] = dropped.size
        n_bytes[chat] = bytes_per_token[kept].sum()
        if kept.size:
            context_lengths[chat] = kept[0] - start
            target_lengths[chat] = kept[-1] + 1 - kept[0]

    return ScoredTokens(
        texts=chats,
        encoded=encoded,
        context_lengths=context_lengths,
        target_lengths=target_lengths,
        needs_bos=context_lengths == 0,  # otherwise the template decides how a chat begins
        n_bytes=n_bytes,
        truncated=n_dropped > 0,
        token_spans=encoded.spans[:0],
        is_scored=is_scored,
        replies=replies,
    )
