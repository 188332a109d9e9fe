"""`wayra distill`, which trains a student: a small, fast model that learns to give other scores.

The student learns the perplexities of a teacher, which is a language model, or the values of one of
the rows' own fields, or how like some other texts a text is. This module has the options and the
report. The core does the training.
"""

import argparse
import os
import re
import shlex
import time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from wayra.cli import files, options
from wayra.cli.tasks import COMMANDS
from wayra.protocol import perplexity
from wayra.protocol.errors import InputError
from wayra.terminal import note, printable

if TYPE_CHECKING:
    from wayra_core.students.format import StudentConfig

_MAX_BUDGET_BYTES = 2 * 10**9
_UNIT_BYTES = {"k": 10**3, "m": 10**6, "g": 10**9}


def register(commands: options.Commands) -> None:
    """Add `wayra distill` to the command line."""
    summary = "train a small, fast student of a language model, a field or a domain"
    parser = commands.add_parser("distill", help=summary, description=summary)
    group = files.add_input(parser)
    files.add_field(group, "text")
    group.add_argument("--whole-files", action="store_true", help="each file is one text")
    group = parser.add_argument_group("student")
    group.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="the folder to write the student to"
    )
    group.add_argument("--overwrite", action="store_true", help="replace a student that is there")
    learnt = group.add_mutually_exclusive_group()
    learnt.add_argument(
        "--field", help="learn this number, or true and false, in place of a teacher's perplexity"
    )
    learnt.add_argument(
        "--like",
        nargs="+",
        action="extend",
        metavar="TARGET",
        help="learn to tell the texts of these files or folders from the input's, with no teacher",
    )
    group.add_argument(
        "--by",
        metavar="FIELD",
        help="also report the accuracy for each value of this field (not with --like)",
    )
    group.add_argument(
        "--budget",
        type=_size,
        metavar="SIZE",
        help="how much text to sample (default: 200MB with a GPU, 20MB if the training has only a "
        "CPU, and 1MB if the teacher runs on a CPU)",
    )
    group.add_argument(
        "--seed",
        type=options.seed,
        default=0,
        metavar="N",
        help="seeds the sample and the training (default: 0)",
    )
    options.add_connection(parser)
    options.add_own_model(parser, perplexity.SCHEMA)
    parser.set_defaults(run=_run)


def _size(text: str) -> int:
    """Parse a size such as 500kB into bytes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg])b?", text.lower())
    size = int(float(match[1]) * _UNIT_BYTES[match[2]]) if match else 0
    if not 0 < size <= _MAX_BUDGET_BYTES:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500kB or 50MB, up to 2GB")
    return size


def _run(args: argparse.Namespace) -> int:
    """Check the options, train the student, print its report, and return the exit status."""
    from wayra.corpus.read import readers
    from wayra.corpus.read.fields import Field
    from wayra.corpus.write import outputs

    started = time.monotonic()
    if (args.field or args.like) and (args.model or args.url or args.repository or args.engine):
        flag = "--field" if args.field else "--like"
        raise InputError(f"{flag} learns from the rows, and has no teacher; drop its options")
    if args.like and args.by:
        raise InputError("--like compares the target with the whole input; drop --by")
    if args.like and not args.inputs:
        raise InputError("name the corpus before --like, as in `wayra distill raw/ --like target/`")
    if "://" in args.output:
        raise InputError("-o must be a local folder")
    text_field = Field(args.text_field, "--text-field")
    group_field = Field(args.by, "--by") if args.by else None
    target_field = Field(args.field, "--field") if args.field else None
    fields = tuple(field for field in (text_field, group_field, target_field) if field)
    sources = files.find_sources(args)
    read_options = files.read_options(args, fields)
    outputs.require_outside(args.output, args.inputs + (args.like or []))
    like = files.find_sources(args, args.like) if args.like else []
    # A wrong option should show before PyTorch is imported. A pipe can't be read twice, though.
    for source in [sources[0], *like[:1]]:
        if source.stamp:  # Only a pipe has no stamp, which is a hash of a file's version.
            list(islice(readers.read(source, read_options), 1))

    # PyTorch's threads meet after each small operation. By default they spin while they wait, and
    # on a busy machine that keeps the awaited thread from a core. This is read as PyTorch loads.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from wayra_core.training.run import Distillation

    distillation = Distillation(
        sources=sources,
        read_options=read_options,
        text=text_field,
        by=group_field,
        learnt=target_field,
        like=like,
        budget=args.budget,
        seed=args.seed,
        quiet=args.quiet,
    )
    open_teacher = partial(options.connect_or_start, args, "perplexity")
    student = distillation.run(
        Path(args.output), args.overwrite, open_teacher, options.model_name(args)
    )
    if not args.quiet:
        _print_report(student, args.output, time.monotonic() - started)
    for warning in student.warnings:
        note(f"WARNING: {warning}")
    return files.EXIT_WITH_REJECTS if read_options.skipped else 0


def _print_report(student: "StudentConfig", output: str, seconds: float) -> None:
    """Say how good the student is on texts that it was not trained on, and how to use it."""
    from wayra_core.training import figures

    print(printable(f"On held-out texts, in {student.held_out['measure']}:"))
    print(*figures.table(student.held_out), sep="\n", flush=True)
    plot = f", with a plot in {figures.PLOT}" if Path(output, figures.PLOT).exists() else ""
    note(f"wrote {Path(output)} in {seconds:,.0f} s{plot}")
    command = next(command.name for command in COMMANDS if command.schema.name == student.task)
    note(f"use it with: wayra {command} INPUT --model {shlex.quote(output)}")
