"""Cuts an answer's sources into chunks that fit a grounding model's window.

A *chunk* is a run of consecutive sentences, which may go on from one source into the next. Each
sentence is in exactly one chunk. Token markers and claim judges both read their sources this way.
Throughout, `texts` maps a source's index to its text, and a `SourceSpan` is such an index with a
span of characters.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra_core.pipeline import tokens
from wayra_core.tasks.grounding.sentence_index import SourceSpan
from wayra_core.tasks.nli.passages import bounded_sentence_spans

Chunk = list[SourceSpan]
"""The chunk's sentences, in order."""

_SHRINK_FACTOR = 0.85
"""Each new attempt uses at most this share of the last attempt's chunk size."""


def cut_chunks(
    tokenizer: Tokenizer,
    texts: dict[int, str],
    render: Callable[[Chunk], str],
    *,
    chunk_tokens: int,
    max_rendered_tokens: int,
) -> tuple[list[Chunk], tokens.Tokens]:
    """Return chunks whose sentences have up to `chunk_tokens`, and each rendered chunk's tokens.

    `render` writes a chunk as the model reads it, which may add separators or a prompt. While any
    chunk then has more than `max_rendered_tokens`, the sources are cut again into smaller ones.
    """
    while chunk_tokens >= 1:
        chunks = _group_sentences(tokenizer, texts, chunk_tokens)
        rendered = tokens.encode(tokenizer, list(map(render, chunks)))
        longest = int(rendered.lengths.max())
        if longest <= max_rendered_tokens:
            return chunks, rendered
        chunk_tokens = int(chunk_tokens * min(_SHRINK_FACTOR, max_rendered_tokens / longest))
    raise InputError(
        f"nothing of the sources fits the {max_rendered_tokens} tokens that the model has left; "
        "shorten the question or the answer, or use a model with a larger window"
    )


def _group_sentences(tokenizer: Tokenizer, texts: dict[int, str], max_tokens: int) -> list[Chunk]:
    """Fill each chunk with as many of the next sentences as it holds."""
    sentences = [
        SourceSpan(source, (start, end))
        for source, text in texts.items()
        for start, end in bounded_sentence_spans(tokenizer, text, max_tokens).tolist()
    ]
    lengths = tokens.encode(tokenizer, quote(texts, sentences)).lengths.tolist()
    chunks: list[Chunk] = []
    used_tokens = 0
    for sentence, length in zip(sentences, lengths, strict=True):
        if not chunks or used_tokens + length > max_tokens:
            chunks.append([])
            used_tokens = 0
        chunks[-1].append(sentence)
        used_tokens += length
    return chunks


def merge_by_source(chunk: Chunk) -> list[SourceSpan]:
    """Return one span for each source in the chunk, from its first sentence to its last."""
    passages = []
    for source, group in groupby(chunk, lambda sentence: sentence.source):
        spans = [sentence.span for sentence in group]
        passages.append(SourceSpan(source, (spans[0][0], spans[-1][1])))
    return passages


def quote(texts: dict[int, str], source_spans: Sequence[SourceSpan]) -> list[str]:
    """Return the text under each span."""
    return [texts[source][start:end] for source, (start, end) in source_spans]
