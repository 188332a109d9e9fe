"""The options of `wayra serve` and `wayra build` that say which models to build, and how."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from wayra.cli import options
from wayra.protocol import SCHEMAS, names
from wayra.protocol.errors import InputError

if TYPE_CHECKING:
    from wayra_core.building.recipe import Recipe

T = TypeVar("T")
_NAME = "[a-z0-9_-]+"


def add(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "models", "Repeat a task's flag with NAME= to serve several. Other options take NAME= too."
    )
    for task, schema in SCHEMAS.items():
        usual = schema.default_model or (f"as --{schema.borrows}" if schema.borrows else "none")
        about = f"hub name[@revision], folder or none (default: {usual})"
        group.add_argument(f"--{task}", action="append", metavar="[NAME=]MODEL", help=about)
    about = "for all models (default: auto)"
    group.add_argument("--engine", choices=options.ENGINES, default="auto", help=about)
    about = "for all models, on a GPU (default: float16)"
    group.add_argument("--dtype", choices=("float16", "bfloat16", "float32"), help=about)
    windowed = " and ".join(task for task, schema in SCHEMAS.items() if schema.limit_option)
    about = f"the longest sequence; with no NAME, for the defaults of {windowed}"
    number = partial(_named, options.positive_int)
    group.add_argument("--window", action="append", type=number, metavar="TOKENS", help=about)
    for task, schema in SCHEMAS.items():
        if schema.formats:
            group.add_argument(
                f"--{task}-format",
                action="append",
                metavar="FORMAT",
                type=partial(_named, partial(_one_of, schema.formats)),
                help=f"{options.FORMAT}: {', '.join(schema.formats)}",
            )
        if schema.labels_example:
            group.add_argument(
                f"--{task}-labels",
                action="append",
                metavar="A,B,C",
                type=partial(_named, lambda text: tuple(text.split(","))),
                help=f"the checkpoint's classes in order, such as {schema.labels_example}",
            )
        group.add_argument(
            f"--{task}-profile",
            action="append",
            type=partial(_named, _profile),
            default=[],
            metavar="MIN,OPT,MAX",
            help="a TensorRT profile in ROWSxWIDTH, such as 1x16,32x256,64x1024; may be repeated",
        )


def read(args: argparse.Namespace) -> "Recipe":
    from wayra_core.building.recipe import Recipe

    models: dict[str, str] = {}
    omitted, labels, formats = set(), {}, {}
    profiles: dict[str, list[list[list[int]]]] = {}
    for task in SCHEMAS:
        given = _models(task, getattr(args, task) or [])
        if given.get(task) == "none":
            del given[task]
            omitted |= set() if given else {task}
        models |= given
        for name, classes in getattr(args, f"{task}_labels", None) or ():
            labels[names.served_as(task, name)] = classes
        for name, format in getattr(args, f"{task}_format", None) or ():
            formats[names.served_as(task, name)] = format
        for name, profile in getattr(args, f"{task}_profile"):
            profiles.setdefault(names.served_as(task, name), []).append(profile)
    windows = dict(args.window or ())
    return Recipe(
        models, frozenset(omitted), args.engine, args.dtype, windows, labels, profiles, formats
    )


def _models(task: str, values: list[str]) -> dict[str, str]:
    models = {}
    for value in values:
        split = re.fullmatch(r"([^/=]*)=(.*)", value, re.DOTALL)
        name, model = split.groups() if split and not Path(value).exists() else (None, value)
        if name is not None and not re.fullmatch(_NAME, name):
            raise InputError(f"--{task} {value}: a NAME may hold a to z, digits, - and _ only")
        if not model or (name and model == "none"):
            raise InputError(f"--{task} {value!r} names no model; give a hub name or a folder")
        if name and names.served_as(task, name) in models:
            raise InputError(f"two --{task} models are named {name}")
        models[names.served_as(task, name)] = model
    return models


def _named(parse: Callable[[str], T], text: str) -> tuple[str | None, T]:
    found = re.fullmatch(f"({_NAME})=(.*)", text)
    return (found[1], parse(found[2])) if found else (None, parse(text))


def _one_of(choices: tuple[str, ...], text: str) -> str:
    if text.lower() not in choices:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
    return text.lower()


def _profile(text: str) -> list[list[int]]:
    if not re.fullmatch(r"\d+x\d+(,\d+x\d+){2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 1x16,32x256,64x1024")
    return [[int(size) for size in shape.split("x")] for shape in text.split(",")]
