"""Turns pairs of a premise and a hypothesis into the token sequences that an NLI model reads.

A pair that fits the model's window is one sequence. A premise that is too long is split into
*passages*, which are overlapping runs of a few sentences, and the pair gets a sequence for each
passage. The option `passages` asks for that even where the premise fits. A hypothesis is never cut.

The sequences are planned in an int64 table with a row for each, in the order of their pairs. The
table's first five columns are the *layout*, with which the outputs are later reduced to results.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError
from wayra_core.arrays import Array, Tensors, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed
from wayra_core.pipeline import request as checks
from wayra_core.pipeline import tokens, word_lookup
from wayra_core.pipeline.task import Workload
from wayra_core.pipeline.template import Template
from wayra_core.tasks.nli.passages import MAX_SENTENCE_TOKENS, Passages

# The columns of the table.
PAIR = 0  # the index of the sequence's pair
SPAN = slice(1, 3)  # the start and end of the premise's characters that the sequence reads
RELEVANCE = 3  # the passage's share of the hypothesis's words, times RELEVANCE_SCALE
N_SENTENCES = 4  # the passage's number of sentences, or 0 for a premise that is not split
_TOKEN_START = 5  # where the tokens of the premise or passage begin in the flat array of ids
_TOKEN_COUNT = 6
_TABLE_COLUMNS = 7

LAYOUT_COLUMNS = 5
RELEVANCE_SCALE = 10_000  # the layout holds only whole numbers

_MIN_PREMISE_TOKENS = 8
"""The fewest premise tokens that a hypothesis must leave room for, when the premise is split."""
_MAX_CHARACTERS_TO_KEEP_IDS = 2**21
"""Passages hold each token 11 times, so a larger request keeps only their lengths.

Its passages are then tokenized again as their turn comes.
"""


@dataclass(frozen=True, slots=True)
class _Pairs:
    """A request's pairs, and for each the number of tokens that its hypothesis leaves free."""

    premises: list[str]
    hypotheses: list[str]
    premise_budgets: Array


class NliPreparer:
    """Plans the sequences for NLI requests to one model."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._encoder = word_lookup.fastest_encoder(tokenizer)
        self._template = Template(tokenizer, n_texts=2, token_types=spec.token_types)
        self._budget = spec.window - self._template.n_special_tokens
        """The most tokens that a premise and its hypothesis may have together."""

    def __call__(self, request: Tensors) -> Workload:
        premises, hypotheses = checks.text_columns(request, ["premise", "hypothesis"])
        always_split = checks.bool_option(request, "passages")
        return self.prepare_pairs(premises, hypotheses, always_split=always_split)

    def prepare_pairs(
        self, premises: list[str], hypotheses: list[str], *, always_split: bool
    ) -> Workload:
        """Plan the sequences of these pairs. `always_split` also splits the premises that fit."""
        n_pairs = len(premises)
        # Zero-shot and grounding repeat each premise, and each hypothesis, many times.
        unique_texts, inverse = tokens.deduplicate(premises + hypotheses)
        encoded = tokens.encode_prefixes(self._encoder, unique_texts, self._budget)
        ids = encoded.ids
        premise_starts, hypothesis_starts = encoded.starts[inverse].reshape(2, n_pairs)
        premise_lengths, hypothesis_lengths = encoded.lengths[inverse].reshape(2, n_pairs)

        premise_budgets = self._budget - hypothesis_lengths
        too_long = premise_lengths > premise_budgets
        can_split = premise_budgets >= _MIN_PREMISE_TOKENS
        refused = np.flatnonzero(too_long & ~can_split)
        if refused.size:
            raise self._hypothesis_too_long(int(refused[0]))

        # At first each pair has one row, for its whole premise.
        table = np.zeros((n_pairs, _TABLE_COLUMNS), np.int64)
        table[:, PAIR] = np.arange(n_pairs)
        table[:, SPAN.stop - 1] = np.fromiter(map(len, premises), np.int64, n_pairs)
        table[:, _TOKEN_START] = premise_starts
        table[:, _TOKEN_COUNT] = premise_lengths

        keep_ids = True
        is_split = can_split if always_split else too_long
        if is_split.any():
            keep_ids = sum(map(len, unique_texts)) <= _MAX_CHARACTERS_TO_KEEP_IDS
            passage_rows, passage_ids = self._split_premises(
                _Pairs(premises, hypotheses, premise_budgets),
                split_pairs=np.flatnonzero(is_split).tolist(),
                id_offset=len(ids),
                keep_ids=keep_ids,
            )
            table = np.concatenate([table[~is_split], *passage_rows])
            table = table[table[:, PAIR].argsort(kind="stable")]
            ids = np.concatenate([ids, *passage_ids])

        pair = table[:, PAIR]
        hypothesis_runs = (hypothesis_starts[pair], hypothesis_lengths[pair])
        if keep_ids:
            premise_runs = (table[:, _TOKEN_START], table[:, _TOKEN_COUNT])
            lengths, gather = self._template.fill(ids, [premise_runs, hypothesis_runs])
        else:
            lengths, gather = self._fill_on_demand(ids, table, premises, hypothesis_runs)
        return Workload(
            lengths=lengths,
            output_counts=np.ones_like(lengths),
            item_indices=pair,
            gather=gather,
            layout=table[:, :LAYOUT_COLUMNS],
        )

    def _split_premises(
        self, pairs: _Pairs, split_pairs: list[int], id_offset: int, keep_ids: bool
    ) -> tuple[list[Array], list[Array]]:
        """Cut the premises of the pairs with the indices `split_pairs` into passages.

        Returns the table's rows for the passages, and the passages' token ids. The rows assume
        that those ids are appended to a flat array that already has `id_offset` ids.
        """
        # Pairs that have the same premise and the same limit on a sentence share one cutting.
        pairs_by_cutting: dict[tuple[str, int], list[int]] = {}
        for pair in split_pairs:
            sentence_limit = _sentence_limit(int(pairs.premise_budgets[pair]))
            pairs_by_cutting.setdefault((pairs.premises[pair], sentence_limit), []).append(pair)

        rows, ids = [], []
        total_tokens = 0
        for (premise, sentence_limit), group in pairs_by_cutting.items():
            passages = Passages.cut(self._tokenizer, premise, sentence_limit, keep_ids)
            token_starts = id_offset + starts_of(passages.lengths)
            ids.append(passages.ids)
            id_offset += len(passages.ids)

            # Every passage is read with every hypothesis of the group.
            hypothesis_tokens = int((self._budget - pairs.premise_budgets[group]).sum())
            total_tokens += int(passages.lengths.sum()) * len(group)
            total_tokens += hypothesis_tokens * len(passages.lengths)
            remedy = "send fewer pairs or shorter premises"
            checks.check_token_limit(total_tokens, remedy, len(pairs.premises))

            rows += [self._passage_rows(pairs, pair, passages, token_starts) for pair in group]
        return rows, ids

    def _passage_rows(
        self, pairs: _Pairs, pair: int, passages: Passages, token_starts: Array
    ) -> Array:
        """Return the table's rows for the passages that fit beside this pair's hypothesis."""
        fits = passages.lengths <= pairs.premise_budgets[pair]
        # The single sentences come first. If one didn't fit, part of the premise would go unread.
        if not fits[: len(passages.sentences)].all():
            raise self._hypothesis_too_long(pair)
        relevance = passages.relevance(pairs.hypotheses[pair])
        rows = np.empty((len(fits), _TABLE_COLUMNS), np.int64)
        rows[:, PAIR] = pair
        rows[:, SPAN] = passages.spans
        rows[:, RELEVANCE] = relevance * RELEVANCE_SCALE
        rows[:, N_SENTENCES] = passages.last_sentence - passages.first_sentence + 1
        rows[:, _TOKEN_START] = token_starts
        rows[:, _TOKEN_COUNT] = passages.lengths
        fitting_rows: Array = rows[fits]
        return fitting_rows

    def _fill_on_demand(
        self, ids: Array, table: Array, premises: list[str], hypothesis_runs: tuple[Array, Array]
    ) -> tuple[Array, Callable[[Array], Packed]]:
        """Return the sequences' lengths, and a writer that tokenizes their passages when called."""
        hypothesis_starts, hypothesis_lengths = hypothesis_runs

        def gather(sequences: Array) -> Packed:
            pairs_and_spans = table[sequences, : SPAN.stop].tolist()
            texts = [premises[pair][start:end] for pair, start, end in pairs_and_spans]
            passages = tokens.encode(self._tokenizer, texts)
            runs = [
                (len(ids) + passages.starts, passages.lengths),
                (hypothesis_starts[sequences], hypothesis_lengths[sequences]),
            ]
            _, write = self._template.fill(np.concatenate([ids, passages.ids]), runs)
            return write(np.arange(len(sequences)))

        lengths = table[:, _TOKEN_COUNT] + hypothesis_lengths + self._template.n_special_tokens
        return lengths, gather

    def _hypothesis_too_long(self, pair: int) -> InputError:
        return InputError(
            "the hypothesis is too long: it is never cut, and must leave room for a piece of the "
            f"premise in the model's {self._budget} tokens",
            pair,
        )


def _sentence_limit(premise_budget: int) -> int:
    """Return the most tokens that one sentence of a premise may have.

    A small budget is rounded down to a power of two, so that a premise is cut in a few ways at
    most, however many hypotheses it is paired with.
    """
    if premise_budget >= MAX_SENTENCE_TOKENS:
        return MAX_SENTENCE_TOKENS
    return 1 << (premise_budget.bit_length() - 1)
