"""Keeping or labelling rows by their scores."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wayra.corpus.curate.scores import BUCKET_EDGES, BUCKETS, Distribution, Measure, require_few
from wayra.corpus.io.job import Block
from wayra.protocol.errors import InputError
from wayra.text.terminal import counted

_LISTED_GROUPS = 30
_COUNTED = ("rows", "kept", "unscored", "tokens", "kept tokens", *BUCKETS)


@dataclass(frozen=True, slots=True)
class Rule:
    """Scores from `low` to `high` are kept. Of the percentiles only the upper one is included, so
    that 0 to 30 and 30 to 60 share no row."""

    low: float | None
    high: float | None
    low_percentile: float | None
    high_percentile: float | None
    bucket_field: str | None

    def __post_init__(self) -> None:
        if not (self.drops or self.bucket_field):
            raise InputError(
                "say what to keep with --min, --max, --min-percentile or --max-percentile, "
                "or label the rows with --buckets"
            )
        ranges = {
            "": (self.low, self.high),
            "-percentile": (self.low_percentile, self.high_percentile),
        }
        for kind, (low, high) in ranges.items():
            if low is not None and high is not None and low > high:
                raise InputError(f"--min{kind} {low:g} is above --max{kind} {high:g}")

    @property
    def drops(self) -> bool:
        return (self.low, self.high, self.low_percentile, self.high_percentile) != (None,) * 4

    @property
    def is_relative(self) -> bool:
        return (self.low_percentile, self.high_percentile, self.bucket_field) != (None,) * 3


@dataclass(frozen=True, slots=True)
class _Cuts:
    """A rule as scores, for one group. Both ends are included."""

    low: float
    high: float
    edges: tuple[float, ...] = (math.inf,) * len(BUCKET_EDGES)


class Filter:
    def __init__(self, rule: Rule, measure: Measure, groups: Mapping[str, Distribution]) -> None:
        """`groups` may be empty unless the rule is relative."""
        self._rule, self._measure = rule, measure
        self._absolute = _Cuts(
            -math.inf if rule.low is None else rule.low,
            math.inf if rule.high is None else rule.high,
        )
        self._cuts = {name: self._relative(group) for name, group in groups.items()}
        # Held here for the whole run: in the records they would take room for shards x groups.
        self._tallies: defaultdict[str, NDArray[np.int64]] = defaultdict(
            lambda: np.zeros(len(_COUNTED), np.int64)
        )

    @property
    def settings(self) -> dict[str, Any]:
        rule, by = self._rule, self._measure.by
        return {
            "command": "filter",
            "--min": rule.low,
            "--max": rule.high,
            "--min-percentile": rule.low_percentile,
            "--max-percentile": rule.high_percentile,
            "--buckets": rule.bucket_field,
            # Every shard's cut-offs change when another shard joins the corpus.
            "cut-offs": hashlib.sha256(ascii(sorted(self._cuts.items())).encode()).hexdigest()[:12],
            "--by": by and by.path,
        }

    def apply(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            if not block.last:
                self._apply(block)
            yield block

    def summary(self, total: Counter[str]) -> Iterator[str]:
        if self._measure.by:
            tallies = self._tallies
            largest = sorted(tallies, key=lambda name: (-tallies[name][0], name))
            for name in largest[:_LISTED_GROUPS]:
                yield f"{name}: {self._line(_named(tallies[name]), self._cuts.get(name))}"
            if len(largest) > _LISTED_GROUPS:
                yield f"and {len(largest) - _LISTED_GROUPS:,} smaller groups"
            if earlier := total["rows"] - sum(int(tally[0]) for tally in tallies.values()):
                yield f"only the total counts the {counted(earlier, 'row')} from an earlier run"
        yield self._line(total, None if self._measure.by else next(iter(self._cuts.values()), None))

    def _relative(self, group: Distribution) -> _Cuts:
        rule, low, high = self._rule, self._absolute.low, self._absolute.high
        if rule.low_percentile:
            low = max(low, math.nextafter(group.percentile(rule.low_percentile), math.inf))
        if rule.high_percentile is not None:
            high = min(high, group.percentile(rule.high_percentile))
        return _Cuts(low, high, tuple(map(group.percentile, BUCKET_EDGES)))

    def _apply(self, block: Block) -> None:
        rule, rows, label = self._rule, block.rows, block.output.source.label
        scores = self._measure.scores(rows, label)
        values, tokens, unscored = scores.values, scores.tokens, np.isnan(scores.values)
        group = np.empty(len(rows), np.intp)
        bounds = np.empty((len(scores.groups), 2 + len(BUCKET_EDGES)))
        for index, (name, members) in enumerate(scores.groups.items()):
            cuts = self._cuts.get(name, self._absolute)
            group[members], bounds[index] = index, (cuts.low, cuts.high, *cuts.edges)
        low, high, *edges = bounds[group].T
        keep = (low <= values) & (values <= high) if rule.drops else np.ones(len(rows), bool)
        buckets = np.sum([values > edge for edge in edges], axis=0)
        if rule.bucket_field:
            rows.require_free([rule.bucket_field], label, "new_")
            chosen = pa.array(buckets[keep], mask=unscored[keep])
            block.added = pa.table({rule.bucket_field: pa.array(BUCKETS).take(chosen)})
        shares = [np.ones(len(rows)), keep, unscored, tokens, tokens * keep]
        shares += [keep & ~unscored & (buckets == index) for index in range(len(BUCKETS))]
        sums = np.array([np.bincount(group, each, len(bounds)) for each in shares], np.int64)
        for name, tally in zip(scores.groups, sums.T, strict=True):
            self._tallies[name] += tally
        require_few(len(self._tallies))
        block.rows, block.counts = rows.pick(np.flatnonzero(keep).tolist()), _named(sums.sum(1))

    def _line(self, tally: Counter[str], cuts: _Cuts | None) -> str:
        line = f"kept {_share(tally['kept'], tally['rows'], 'rows')}"
        if tally["tokens"]:
            line += f" and {_share(tally['kept tokens'], tally['tokens'], 'tokens')}"
        line += f"; dropped {tally['rows'] - tally['kept']:,}"
        if tally["unscored"]:
            line += f"; {tally['unscored']:,} had no score"
        if self._rule.bucket_field:
            line += "; " + ", ".join(f"{tally[bucket]:,} {bucket}" for bucket in BUCKETS)
        if cuts and tally["rows"] > tally["unscored"]:
            ends = {"from": cuts.low, "up to": cuts.high}
            if self._rule.bucket_field:
                ends |= dict(zip(("head up to", "middle up to"), cuts.edges, strict=True))
            shown = (f"{word} {end:.6g}" for word, end in ends.items() if abs(end) < 1e308)
            line += f" ({', '.join(shown)})"
        return line


def _named(tally: NDArray[np.int64]) -> Counter[str]:
    return Counter(dict(zip(_COUNTED, tally.tolist(), strict=True)))


def _share(part: int, whole: int, noun: str) -> str:
    return f"{part:,} of {whole:,} {noun}" + (f" ({part / whole:.1%})" if whole else "")
