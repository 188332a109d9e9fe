"""The rule of `wayra filter`, the score bounds that it gives in each group, and their file format.

A `Rule` is what the user asked for, such as "keep the lowest 60% of each language". A group is the
rows that share a value of the `--by` field. Once a group's distribution of scores is known, the
rule's percentiles become plain scores, its `Bounds`. `budget.py` narrows those to the best N rows.
`GroupCutoffs` holds the rule with every group's bounds, which is all that it takes to judge a row.

`--save-cutoffs` writes a `GroupCutoffs` as JSON, and `--cutoffs` applies it to another corpus.
docs/reference/formats.md describes that file, which later releases must keep reading.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

from wayra.corpus.curate.distribution import BUCKET_PERCENTILES, Distribution
from wayra.corpus.curate.scores import ScoreReader
from wayra.corpus.read.fields import Field
from wayra.corpus.read.locations import Location
from wayra.corpus.write.lineage import Lineage
from wayra.protocol.errors import InputError

FORMAT_VERSION = 3
UNSEEN_CHOICES = ("overall", "keep", "drop", "error")
"""The values of `--unseen`, for a row whose group the cut-offs were not chosen on.

The row is cut by the whole sample's bounds, kept whatever its rank, dropped, or stops the job.
"""


class Place(NamedTuple):
    """Where a row is in the corpus that cut-offs were chosen on."""

    input_index: int
    """An index into `GroupCutoffs.inputs`."""
    row_number: int


@dataclass(frozen=True, slots=True)
class Bounds:
    """The range of scores that is kept in one group. Both ends are included."""

    low: float
    high: float
    bucket_edges: tuple[float, ...] = (math.inf,) * len(BUCKET_PERCENTILES)
    """The highest score of the "head" bucket, and that of the "middle" bucket."""
    first_dropped_tie: Place | None = None
    """Where a budget ran out, if that was among rows of one score. Those before it are kept."""


@dataclass(frozen=True, slots=True)
class Rule:
    """The options of `wayra filter` that say which rows to keep. A row must satisfy them all.

    The names of these fields are keys in saved cut-offs, so they must not change.
    """

    field: str
    """The field that holds the score."""
    by: str | None = None
    """The field whose values divide the rows into groups."""
    where: str | None = None
    """A SQL condition."""
    low: float | None = None
    """`--min` is the lowest score that is kept."""
    high: float | None = None
    """`--max` is the highest score that is kept."""
    low_percentile: float | None = None
    """Only scores above this percentile are kept, so 0 to 30 and 30 to 60 share no row."""
    high_percentile: float | None = None
    """Only scores up to and including this percentile are kept."""
    buckets: bool = False
    """Whether each kept row is labelled "head", "middle" or "tail" by its percentile."""
    lowest: int | None = None
    """Of a group's rows that pass the rest of the rule, this many with the lowest scores stay."""
    highest: int | None = None
    """The same, for the highest scores."""
    count_field: str | None = None
    """The field whose sum `lowest` or `highest` limits, in the place of the number of rows."""

    def __post_init__(self) -> None:
        if self.lowest is not None and self.highest is not None:
            raise InputError("give --lowest or --highest, but not both")
        if self.count_field is not None and self.budget is None:
            raise InputError("--count-field says what --lowest or --highest counts; give one")
        if not (self.needs_score or self.where):
            raise InputError(
                "say what to keep with --where, --min, --max, --min-percentile, --max-percentile, "
                "--lowest, --highest or --cutoffs, or label the rows with --buckets"
            )
        _check_order("--min", self.low, "--max", self.high)
        _check_order(
            "--min-percentile", self.low_percentile, "--max-percentile", self.high_percentile
        )

    @property
    def budget(self) -> int | None:
        """This is the N of `--lowest` or of `--highest`."""
        return self.highest if self.lowest is None else self.lowest

    @property
    def ranks_rows(self) -> bool:
        """Whether the bounds depend on the corpus, so that each group has its own."""
        return bool(self.percentiles) or self.budget is not None

    @property
    def has_bounds(self) -> bool:
        """Whether the rule limits the score, and so drops a row that has none."""
        limits = (self.low, self.high, self.low_percentile, self.high_percentile, self.budget)
        return any(limit is not None for limit in limits)

    @property
    def needs_score(self) -> bool:
        """Whether the score is read at all. A rule that has only a condition does not read it."""
        return self.has_bounds or self.buckets

    @property
    def percentiles(self) -> list[float]:
        """These are the percentiles that the rule cuts at, including those of the buckets."""
        limits = (self.low_percentile, self.high_percentile)
        percentiles = [limit for limit in limits if limit is not None]
        if self.buckets:
            percentiles.extend(BUCKET_PERCENTILES)
        return percentiles

    @property
    def absolute_bounds(self) -> Bounds:
        """These are the bounds of `--min` and `--max` alone, which hold in every group."""
        return Bounds(
            low=-math.inf if self.low is None else self.low,
            high=math.inf if self.high is None else self.high,
        )

    def bounds_for(self, distribution: Distribution) -> Bounds:
        """Narrow the absolute bounds by the rule's percentiles of one group's scores."""
        low = self.absolute_bounds.low
        high = self.absolute_bounds.high
        if self.low_percentile:
            # The score at this percentile is dropped, so the lowest one kept is the next float.
            highest_dropped = distribution.percentile(self.low_percentile)
            low = max(low, math.nextafter(highest_dropped, math.inf))
        if self.high_percentile is not None:
            high = min(high, distribution.percentile(self.high_percentile))
        bucket_edges = tuple(distribution.percentile(percent) for percent in BUCKET_PERCENTILES)
        return Bounds(low, high, bucket_edges)


@dataclass(frozen=True)
class GroupCutoffs:
    """A rule and its bounds in each group. A rule that does not rank rows needs no groups."""

    rule: Rule
    bounds: dict[str, Bounds] = field(default_factory=dict)
    """The bounds of each group, by the group's name."""
    row_counts: dict[str, int] = field(default_factory=dict)
    """The number of scored rows that each group's bounds were chosen on."""
    lineage: Lineage = field(default_factory=Lineage)
    """How the fields that the rule reads were computed in those rows, such as by which model."""
    unseen: str = "overall"
    """What is done with a row whose group has no bounds, which is one of `UNSEEN_CHOICES`."""
    overall: Bounds | None = None
    """The bounds of the whole sample, as if it were one group. Only a saved file has them."""
    groups_by_spelling: bool = False
    """Whether the groups were formed with "2020" and "2020.0" apart."""
    spellings: dict[str, set[str]] = field(default_factory=dict)
    """How the rows spelled each group's name. A saved file does not have this."""
    inputs: tuple[str, ...] = ()
    """A hash that identifies each input of that corpus, in order, if a budget ran out among ties.

    The budget is the N of `--lowest` or `--highest`, and ties are rows of equal score.
    """

    @classmethod
    def from_distributions(cls, rule: Rule, distributions: Mapping[str, Distribution]) -> Self:
        """Choose each group's bounds from the distribution of its scores."""
        bounds = {}
        row_counts = {}
        for name, distribution in distributions.items():
            bounds[name] = rule.bounds_for(distribution)
            row_counts[name] = len(distribution)
        spellings = {name: group.spellings for name, group in distributions.items()}
        return cls(rule, bounds, row_counts, spellings=spellings)

    def score_reader(self) -> ScoreReader:
        """Build the reader of the scores, groups and condition that these cut-offs judge by."""
        rule = self.rule
        reader = ScoreReader.from_options(
            rule.field if rule.needs_score else None, rule.by, rule.where
        )
        # Only choosing the cut-offs needs the counts. Applying them just sums those that it finds.
        count_field = None
        if rule.count_field is not None:
            count_field = Field(rule.count_field, "--count-field", required=False)
        return replace(reader, groups_by_spelling=self.groups_by_spelling, count_field=count_field)

    def bounds_of(self, group: str) -> Bounds | None:
        """Return the bounds that ranking gave a group's rows, or None if it gave none."""
        return self.bounds.get(group, self.overall if self.unseen == "overall" else None)

    @property
    def digest(self) -> str:
        """This hash of the bounds goes into resume records, so a job notices if they change."""
        # Bounds are listed by spelling, so that the hash does not depend on what a group is named.
        bounds_by_spelling: dict[str, Bounds] = {}
        for name, bounds in self.bounds.items():
            bounds_by_spelling |= dict.fromkeys(self.spellings.get(name) or [name], bounds)
        if self.overall:
            bounds_by_spelling[""] = self.overall  # no group has this name
        text = _digest_text(bounds_by_spelling)
        if self.inputs:
            ties = {name: bounds.first_dropped_tie for name, bounds in bounds_by_spelling.items()}
            text += json.dumps([self.inputs, ties], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def save(self, location: Location) -> None:
        """Write the cut-offs as JSON, leaving out any group that had no scored row."""
        groups = {}
        for name, bounds in self.bounds.items():
            if self.row_counts[name] > 0:
                groups[name] = {"rows": self.row_counts[name], **_bounds_to_json(bounds)}
        stored = {
            "format": FORMAT_VERSION,
            "rule": asdict(self.rule),
            "fields": self.lineage.fields_to_json(),
            "unseen": self.unseen,
            "inputs": self.inputs,
            "groups": groups,
            "overall": _bounds_to_json(self.overall) if self.overall else None,
        }
        location.replace_with(json.dumps(stored, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, location: Location) -> Self:
        """Read a file that `save` wrote. Any other file, or a newer format, is an `InputError`."""
        try:
            stored = json.loads(location.fs.cat_file(location.path))
            version = stored["format"]
            if version > FORMAT_VERSION:
                raise InputError(f"{location} has format {version}; upgrade Wayra to read it")
            return cls._from_json(_migrate(stored))
        except InputError:  # it is also a ValueError, and must not be reworded below
            raise
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"can't read the cut-offs {location}: {reason}") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{location} is not a file from --save-cutoffs ({error!r})") from None

    @classmethod
    def _from_json(cls, stored: dict[str, Any]) -> Self:
        bounds = {}
        row_counts = {}
        for name, group in stored["groups"].items():
            bounds[name] = _bounds_from_json(group)
            row_counts[name] = int(group["rows"])
        if stored["unseen"] not in UNSEEN_CHOICES:
            raise ValueError(f"unseen is {stored['unseen']}")
        return cls(
            rule=Rule(**stored["rule"]),
            lineage=_lineage_from_json(stored),
            inputs=tuple(stored.get("inputs", ())),
            bounds=bounds,
            row_counts=row_counts,
            unseen=stored["unseen"],
            overall=_bounds_from_json(stored["overall"]) if stored["overall"] else None,
            groups_by_spelling=stored.get("groups_by_spelling", False),
        )


def _migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Bring a file of an earlier format up to date, so that it keeps the same rows as it did."""
    if stored["format"] == 1:
        return stored | {"overall": None, "groups_by_spelling": True}
    return stored


def _lineage_from_json(stored: dict[str, Any]) -> Lineage:
    if stored["format"] >= 3:
        return Lineage.from_json(stored["fields"])
    # Earlier formats list all that the rows went through, and omit the signals' first version.
    return Lineage(other_models=dict(stored["models"]), other_signals=stored.get("signals", 1))


def _bounds_to_json(bounds: Bounds) -> dict[str, Any]:
    return {
        "low": _json_number(bounds.low),
        "high": _json_number(bounds.high),
        "edges": [_json_number(edge) for edge in bounds.bucket_edges],
        "tie": bounds.first_dropped_tie,
    }


def _bounds_from_json(stored: dict[str, Any]) -> Bounds:
    edges = tuple(float(edge) for edge in stored["edges"])
    tie = Place(*map(int, stored["tie"])) if stored.get("tie") else None
    return Bounds(float(stored["low"]), float(stored["high"]), edges, tie)


def _digest_text(bounds_by_group: Mapping[str, Bounds]) -> str:
    """Write the text that `GroupCutoffs.digest` hashes. For one group, "es", it looks like this:

        [('es', _Cuts(low=-inf, high=7.0, edges=(3.0, 7.0)))]

    Resume records since release 1 hold the hash of exactly this text. If one character changed,
    no stored filter job would resume. The words in it are fixed, and name nothing in the code.
    """
    entries = []
    for name in sorted(bounds_by_group):
        bounds = bounds_by_group[name]
        edges = ", ".join(str(edge) for edge in bounds.bucket_edges)
        entries.append(f"({name!a}, _Cuts(low={bounds.low}, high={bounds.high}, edges=({edges})))")
    return f"[{', '.join(entries)}]"


def _check_order(low_flag: str, low: float | None, high_flag: str, high: float | None) -> None:
    if low is not None and high is not None and low > high:
        raise InputError(f"{low_flag} {low:g} is above {high_flag} {high:g}")


def _json_number(value: float) -> float | str:
    """Spell an infinity as the string "inf" or "-inf", because JSON has no number for it."""
    return value if math.isfinite(value) else str(value)
