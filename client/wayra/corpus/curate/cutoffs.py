"""A rule, and the scores that it comes to in each group. Saved, they are a stored format."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Self

from wayra.corpus.curate.scores import BUCKET_EDGES, Distribution
from wayra.corpus.read.locations import Location
from wayra.protocol.errors import InputError

FORMAT = 1
"""docs/curation.md describes it."""


@dataclass(frozen=True, slots=True)
class Rule:
    """Scores from `low` to `high` are kept. Of the percentiles only the upper one is included, so
    that 0 to 30 and 30 to 60 share no row."""

    field: str
    by: str | None = None
    where: str | None = None
    low: float | None = None
    high: float | None = None
    low_percentile: float | None = None
    high_percentile: float | None = None
    buckets: bool = False

    def __post_init__(self) -> None:
        if not (self.reads_score or self.where):
            raise InputError(
                "say what to keep with --where, --min, --max, --min-percentile, --max-percentile "
                "or --cutoffs, or label the rows with --buckets"
            )
        ranges = {
            "": (self.low, self.high),
            "-percentile": (self.low_percentile, self.high_percentile),
        }
        for kind, (low, high) in ranges.items():
            if low is not None and high is not None and low > high:
                raise InputError(f"--min{kind} {low:g} is above --max{kind} {high:g}")

    @property
    def is_bounded(self) -> bool:
        return (self.low, self.high, self.low_percentile, self.high_percentile) != (None,) * 4

    @property
    def reads_score(self) -> bool:
        return self.is_bounded or self.buckets

    @property
    def percentiles(self) -> list[float]:
        given = [each for each in (self.low_percentile, self.high_percentile) if each is not None]
        return [*given, *BUCKET_EDGES * self.buckets]


class Cuts(NamedTuple):
    """A rule as scores, for one group. Both ends are included."""

    low: float
    high: float
    edges: tuple[float, ...] = (math.inf,) * len(BUCKET_EDGES)


@dataclass(frozen=True)
class Cutoffs:
    rule: Rule
    groups: dict[str, Cuts] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    """That each group's cuts were chosen on."""
    models: dict[str, str] = field(default_factory=dict)
    """That scored those rows, by fingerprint and options."""
    unseen: str = "keep"
    """What becomes of a row whose group has no cuts: `keep`, `drop` or `error`."""

    @classmethod
    def choose(cls, rule: Rule, groups: Mapping[str, Distribution]) -> Self:
        cuts, absolute = {}, cls(rule).absolute
        for name, group in groups.items():
            low, high = absolute.low, absolute.high
            if rule.low_percentile:
                low = max(low, math.nextafter(group.percentile(rule.low_percentile), math.inf))
            if rule.high_percentile is not None:
                high = min(high, group.percentile(rule.high_percentile))
            cuts[name] = Cuts(low, high, tuple(map(group.percentile, BUCKET_EDGES)))
        return cls(rule, cuts, {name: len(group) for name, group in groups.items()})

    @property
    def absolute(self) -> Cuts:
        low, high = self.rule.low, self.rule.high
        return Cuts(-math.inf if low is None else low, math.inf if high is None else high)

    @property
    def digest(self) -> str:
        """Stored resume records hold it, so it keeps the spelling that release 1 gave it."""
        spelled = ", ".join(f"({name!a}, _{cuts!a})" for name, cuts in sorted(self.groups.items()))
        return hashlib.sha256(f"[{spelled}]".encode()).hexdigest()[:12]

    def too_small(self) -> list[str]:
        """The groups that have not even one row on each side of a percentile."""
        shares = [min(each, 100 - each) for each in self.rule.percentiles if 0 < each < 100]
        least = math.ceil(100 / min(shares)) if shares else 0
        return [name for name, rows in self.rows.items() if 0 < rows < least]

    def save(self, place: Location) -> None:
        groups = {
            name: {"rows": self.rows[name], "low": _number(low), "high": _number(high)}
            | {"edges": list(map(_number, edges))}
            for name, (low, high, edges) in self.groups.items()
            if self.rows[name]
        }
        stored = {"format": FORMAT, "rule": asdict(self.rule), "models": self.models}
        stored |= {"unseen": self.unseen, "groups": groups}
        place.replace_with(json.dumps(stored, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, place: Location) -> Self:
        try:
            stored = json.loads(place.fs.cat_file(place.path))
            if stored["format"] > FORMAT:
                raise InputError(f"{place} has format {stored['format']}; upgrade Wayra to read it")
            groups = {
                name: Cuts(
                    float(each["low"]), float(each["high"]), tuple(map(float, each["edges"]))
                )
                for name, each in stored["groups"].items()
            }
            rows = {name: int(each["rows"]) for name, each in stored["groups"].items()}
            return cls(
                Rule(**stored["rule"]), groups, rows, dict(stored["models"]), stored["unseen"]
            )
        except InputError:
            raise
        except OSError as error:
            raise InputError(
                f"can't read the cut-offs {place}: {error.strerror or error}"
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{place} is not a file from --save-cutoffs ({error!r})") from None


def _number(value: float) -> float | str:
    """JSON has no infinity."""
    return value if math.isfinite(value) else str(value)
