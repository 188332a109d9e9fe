"""Perplexity by a language model: texts into windows, and log-probabilities into scores."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra.protocol.perplexity import SCHEMA
from wayra_core.arrays import Array, Tensors, counting, ranges, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed
from wayra_core.pipeline import probes, tokens
from wayra_core.pipeline import request as checks
from wayra_core.pipeline.work import Task, Work
from wayra_core.students import perplexity as student
from wayra_core.students.format import SUMS
from wayra_core.students.task import variant
from wayra_core.tasks.perplexity import estimator, repeats, sharing, windows
from wayra_core.tasks.perplexity.chat import Chats


@dataclass(frozen=True, slots=True)
class _Read:
    """A request's tokens, and for each text what is to be scored of them."""

    found: tokens.Tokens
    before: Array
    """Tokens that are only read."""
    prefixed: Array
    reach: Array
    """Tokens from the first that is scored to the last."""
    sizes: Array
    truncated: Array
    spans: Array
    own: Array | None = None
    """For each token, whether it is scored, if not all within reach are."""


class _Prepare:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._spec, self._tokenizer = spec, tokenizer
        tokenizer.post_processor = None  # it would only trim the spaces off tokens' spans
        self._chats = Chats(spec, tokenizer)

    def __call__(self, request: Tensors) -> Work:
        window = self._spec.window
        is_chat = checks.flag(request, "chat")
        # A reply that began a window would be scored without the question that it answers.
        stride = checks.number(request, "stride", window // 2 if is_chat else window, window)
        most = checks.number(request, "max_tokens", 2**62)
        read = (self._read_chats if is_chat else self._read)(request, most)
        found, given = read.found, read.before + read.prefixed
        if stride < window:
            planned = int(windows.count(given, read.reach, window, stride).sum())
            checks.check_work(planned * window, "use a larger stride or fewer texts", len(given))
        cut = windows.cut(given, read.reach, window, stride)

        # The pool holds each text behind a prefix token, which a context may start after.
        prefixes = starts_of(found.lengths + 1)
        pool = np.insert(found.ids, found.starts, self._spec.prefix_id)
        starts = (prefixes + ~read.prefixed)[cut.text] + cut.start
        wanted, counts = pool, cut.scored
        if read.own is not None:
            wanted = np.insert(np.where(read.own, found.ids, -1), found.starts, -1)
            so_far, ends = (wanted >= 0).cumsum(), starts + cut.length
            counts = so_far[ends] - so_far[ends - cut.scored]
            cut, starts, counts = cut.take(some := counts > 0), starts[some], counts[some]

        def gather(chosen: Array) -> Packed:
            lengths = cut.length[chosen]
            index, positions = ranges(starts[chosen], lengths), counting(lengths)
            counted = positions >= (lengths - cut.scored[chosen]).repeat(lengths)
            targets = np.where(counted, wanted[index + 1], -1)
            return Packed("next_token", np.array([pool[index], positions, targets], np.int32))

        scored = np.bincount(cut.text, counts, len(given)).astype(np.int64)
        detail = [checks.flag(request, "tokens")] * len(given)
        layout = np.array([scored, read.sizes, read.truncated, detail], np.int64).T
        if checks.flag(request, "unrepeated"):
            own = ranges(found.starts + read.before, read.reach) if read.own is None else read.own
            layout = repeats.attach(layout, repeats.flags(found.ids[own], scored))
        work = Work(cut.length, counts, cut.text, gather, layout, {"token_spans": read.spans})
        if not (self._spec.shared_prefix and read.before.any()):
            return work
        unscored = np.where(cut.start == 0, cut.length - cut.scored, 0)
        return sharing.shared(self._spec, work, pool, starts, unscored)

    def _read(self, request: Tensors, most: int) -> _Read:
        detail = checks.flag(request, "tokens")
        texts, found, context_tokens, context_characters = self._encode(
            request, most, spans=detail or "max_tokens" in request
        )
        available = np.maximum(found.lengths - context_tokens, 0)
        scored, first = np.minimum(available, most), found.starts + context_tokens
        sizes = np.fromiter(map(len, request["text"].tolist()), np.int64, len(texts))
        truncated = scored < available
        for text in np.flatnonzero(truncated):
            end = found.spans[first[text] + scored[text] - 1, 1] - context_characters[text]
            sizes[text] = len(texts[text][: max(end, 0)].encode())
        spans = found.spans[:0]
        if detail:
            shift = context_characters.repeat(scored)[:, None]
            spans = np.maximum(found.spans[ranges(first, scored)] - shift, 0)
        prefixed = (context_tokens == 0) | self._spec.prefix_contexts
        return _Read(found, context_tokens, prefixed, scored, sizes, truncated, spans)

    def _read_chats(self, request: Tensors, most: int) -> _Read:
        if "context" in request or checks.flag(request, "tokens"):
            raise InputError(
                f"{'context' if 'context' in request else 'tokens'} does not apply to chats"
            )
        found, own, widths = self._chats.encode(checks.columns(request, ["text"])[0])
        before, reach, sizes, truncated = np.zeros((4, len(found.lengths)), np.int64)
        for chat, (start, length) in enumerate(zip(found.starts, found.lengths, strict=True)):
            kept, cut_off = np.split(start + np.flatnonzero(own[start : start + length]), [most])
            own[cut_off], truncated[chat], sizes[chat] = False, cut_off.size, widths[kept].sum()
            if kept.size:
                before[chat], reach[chat] = kept[0] - start, kept[-1] + 1 - kept[0]
        return _Read(found, before, before == 0, reach, sizes, truncated, found.spans[:0], own)

    def _encode(
        self, request: Tensors, most: int, *, spans: bool
    ) -> tuple[list[str], tokens.Tokens, Array, Array]:
        """The texts; their tokens, behind any context's; and each context's tokens and length."""
        if "context" not in request:
            (texts,) = checks.columns(request, ["text"])
            none = np.zeros(len(texts), np.int64)
            encoder = partial(tokens.encode, self._tokenizer, spans=spans)
            return texts, tokens.encode_heads(encoder, texts, most), none, none
        texts, contexts = checks.columns(request, ["text", "context"])
        contexts = [context if text else "" for text, context in zip(texts, contexts, strict=True)]
        # As in lm-evaluation-harness, a context's trailing white space is scored with the text,
        # the text's tokens are those that the joined string has beyond the context's count, and
        # the context keeps the tokens that it has alone.
        whole = tokens.encode(self._tokenizer, list(map(str.__add__, contexts, texts)), spans=spans)
        different, which = tokens.distinct(list(map(str.rstrip, contexts)))
        alone = tokens.encode(self._tokenizer, different)
        # Where the text merges into the context's last token, the harness would have nothing to
        # score. That token is scored then, so that no text gets a log-likelihood of zero.
        shared = np.minimum(alone.lengths[which], np.maximum(whole.lengths - 1, 0))
        own = shared * (shared == alone.lengths[which])
        whole.ids[ranges(whole.starts, own)] = alone.ids[ranges(alone.starts[which], own)]
        return texts, whole, shared, np.fromiter(map(len, contexts), np.int64, len(contexts))


def _reduce(spec: ModelSpec, layout: Array, values: Array) -> Tensors:
    layout, repeated = repeats.detach(layout)
    n_tokens, n_bytes, truncated, detail = layout.T
    some = n_tokens > 0
    log_likelihood = np.zeros(len(layout))
    log_likelihood[some] = np.add.reduceat(values, starts_of(n_tokens)[some], dtype=np.float64)
    unrepeated = np.full(0 if repeated is None else len(layout), np.nan)
    if repeated is not None:
        new, starts = ~repeated[: len(values)], starts_of(n_tokens)[some]
        total, count = (np.add.reduceat(x, starts, dtype=np.float64) for x in (values * new, new))
        unrepeated[some] = np.exp(-total / count)
    return {
        "unrepeated_perplexity": unrepeated,
        "perplexity": np.exp(-log_likelihood / np.where(some, n_tokens, np.nan)),
        "log_likelihood": log_likelihood,
        "n_tokens": n_tokens,
        "bits_per_byte": -log_likelihood
        / np.where(some & (n_bytes > 0), n_bytes * math.log(2), np.nan),
        "truncated": truncated.astype(bool),
        "token_log_probabilities": values if detail.any() else values[:0],
    }


_BY_LANGUAGE_MODEL = Task(
    schema=SCHEMA,
    head="next_token",
    window=1024,
    prepare=_Prepare,
    prepared=("token_spans",),
    layout_columns=4,
    reduce=_reduce,
    probes=lambda spec, tokenizer: ([text] for text in probes.texts(spec, tokenizer)),
    expected=lambda _, log_probabilities: -float(log_probabilities.mean()),
)
TASK = replace(
    _BY_LANGUAGE_MODEL,
    estimator=estimator.variant(_BY_LANGUAGE_MODEL),
    student=variant(_BY_LANGUAGE_MODEL, SUMS, student.results, "unrepeated"),
)
