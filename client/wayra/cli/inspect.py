"""`wayra info` and `wayra verify`: asking a running server about itself."""

import argparse
import json
from dataclasses import asdict

from wayra import self_check
from wayra.cli import options


def register(commands: options.Commands) -> None:
    for name, run, summary in (
        ("info", _info, "print a server's models, engine and limits; fails while a stage is down"),
        ("verify", _verify, "score the build's probe texts, and fail on NaN or drift"),
    ):
        parser = commands.add_parser(name, help=summary, description=summary)
        options.add_connection(parser)
        parser.set_defaults(run=run)
    parser.add_argument("--quick", action="store_true", help="one short text a model, for probes")


def _info(args: argparse.Namespace) -> None:
    with options.connect(args) as client:
        print(json.dumps(asdict(client.info()), indent=2, ensure_ascii=False))


def _verify(args: argparse.Namespace) -> None:
    with options.connect(args) as client:
        for line in self_check.verify(client, quick=args.quick):
            print(line)
