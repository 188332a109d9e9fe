"""`wayra distill`."""

import argparse
import re
import shlex
import time
from functools import partial
from itertools import islice
from pathlib import Path

from wayra.cli import files, options
from wayra.cli.serve import server_extra
from wayra.protocol.errors import InputError
from wayra.protocol.perplexity import SCHEMA
from wayra.tasks import COMMANDS
from wayra.terminal import note, printable

_MOST_BYTES = 2 * 10**9
_UNITS = {"k": 10**3, "m": 10**6, "g": 10**9}


def register(commands: options.Commands) -> None:
    summary = "train a small, fast student of a language model, or of a field, on a corpus"
    parser = commands.add_parser("distill", help=summary, description=summary)
    group = files.add_input(parser)
    files.add_field(group, "text")
    group.add_argument("--whole-files", action="store_true", help="each file is one text")
    group = parser.add_argument_group("student")
    group.add_argument("-o", "--output", required=True, metavar="FOLDER", help="for the student")
    group.add_argument("--overwrite", action="store_true", help="replace a student that is there")
    about = "learn this number, or true and false, in place of a teacher's perplexity"
    group.add_argument("--field", help=about)
    group.add_argument("--by", metavar="FIELD", help="also give the figures for each of its values")
    about = (
        "of text to sample (default: 200MB on a GPU; 20MB on a CPU, or 1MB if it is the teacher's)"
    )
    group.add_argument("--budget", type=_size, metavar="SIZE", help=about)
    group.add_argument("--seed", type=_seed, default=0, metavar="N", help="default: 0")
    options.add_connection(parser)
    options.add_private_server(parser, SCHEMA)
    parser.set_defaults(run=_run)


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg])b?", text.lower())
    if not found or not 0 < (size := int(float(found[1]) * _UNITS[found[2]])) <= _MOST_BYTES:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500kB or 50MB, up to 2GB")
    return size


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number below {2**32:,}")
    return int(text)


def _run(args: argparse.Namespace) -> int:
    from wayra.corpus.read import readers
    from wayra.corpus.read.fields import Field
    from wayra.corpus.write import outputs

    started, out = time.monotonic(), Path(args.output)
    if args.field and (args.model or args.url or args.repository or args.engine):
        raise InputError("--field learns from the rows, and has no teacher; drop its options")
    if "://" in args.output:
        raise InputError("-o must be a local folder")
    text = Field(args.text_field, "--text-field")
    by, learnt = (getattr(args, n) and Field(getattr(args, n), f"--{n}") for n in ("by", "field"))
    sources = files.find_sources(args)
    read_options = files.read_options(args, tuple(filter(None, (text, by, learnt))))
    outputs.require_outside(args.output, args.inputs)
    if sources[0].stamp:  # a wrong option should show before a model is built, not after
        list(islice(readers.read(sources[0], read_options), 1))
    with server_extra():
        from wayra_core.training import figures
        from wayra_core.training.run import Distillation

        job = Distillation(
            sources=sources,
            read_options=read_options,
            text=text,
            by=by or None,
            learnt=learnt or None,
            budget=args.budget,
            seed=args.seed,
            quiet=args.quiet,
        )
        teacher = partial(options.connect_or_start, args, SCHEMA.name)
        student = job.run(out, args.overwrite, teacher, options.model_name(args))
    if not args.quiet:
        print(printable(f"On held-out texts, in {student.held_out['measure']}:"))
        print(*figures.table(student.held_out), sep="\n", flush=True)
        command = next(each.name for each in COMMANDS if each.schema.name == student.task)
        plot = f", with a plot in {figures.PLOT}" * (out / figures.PLOT).exists()
        note(f"wrote {out} in {time.monotonic() - started:,.0f} s{plot}")
        note(f"use it with: wayra {command} INPUT --model {shlex.quote(args.output)}")
    for warning in student.warnings:
        note(f"WARNING: {warning}")
    return files.REJECTS if read_options.skipped else 0
