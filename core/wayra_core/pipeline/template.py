"""Puts a tokenizer's special tokens around texts, as in `[CLS] premise [SEP] hypothesis [SEP]`.

The tokenizer would do this for one item at a time. Tasks use a `Template` instead, which does it
for a whole batch with array operations. A text that occurs in many pairs can then be tokenized
once, and be cut to length without tokenizing it again.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import SetupError
from wayra_core.arrays import Array, concat_ranges, positions_within
from wayra_core.manifest import Head
from wayra_core.packed import Packed


class _Segment(NamedTuple):
    """One part of the pattern: a special token, or a run of the caller's tokens."""

    example_index: int
    """The index of the segment's first token in the example that the pattern was learnt from."""
    run: int | None
    """Which of the runs given to `Template.fill` goes here, or None for a special token."""


class Template:
    """The pattern of special tokens and token types that a tokenizer gives one text or a pair."""

    def __init__(
        self, tokenizer: Tokenizer, n_texts: int, token_types: int, runs_per_text: int = 1
    ) -> None:
        """Learn the pattern by encoding an example, which works for any kind of post-processor.

        `token_types` is the number of types that the model has embeddings for. With
        `runs_per_text` above 1, `fill` assembles each text from that many runs of tokens.
        """
        example = tokenizer.encode("a", "a" if n_texts == 2 else None)
        text_of_token = example.sequence_ids  # None for a special token
        self._example_ids = np.array(example.ids, np.int32)

        self._segments: list[_Segment] = []
        texts_seen = set()
        self.n_trailing_tokens = 0
        """The number of special tokens after the last text."""
        for index, text in enumerate(text_of_token):
            if text is None:
                self._segments.append(_Segment(index, None))
                self.n_trailing_tokens += 1
            elif text not in texts_seen:
                texts_seen.add(text)
                runs = range(text * runs_per_text, (text + 1) * runs_per_text)
                self._segments += [_Segment(index, run) for run in runs]
                self.n_trailing_tokens = 0
        if len(texts_seen) != n_texts:
            raise SetupError('the tokenizer gives no tokens for "a", so its pattern is unknown')

        self.n_special_tokens = text_of_token.count(None)
        types = [example.type_ids[segment.example_index] for segment in self._segments]
        self._segment_types = np.minimum(types, token_types - 1)

    def fill(
        self, ids: Array, runs: Sequence[tuple[Array, Array]], head: Head = "sequence"
    ) -> tuple[Array, Callable[[Array], Packed]]:
        """Plan a batch of sequences whose texts are runs of the flat array `ids`.

        `runs` has an entry for each text of the pattern (or for each run of each text). An entry
        is the run's starts in `ids` and its lengths, both with a value for each sequence.

        Returns the sequences' lengths, special tokens included, and a function that writes out
        the sequences with the given indices. No sequence is written until that is called.
        """
        pool = np.concatenate([ids, self._example_ids])
        n_sequences = len(runs[0][0])
        # Each segment of each sequence is a range of `pool`. A special token's has the size 1.
        starts, sizes, types = np.ones((3, n_sequences, len(self._segments)), np.int64)
        types[:] = self._segment_types
        for column, (example_index, run) in enumerate(self._segments):
            if run is None:
                starts[:, column] = len(ids) + example_index
            else:
                starts[:, column], sizes[:, column] = runs[run]
        lengths = sizes.sum(axis=1)

        def gather(sequences: Array) -> Packed:
            segment_sizes = sizes[sequences].ravel()
            token_ids = pool[concat_ranges(starts[sequences].ravel(), segment_sizes)]
            positions = positions_within(lengths[sequences])
            token_types = types[sequences].repeat(segment_sizes)
            return Packed(head, np.array([token_ids, positions, token_types], np.int32))

        return lengths, gather
