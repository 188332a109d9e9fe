"""`wayra info` and `wayra verify`, which ask a running server about itself.

`info` prints the models, engine and limits as JSON. `verify` scores the probes, which are short
texts whose right scores were stored when each model was built, and fails if a score is not finite
or has drifted from the stored one.
"""

import argparse
import json
from dataclasses import asdict

from wayra.cli import options
from wayra.terminal import note


def register(commands: options.Commands) -> None:
    """Add `wayra info` and `wayra verify` to the command line."""
    summary = "print a server's models, engine and limits; fails while a stage is down"
    info = commands.add_parser("info", help=summary, description=summary)
    options.add_connection(info)
    info.set_defaults(run=_info)

    summary = "check that a server still gives the right scores for a few stored texts"
    verify = commands.add_parser("verify", help=summary, description=summary)
    options.add_connection(verify)
    verify.add_argument(
        "--quick",
        action="store_true",
        help="score one short text for each model, as a health check",
    )
    verify.set_defaults(run=_verify)


def _info(args: argparse.Namespace) -> None:
    with options.connect(args) as client:
        print(json.dumps(asdict(client.info()), indent=2, ensure_ascii=False))


def _verify(args: argparse.Namespace) -> None:
    with options.connect(args) as client:
        for line in client.verify(quick=args.quick):
            print(line)
    note("the self-check passed")
