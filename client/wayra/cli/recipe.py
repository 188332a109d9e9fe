"""The options of `wayra serve` and `wayra build` that say which models to build, and how.

A task's flag may be repeated as `NAME=MODEL` to serve several models. The other options then take
`NAME=` too, to say which of those they are for. `read` turns all of them into the core's `Recipe`.

A recipe is the list of the models to build, with their settings. A NAME is the user's own short
name for a model, by which calls choose it: `--nli es=MODEL` is served as "nli-es".
"""

import argparse
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from wayra.cli import options
from wayra.protocol import SCHEMAS, grounding, names
from wayra.protocol.errors import InputError

if TYPE_CHECKING:
    from wayra_core.building.recipe import Recipe

T = TypeVar("T")

_LABELS_EXAMPLES = {"nli": "contradiction,entailment,neutral", "classify": "negative,positive"}
"""The tasks whose checkpoints have classes that the user may name, each with an example."""


def add(parser: argparse.ArgumentParser) -> None:
    """Add the options to a command."""
    group = parser.add_argument_group(
        "models", "Repeat a task's flag with NAME= to serve several. Other options take NAME= too."
    )
    for task, schema in SCHEMAS.items():
        usual = schema.default_model or "none"
        group.add_argument(
            f"--{task}",
            action="append",
            default=[],
            metavar="[NAME=]MODEL",
            help=f"a hub name[@revision], a folder, or none (default: {usual})",
        )
    group.add_argument(
        "--engine",
        choices=options.ENGINES,
        default="auto",
        help="what runs the models (default: auto, the best that works)",
    )
    group.add_argument(
        "--dtype",
        choices=("float16", "bfloat16", "float32", "float8"),
        help="the precision on a GPU (default: float16); float8 is faster but less exact, and "
        "applies only to language models",
    )

    def add_named(flag: str, parse: Callable[[str], object], metavar: str, help: str) -> None:
        parse_named = partial(_with_name, parse)
        group.add_argument(
            flag, action="append", default=[], type=parse_named, metavar=metavar, help=help
        )

    add_named(
        "--window",
        options.positive_int,
        "TOKENS",
        "the longest sequence; with no NAME, for the defaults of perplexity and classify",
    )
    add_named(
        "--grounding-format",
        _checker_format,
        "FORMAT",
        f"{options.FORMAT_HELP}: {', '.join(grounding.FORMATS)}",
    )
    for task, example in _LABELS_EXAMPLES.items():
        add_named(
            f"--{task}-labels",
            lambda text: tuple(text.split(",")),
            "A,B,C",
            f"the checkpoint's classes in order, such as {example}",
        )
    for task in SCHEMAS:
        add_named(
            f"--{task}-profile",
            _profile,
            "MIN,OPT,MAX",
            "a TensorRT profile in ROWSxWIDTH, such as 1x16,32x256,64x1024; may be repeated",
        )


def read(args: argparse.Namespace) -> "Recipe":
    """Make the recipe that the parsed options describe."""
    from wayra_core.building.recipe import Recipe

    labels = {}
    for task in _LABELS_EXAMPLES:
        for name, classes in _by_name(args, f"{task}_labels").items():
            labels[names.served_as(task, name)] = classes
    profiles: dict[str, list[list[list[int]]]] = {}
    for task in SCHEMAS:
        for name, profile in getattr(args, f"{task}_profile"):
            profiles.setdefault(names.served_as(task, name), []).append(profile)
    formats = {
        names.served_as("grounding", name): value
        for name, value in _by_name(args, "grounding_format").items()
    }
    return replace(
        Recipe.parse({task: getattr(args, task) for task in SCHEMAS}, args.engine),
        dtype=args.dtype,
        windows=_by_name(args, "window"),
        labels=labels,
        profiles=profiles,
        formats=formats,
    )


def _by_name(args: argparse.Namespace, option: str) -> dict[str | None, Any]:
    """Return an option's value for each NAME, or raise InputError if one model was given two."""
    values: dict[str | None, Any] = {}
    for name, value in getattr(args, option):
        if name in values:
            model = f"the model {name}" if name else "the default model"
            raise InputError(f"{options.flag(option)} was given twice for {model}; keep one")
        values[name] = value
    return values


def _with_name(parse: Callable[[str], T], text: str) -> tuple[str | None, T]:
    """Parse `[NAME=]VALUE` into the NAME, or None, and the parsed value."""
    if named := re.fullmatch(f"({names.NAME_PATTERN})=(.*)", text):
        return named[1], parse(named[2])
    return None, parse(text)


def _checker_format(text: str) -> str:
    if text.lower() not in grounding.FORMATS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(grounding.FORMATS)}")
    return text.lower()


def _profile(text: str) -> list[list[int]]:
    """Parse a TensorRT profile: the least, the best and the largest `[rows, width]` of a batch."""
    if not re.fullmatch(r"\d+x\d+(,\d+x\d+){2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 1x16,32x256,64x1024")
    return [[int(size) for size in shape.split("x")] for shape in text.split(",")]
