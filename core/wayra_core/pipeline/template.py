"""The special tokens that a tokenizer puts around one text or two, applied to whole arrays."""

from collections.abc import Callable, Sequence

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import SetupError
from wayra_core.arrays import Array, counting, ranges
from wayra_core.manifest import Head
from wayra_core.packed import Packed


class Template:
    def __init__(self, tokenizer: Tokenizer, texts: int, token_types: int, runs: int = 1) -> None:
        """Learn the pattern from an example, which works for any kind of post-processor.

        `fill` is given each text as `runs` runs of tokens.
        """
        example = tokenizer.encode("a", "a" if texts == 2 else None)
        self._ids = np.array(example.ids, np.int32)
        # A piece is one special token, by its place in the example, or one whole text.
        self._pieces: list[tuple[int, int | None]] = []
        for place, text in enumerate(example.sequence_ids):
            if text is None or all(text != seen for _, seen in self._pieces):
                self._pieces.append((place, text))
        self.length = sum(text is None for _, text in self._pieces)
        if len(self._pieces) - self.length != texts:
            raise SetupError('the tokenizer gives no tokens for "a", so its pattern is unknown')
        self.tail = (
            len(self._pieces)
            - 1
            - max(n for n, (_, text) in enumerate(self._pieces) if text is not None)
        )
        """Special tokens after the last text."""
        self._pieces = [
            (place, run)
            for place, text in self._pieces
            for run in ([None] if text is None else range(text * runs, (text + 1) * runs))
        ]
        types = [example.type_ids[place] for place, _ in self._pieces]
        self._types = np.minimum(types, token_types - 1)

    def fill(
        self, ids: Array, texts: Sequence[tuple[Array, Array]], head: Head = "sequence"
    ) -> tuple[Array, Callable[[Array], Packed]]:
        """Sequences' lengths, and their writer. Each text is starts and lengths in `ids`."""
        pool = np.concatenate([ids, self._ids])
        starts, sizes, types = np.ones((3, len(texts[0][0]), len(self._pieces)), np.int64)
        types[:] = self._types
        for column, (place, text) in enumerate(self._pieces):
            if text is None:
                starts[:, column] = len(ids) + place
            else:
                starts[:, column], sizes[:, column] = texts[text]
        lengths = sizes.sum(axis=1)

        def gather(chosen: Array) -> Packed:
            pieces = sizes[chosen].ravel()
            tokens = pool[ranges(starts[chosen].ravel(), pieces)]
            table = [tokens, counting(lengths[chosen]), types[chosen].repeat(pieces)]
            return Packed(head, np.array(table, np.int32))

        return lengths, gather
