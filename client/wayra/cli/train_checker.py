"""`wayra train-checker`, which improves the shipped checker with a team's own answers or documents.

This module has the options and the report. The core does the training.

A checker is the model with which `wayra ground` tells whether sources support an answer, and the
shipped one comes with Wayra. To flag an answer is to call it unsupported. A constructed answer is
one that the training made up from a document.
"""

import argparse
import os
import shlex
import shutil
import time
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from wayra.cli import files, options
from wayra.cli.tasks import grounding
from wayra.cli.tasks.base import chosen_field
from wayra.protocol.errors import InputError
from wayra.protocol.grounding import SHIPPED_CHECKER
from wayra.terminal import counted, note

_DESCRIPTION = """\
Improve the shipped checker with your own rows. A row may be an answer with its sources and its
unsupported spans, an answer with only a true or false, or a document, from which answers are
constructed. A fifth of the sources is held out, to measure the checker and to set its threshold.
"""


def register(commands: options.Commands) -> None:
    """Add `wayra train-checker` to the command line."""
    parser = commands.add_parser(
        "train-checker",
        help="improve the checker of `wayra ground` with your own answers or documents",
        description=_DESCRIPTION,
    )
    group = files.add_input(parser)
    grounding.add_answer_fields(group)
    for flag, default in (("--spans-field", "unsupported_spans"), ("--label-field", "supported")):
        group.add_argument(
            flag, default=default, metavar="FIELD", help="the field to read (default: %(default)s)"
        )
    files.add_field(group, "text")
    group.add_argument("--whole-files", action="store_true", help="each file is one document")
    group = parser.add_argument_group("checker")
    group.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="a new folder for the checker"
    )
    group.add_argument(
        "--start-from",
        default=SHIPPED_CHECKER,
        metavar="MODEL",
        help="another checker's folder, or a plain encoder (default: the shipped checker)",
    )
    group.add_argument(
        "--epochs",
        type=options.positive_int,
        default=2,
        metavar="N",
        help="how often each answer is read (default: 2)",
    )
    group.add_argument(
        "--seed",
        type=options.seed,
        default=0,
        metavar="N",
        help="decides what is held out, and the order of training (default: 0)",
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    """Read the rows, train a checker into a new folder, report, and return the exit status."""
    from wayra.corpus.write import outputs
    from wayra_core.training.checker import rows

    started = time.monotonic()
    out = Path(args.output)
    _require_new_folder(args.output)
    outputs.require_outside(args.output, args.inputs)
    # Any field may be absent, unless the user has named it.
    fields = rows.RowFields(
        text=chosen_field(args, "text", required=args.text_field != "text"),
        spans=chosen_field(args, "spans", required=args.spans_field != "unsupported_spans"),
        label=chosen_field(args, "label", required=args.label_field != "supported"),
        **grounding.answer_fields(args, required=False),
    )
    read_options = files.read_options(args, tuple(vars(fields).values()))
    material = rows.read(files.find_sources(args), read_options, fields, args.seed, args.quiet)

    from wayra_core.training.checker.run import CheckerTraining

    training = CheckerTraining(
        start=args.start_from, epochs=args.epochs, seed=args.seed, quiet=args.quiet
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    work = Path(mkdtemp(prefix=f".{out.name}.", dir=out.parent))
    try:
        partial = work / "checker"
        partial.mkdir()
        config = training.run(material, partial)
        partial.replace(out)  # The folder appears whole, and only in place of an empty one.
    finally:
        shutil.rmtree(work)
    if not args.quiet:
        _print_report(config.held_out)
        note(f"wrote {out} in {time.monotonic() - started:,.0f} s")
        note(f"use it with: wayra ground INPUT --model {shlex.quote(args.output)}")
    return files.EXIT_WITH_REJECTS if read_options.skipped else 0


def _require_new_folder(output: str) -> None:
    if "://" in output:
        raise InputError("-o must be a local folder")
    path = Path(output)
    is_empty_folder = path.is_dir() and not path.is_symlink() and not any(path.iterdir())
    if path.name == "" or (os.path.lexists(path) and not is_empty_folder):
        raise InputError(f"{output} exists; name a new folder")


def _print_report(held_out: dict[str, Any]) -> None:
    """Compare the checker before and after, on the answers that it was not trained on."""
    before, after = held_out["before"], held_out["after"]
    print(f"On {counted(after['answers'], held_out['kind'] + ' answer')} of held-out sources:")
    print(f"{'':8}{'AUC':>6}{'supported flagged':>20}{'unsupported flagged':>22}")
    for name, figures in (("before", before), ("after", after)):
        auc = _formatted(figures["auc"], ".3f")
        supported = _formatted(figures["supported_flagged"], ".0%")
        unsupported = _formatted(figures["unsupported_flagged"], ".0%")
        print(f"{name:8}{auc:>6}{supported:>20}{unsupported:>22}", flush=True)
    if not held_out["threshold_was_set"]:
        note("too few labelled answers were held out to set the threshold, so it is unchanged")
    if held_out["kind"] == "constructed":
        note("constructed answers are easier than real ones; label a few hundred to know more")
    if after["auc"] is not None and before["auc"] is not None and after["auc"] < before["auc"]:
        note("WARNING: the new checker ranks these answers worse than the one it started from")


def _formatted(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)
