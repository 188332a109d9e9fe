"""Keeping, dropping or labelling rows by a rule."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wayra.corpus.curate.cutoffs import Cutoffs, Cuts
from wayra.corpus.curate.scores import BUCKET_EDGES, BUCKETS, Measure, Scores, require_few
from wayra.corpus.run.job import Output, RowBatch
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import counted, printable

_LISTED_GROUPS = 30
_COUNTED = ("rows", "kept", "unscored", "tokens", "kept tokens", *BUCKETS)
_KEPT = -1


@dataclass(frozen=True, slots=True)
class Branch:
    """An output, for the rows that are kept or for the others."""

    output: Output
    kept: bool
    done: int
    """The last place that it had when this run began."""


@dataclass(frozen=True, slots=True)
class _Verdict:
    scores: Scores
    group: Array
    reason: Array
    """For each row, its place in `Filter._reasons`, or `_KEPT`."""
    bucket: Array
    """-1 for none."""


class Filter:
    def __init__(self, cutoffs: Cutoffs, measure: Measure, prefix: str) -> None:
        self._cutoffs, self._rule, self._measure = cutoffs, cutoffs.rule, measure
        self._prefix, self._unseen = prefix, set[str]()
        field, failures = self._rule.field, measure.where.reasons if measure.where else []
        self._reasons = [f"{field} is {how}" for how in ("missing", "too low", "too high")]
        self._reasons += ["its group has no cut-offs", *failures]
        # Held here for the whole run: in the records they would take room for shards x groups.
        self._tallies: defaultdict[str, NDArray[np.int64]] = defaultdict(
            lambda: np.zeros(len(_COUNTED), np.int64)
        )

    @property
    def settings(self) -> dict[str, Any]:
        rule, unseen = self._rule, self._cutoffs.unseen
        return {
            "command": "filter",
            "--where": rule.where,
            "--min": rule.low,
            "--max": rule.high,
            "--min-percentile": rule.low_percentile,
            "--max-percentile": rule.high_percentile,
            "--buckets": f"{self._prefix}bucket" if rule.buckets else None,
            # Every shard's cut-offs change when another shard joins the corpus.
            "cut-offs": self._cutoffs.digest,
            "--unseen": None if unseen == "keep" else unseen,
            "--by": rule.by,
        }

    def apply(
        self, branches: Mapping[Output, list[Branch]], blocks: Iterator[RowBatch]
    ) -> Iterator[RowBatch]:
        """`branches` has the unfinished outputs of each one that rows are read for."""
        for block in blocks:
            verdict = None if block.last else self._judge(block)
            for branch in branches[block.output]:
                own = replace(block, output=branch.output)
                if verdict:
                    fresh = np.array(block.rows.row_numbers, int) > branch.done
                    (self._keep if branch.kept else self._drop)(own, verdict, fresh)
                yield own

    def summary(self, total: Counter[str]) -> Iterator[str]:
        cuts = self._cutoffs.groups
        if self._measure.by:
            tallies = self._tallies
            largest = sorted(tallies, key=lambda name: (-tallies[name][0], name))
            for name in largest[:_LISTED_GROUPS]:
                yield f"{name}: {self._line(_named(tallies[name]), cuts.get(name))}"
            if len(largest) > _LISTED_GROUPS:
                yield f"and {len(largest) - _LISTED_GROUPS:,} smaller groups"
            if earlier := total["rows"] - sum(int(tally[0]) for tally in tallies.values()):
                yield f"only the total counts the {counted(earlier, 'row')} from an earlier run"
        yield self._line(total, None if self._measure.by else next(iter(cuts.values()), None))
        if self._unseen:
            fate = "dropped" if self._cutoffs.unseen == "drop" else "kept, whatever the percentiles"
            yield f"the cut-offs have not seen {listed(self._unseen)}, whose rows are {fate}"

    def _judge(self, block: RowBatch) -> _Verdict:
        rule, cutoffs, source = self._rule, self._cutoffs, block.output.source
        scores = self._measure.scores(block.rows, source)
        values, group = scores.values, np.empty(len(block.rows), np.intp)
        bounds = np.empty((len(scores.groups), 3 + len(BUCKET_EDGES)))
        for index, (name, members) in enumerate(scores.groups.items()):
            cuts = cutoffs.groups.get(name) or cutoffs.absolute
            unknown = bool(rule.percentiles) and name not in cutoffs.groups
            if unknown and not np.isnan(values[members]).all():
                self._unseen.add(name)
                if cutoffs.unseen == "error":
                    problem = f'{source.label} has the group "{name}", which the cut-offs lack'
                    raise InputError(printable(f"{problem}; give --unseen keep or drop"))
            group[members], bounds[index] = index, (unknown, cuts.low, cuts.high, *cuts.edges)
        unseen, low, high, *edges = bounds[group].T
        unscored = np.isnan(values)
        faults = [unscored & rule.is_bounded, values < low, values > high]
        faults.append((unseen > 0) & ~unscored & (cutoffs.unseen == "drop"))
        reason = np.select(faults, range(len(faults)), _KEPT)
        reason = np.where(scores.failed < 0, reason, len(faults) + scores.failed)
        bucket = np.where(unscored | (unseen > 0), -1, np.sum([values > e for e in edges], axis=0))
        return _Verdict(scores, group, reason, bucket)

    def _keep(self, block: RowBatch, verdict: _Verdict, fresh: Array) -> None:
        scores, keep = verdict.scores, fresh & (verdict.reason == _KEPT)
        if self._rule.buckets:
            self._add(block, "bucket", BUCKETS, verdict.bucket[keep])
        unscored = np.isnan(scores.values) & (scores.failed < 0) & self._rule.reads_score
        shares = [fresh, keep, fresh & unscored, scores.tokens * fresh, scores.tokens * keep]
        shares += [keep & (verdict.bucket == index) for index in range(len(BUCKETS))]
        groups = len(scores.groups)
        sums = np.array([np.bincount(verdict.group, each, groups) for each in shares], np.int64)
        for name, tally in zip(scores.groups, sums.T, strict=True):
            self._tallies[name] += tally
        require_few(len(self._tallies))
        block.rows, block.counts = (
            block.rows.pick(np.flatnonzero(keep).tolist()),
            _named(sums.sum(1)),
        )

    def _drop(self, block: RowBatch, verdict: _Verdict, fresh: Array) -> None:
        drop = fresh & (verdict.reason != _KEPT)
        self._add(block, "reason", self._reasons, verdict.reason[drop])
        block.rows = block.rows.pick(np.flatnonzero(drop).tolist())

    def _add(self, block: RowBatch, name: str, words: Sequence[str], chosen: Array) -> None:
        block.rows.require_free([self._prefix + name], block.output.source.label, "new_")
        column = pa.array(words).take(pa.array(chosen, mask=chosen < 0))
        block.added = pa.table({self._prefix + name: column})

    def _line(self, tally: Counter[str], cuts: Cuts | None) -> str:
        line = f"kept {_share(tally['kept'], tally['rows'], 'rows')}"
        if tally["tokens"]:
            line += f" and {_share(tally['kept tokens'], tally['tokens'], 'tokens')}"
        line += f"; dropped {tally['rows'] - tally['kept']:,}"
        if tally["unscored"]:
            line += f"; {tally['unscored']:,} had no score"
        if self._rule.buckets:
            line += "; " + ", ".join(f"{tally[bucket]:,} {bucket}" for bucket in BUCKETS)
        if cuts and tally["rows"] > tally["unscored"]:
            ends = {"from": cuts.low, "up to": cuts.high}
            if self._rule.buckets:
                ends |= dict(zip(("head up to", "middle up to"), cuts.edges, strict=True))
            shown = (f"{word} {end:.6g}" for word, end in ends.items() if abs(end) < 1e308)
            line += f" ({', '.join(shown)})"
        return line


def listed(groups: Collection[str]) -> str:
    more = f" and {len(groups) - _LISTED_GROUPS:,} more" * (len(groups) > _LISTED_GROUPS)
    return ", ".join(sorted(groups)[:_LISTED_GROUPS]) + more


def _named(tally: NDArray[np.int64]) -> Counter[str]:
    return Counter(dict(zip(_COUNTED, tally.tolist(), strict=True)))


def _share(part: int, whole: int, noun: str) -> str:
    return f"{part:,} of {whole:,} {noun}" + (f" ({part / whole:.1%})" if whole else "")
