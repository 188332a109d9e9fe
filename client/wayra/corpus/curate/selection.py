"""Finding, in each group, the row at which a budget runs out, with the rows on disk.

Imagine a group's rows sorted by score, and then by position. They are kept until the next one's
count would take their sum over the budget. This finds that point without sorting, by a radix
select. Each row has a key whose bytes sort as the rows would. One round sums the counts for each
value of the key's first byte, which tells the value at which the budget runs out. Rows with a lower
byte are kept, and those with a higher one dropped. The rest go on to the next byte.

Memory is then the same for any number of rows, and any budget.

This serves `wayra filter --lowest N` and `--highest N`, whose N is the *budget*. A row's *count* is
what it costs: 1, or a field such as its number of tokens. Its *position* is its place in the
corpus.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO, Self

import numpy as np

from wayra.protocol.schema import Array

_RECORD = np.dtype([("key", ">u8"), ("position", ">u8"), ("count", "f8"), ("group", "u4")])
_SORTED_BYTES = 16
"""The records' first bytes, which are their key and their position, give their order."""
_BYTE_VALUES = 256
_RECORDS_PER_READ = 1 << 17
_SIGN_BIT = np.uint64(1 << 63)


@dataclass(frozen=True, slots=True)
class Cut:
    """Where the budget runs out in one group."""

    last_kept_score: float
    """This is -inf if even the first row is over the budget."""
    first_dropped_score: float
    first_dropped_position: int


class Selection:
    """Collects rows in a temporary file, and then finds the lowest that fit a budget."""

    def __init__(self) -> None:
        self._files = ExitStack()
        self._file = self._new_file()
        self._group_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def add(self, groups: Array, scores: Array, positions: Array, counts: Array) -> None:
        """Add some rows. Groups are numbered from 0, and no two rows of one share a position."""
        records = np.empty(len(scores), _RECORD)
        records["key"] = _to_keys(scores)
        records["position"] = positions
        records["count"] = counts
        records["group"] = groups
        self._file.write(records.data)
        self._group_count = max(self._group_count, int(groups.max(initial=-1)) + 1)

    def cuts(self, budget: float) -> dict[int, Cut]:
        """Return the cut of each group whose rows don't all fit. This can be called only once."""
        unspent = np.full(self._group_count, float(budget))
        last_kept = np.full(self._group_count, -np.inf)
        for byte_index in range(_SORTED_BYTES):
            sums = self._sums_up_to_each_byte(byte_index)
            if byte_index == 0:
                is_over_budget = sums[:, -1] > budget
            # The second test keeps some row in play if all of them fit, as rounding may have it.
            fits = (sums <= unspent[:, None]) & (sums < sums[:, -1:])
            cut_bytes = fits.sum(axis=1)
            unspent -= sums.max(axis=1, where=fits, initial=0)
            del sums, fits  # they are large if there are many groups
            self._keep_undecided(byte_index, cut_bytes, last_kept)

        cuts = {}
        for records in _read(self._file):  # each group now has only its first row that is dropped
            records = records[is_over_budget[records["group"]]]
            for group, score, position in zip(
                records["group"].tolist(),
                _to_scores(records["key"]).tolist(),
                records["position"].tolist(),
                strict=True,
            ):
                cuts[group] = Cut(float(last_kept[group]), score, position)
        return cuts

    def _sums_up_to_each_byte(self, byte_index: int) -> Array:
        """Return, for each group and value of this byte, the counts of the rows up to the value."""
        sums = np.zeros((self._group_count, _BYTE_VALUES))
        for records in _read(self._file):
            cells = records["group"].astype(np.intp) * _BYTE_VALUES + _bytes(records, byte_index)
            np.add.at(sums.reshape(-1), cells, records["count"].copy())
        return np.cumsum(sums, axis=1, out=sums)

    def _keep_undecided(self, byte_index: int, cut_bytes: Array, last_kept: Array) -> None:
        """Leave in the file only the rows that have their group's byte, and update `last_kept`."""
        with self._file as old_file:
            self._file = self._new_file()
            for records in _read(old_file):
                groups = records["group"].astype(np.intp)
                distances = _bytes(records, byte_index) - cut_bytes[groups]
                is_kept = distances < 0
                np.maximum.at(last_kept, groups[is_kept], _to_scores(records["key"][is_kept]))
                self._file.write(records.compress(distances == 0).data)

    def _new_file(self) -> IO[bytes]:
        """Open a file with no name, which is not left behind even if the process is killed."""
        return self._files.enter_context(TemporaryFile(prefix="wayra-"))


def _read(file: IO[bytes]) -> Iterator[Array]:
    file.seek(0)
    while data := file.read(_RECORDS_PER_READ * _RECORD.itemsize):
        yield np.frombuffer(data, _RECORD)


def _bytes(records: Array, byte_index: int) -> Array:
    return records.view(np.uint8)[byte_index :: _RECORD.itemsize]


def _to_keys(scores: Array) -> Array:
    """Turn floats into unsigned integers that have the same order."""
    bits = (scores + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0, which it equals
    return np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)


def _to_scores(keys: Array) -> Array:
    keys = keys.astype(np.uint64)
    return np.where(keys & _SIGN_BIT, keys ^ _SIGN_BIT, ~keys).view(np.float64)
