"""The `wayra` command. Each module registers its subcommands, and imports its heavy parts late."""

import argparse
import os
import sys
from collections.abc import Sequence

import wayra
from wayra.cli import curate, distill, explain, filter, inspect, score, serve, signals
from wayra.protocol.errors import WayraError

_FAILED, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="wayra", description=wayra.__doc__)
    parser.add_argument("--version", action="version", version=f"wayra {wayra.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (score, explain, distill, signals, filter, curate, serve, inspect):
        module.register(commands)
    args = parser.parse_args(argv)
    try:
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
