"""The `wayra` command. Each module here registers its own subcommands.

The modules import pyarrow, PyTorch and the like only when a subcommand runs. So `wayra --help` is
quick, and works on an install that has only the clients.
"""

import argparse
import os
import sys
from collections.abc import Sequence

import wayra
from wayra import extras
from wayra.cli import (
    clean,
    curate,
    distill,
    examples,
    filter,
    inspect,
    options,
    score,
    serve,
    signals,
    train_checker,
)
from wayra.cli.parser import Parser
from wayra.protocol.errors import WayraError

_FAILED = 1
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the parser of `wayra`, and each subcommand's own parser by its name."""
    parser: argparse.ArgumentParser = Parser(
        prog="wayra",
        description=wayra.__doc__,
        epilog="Example: `wayra score texts.jsonl`. `wayra COMMAND --help` has more for each.",
    )
    parser.add_argument("--version", action="version", version=f"wayra {wayra.__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="subcommand", metavar="COMMAND", required=True
    )
    for module in (score, distill, train_checker, clean, signals, filter, curate, serve, inspect):
        module.register(commands)
    for name, subparser in commands.choices.items():
        examples.add_to_help(name, subparser)
    return parser, commands.choices


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return its exit status. An expected error is printed as one line."""
    parser, subparsers = build_parser()
    args, unknown = parser.parse_known_args(argv)
    if unknown:  # argparse itself would show the usage of `wayra`, and not of the subcommand.
        subparsers[args.subcommand].error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        if extra := _extra_needed(args):
            extras.require(extra, f"`wayra {args.subcommand}`")
        return int(args.run(args) or 0)
    except BrokenPipeError:
        # Python flushes standard output at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (WayraError, OSError) as error:
        print(f"wayra: error: {error}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED


def _extra_needed(args: argparse.Namespace) -> str | None:
    """Name the optional install, such as "corpus" for `wayra[corpus]`, that this run needs.

    Each extra includes the smaller ones, so one install is enough. None means that the plain
    install will do.
    """
    if args.subcommand in ("info", "verify"):
        return None
    if args.subcommand in ("serve", "build"):
        return "server"
    if args.subcommand in ("distill", "train-checker"):
        return "models"
    # Only a command that can run a model of its own has the option --in-process.
    runs_own_model = "in_process" in args and not options.server_url(args)
    return "models" if runs_own_model and not options.own_model_is_student(args) else "corpus"
