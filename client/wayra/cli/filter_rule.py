"""The options of `wayra filter` that say which rows to keep: a rule, or saved cut-offs.

A rule is what the user asks for, such as the lowest 30% of each language. Cut-offs are a rule
together with its bounds, which are the scores that it came to in each group of some corpus. A
budget is the N of `--lowest` or `--highest`.
"""

import argparse
import re
from decimal import Decimal
from typing import TYPE_CHECKING

from wayra.cli import curate, options
from wayra.protocol.errors import InputError

if TYPE_CHECKING:
    from wayra.corpus.curate.cutoffs import GroupCutoffs, Rule

_MULTIPLIERS = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_WHOLE_NUMBER = re.compile(r"[0-9]{1,30}|[0-9]{1,3}([,_][0-9]{3}){1,9}")
_SCALED_NUMBER = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,15})?) ?(?:([kmbgt])|e\+?([0-9]{1,2}))")


def add(parser: argparse.ArgumentParser) -> None:
    """Add the options to the command."""
    _add_rule_options(parser)
    _add_cutoffs_options(parser)


def read(args: argparse.Namespace) -> "GroupCutoffs":
    """Return the saved cut-offs that the options name, or else their rule with no bounds yet."""
    from wayra.corpus.curate.cutoffs import GroupCutoffs

    return _load_cutoffs(args) if args.cutoffs else GroupCutoffs(_rule_from_args(args))


def _add_rule_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("rule (a row must pass --where and every bound)")
    group.add_argument(
        "--min", type=options.finite_number, metavar="X", help="keep scores of X or more"
    )
    group.add_argument(
        "--max", type=options.finite_number, metavar="X", help="keep scores of X or less"
    )
    group.add_argument(
        "--min-percentile",
        type=_percentile,
        metavar="P",
        help="drop the lowest P percent of each group",
    )
    group.add_argument(
        "--max-percentile",
        type=_percentile,
        metavar="P",
        help="keep the lowest P percent of each group",
    )
    lowest_or_highest = group.add_mutually_exclusive_group()
    for end in ("lowest", "highest"):
        lowest_or_highest.add_argument(
            f"--{end}",
            type=_budget,
            metavar="N",
            help=f"of each group's rows that pass the rest, keep the N with the {end} scores",
        )
    group.add_argument(
        "--count-field",
        metavar="FIELD",
        help="N counts this field and not rows: --lowest 10B --count-field n_tokens",
    )
    group.add_argument(
        "--buckets",
        action="store_true",
        help='add "bucket": head, middle or tail, cut at the 30th and 60th percentiles',
    )


def _add_cutoffs_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cut-offs, chosen on a sample and applied to everything")
    save_or_load = group.add_mutually_exclusive_group()
    save_or_load.add_argument(
        "--save-cutoffs",
        metavar="FILE",
        help="save the rule with its scores for each group; rows are then written only with -o",
    )
    save_or_load.add_argument("--cutoffs", metavar="FILE", help="apply a saved rule, in one pass")
    group.add_argument(
        "--unseen",
        choices=("overall", "keep", "drop", "error"),
        help="what a saved rule does with a group that it has not seen (default: overall, which "
        "applies the cut-offs of the whole sample)",
    )


def _rule_from_args(args: argparse.Namespace) -> "Rule":
    from wayra.corpus.curate.cutoffs import Rule

    return Rule(
        field=curate.DEFAULT_SCORE_FIELD if args.field is None else args.field,
        by=args.by,
        where=args.where,
        low=args.min,
        high=args.max,
        low_percentile=args.min_percentile,
        high_percentile=args.max_percentile,
        buckets=args.buckets,
        lowest=args.lowest,
        highest=args.highest,
        count_field=args.count_field,
    )


def _load_cutoffs(args: argparse.Namespace) -> "GroupCutoffs":
    """Load the file of `--cutoffs`. Other options may repeat its rule, but not change it."""
    from wayra.corpus.curate.cutoffs import GroupCutoffs
    from wayra.corpus.read.locations import Location

    cutoffs = GroupCutoffs.load(Location.parse(args.cutoffs))
    rule = cutoffs.rule
    typed_and_saved = {
        "--by": (args.by, rule.by),
        "--where": (args.where, rule.where),
        "--min": (args.min, rule.low),
        "--max": (args.max, rule.high),
        "--min-percentile": (args.min_percentile, rule.low_percentile),
        "--max-percentile": (args.max_percentile, rule.high_percentile),
        "--lowest": (args.lowest, rule.lowest),
        "--highest": (args.highest, rule.highest),
        "--count-field": (args.count_field, rule.count_field),
        "--field": (args.field, rule.field),
        "--buckets": (True if args.buckets else None, rule.buckets),
    }
    for flag, (typed, saved) in typed_and_saved.items():
        if typed is not None and typed != saved:
            raise InputError(f"{args.cutoffs} holds the whole rule, so drop {flag}")
    if args.unseen == "overall" and rule.by and rule.ranks_rows and not cutoffs.overall:
        raise InputError(f"{args.cutoffs} has no cut-offs of the whole sample; save it again")
    return cutoffs


def _percentile(text: str) -> float:
    """Parse a percentile, which may be written as "60" or "60%"."""
    value = options.finite_number(text.removesuffix("%"))
    if not 0 <= value <= 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 100")
    return value


def _budget(text: str) -> int:
    """Parse the value of `--lowest` or `--highest`, such as "50000", "50,000", "1.5M" or "1e9".

    "50.000" is refused, since it is fifty in English and fifty thousand in Spanish.
    """
    spelling = text.strip().lower()
    value = Decimal(0)
    if _WHOLE_NUMBER.fullmatch(spelling):
        value = Decimal(spelling.replace(",", ""))
    elif match := _SCALED_NUMBER.fullmatch(spelling):
        digits, suffix, exponent = match.groups()
        value = Decimal(digits) * (_MULTIPLIERS[suffix] if suffix else 10 ** int(exponent))
    if value < 1 or value != int(value):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number above 0, such as 50000, 50k, 1.5M or 10B"
        )
    return int(value)
