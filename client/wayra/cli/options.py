"""Options that several commands share."""

import argparse
import os
from pathlib import Path
from typing import TypeAlias

from wayra._client import WayraClient
from wayra._local import LocalServer
from wayra.protocol import SCHEMAS, constants
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Schema

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

ENGINES = ("auto", *constants.ENGINES)
FORMAT = "how the model wants its input, where its checkpoint does not tell"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_connection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("server")
    group.add_argument("--url", help="host:port, or several joined by commas (default: $WAYRA_URL)")
    add_token(group)
    group.add_argument("--tls", action="store_true", help="connect with TLS")
    group.add_argument(
        "--tls-ca", metavar="FILE", help="connect with TLS, trusting this certificate"
    )
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="for each request")


def add_token(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--token-file", type=Path, metavar="FILE", help="holds the token (default: $WAYRA_TOKEN)"
    )


def add_private_server(parser: argparse.ArgumentParser, schema: Schema) -> None:
    group = parser.add_argument_group("private server, started when there is no URL")
    default = f" (default: {schema.default_model})" if schema.default_model else ""
    default = f" (default: the {schema.borrows} task's)" if schema.borrows else default
    about = f"hub name or folder{default}; with a URL or --repository, a NAME that is served there"
    group.add_argument("--model", f"--{schema.name}", help=about)
    if schema.formats:
        group.add_argument(f"--{schema.name}-format", choices=schema.formats, help=FORMAT)
    group.add_argument("--engine", choices=ENGINES, help="default: auto")
    group.add_argument("--repository", metavar="DIR", help="a folder made by `wayra build`")


def token(args: argparse.Namespace) -> str | None:
    if args.token_file is None:
        return os.environ.get("WAYRA_TOKEN") or None
    if found := args.token_file.read_text(errors="replace").strip():
        return str(found)
    raise InputError(f"the token file {args.token_file} is empty")


def connect(args: argparse.Namespace) -> WayraClient:
    """A client for the options of `add_connection`."""
    return WayraClient(
        args.url, token=token(args), tls=args.tls_ca or args.tls, timeout=args.timeout
    )


def model_name(args: argparse.Namespace) -> str | None:
    """`--model`, where it chooses among served models rather than names a checkpoint."""
    return args.model if _url(args) or args.repository else None


def connect_or_start(args: argparse.Namespace, task: str) -> WayraClient:
    """As `connect`, but with no URL it starts the server of `add_private_server`."""
    schema, format = SCHEMAS[task], getattr(args, f"{task}_format", None)
    if url := _url(args):
        if args.engine or args.repository or format:
            flags = f"--{task}-format is" if format else "--engine and --repository are"
            raise InputError(
                f"{flags} for a private server, but {url} is named by --url or $WAYRA_URL; drop "
                "one or the other"
            )
        return connect(args)
    if not (args.model or args.repository or schema.default_model or schema.borrows):
        raise InputError(f"{task} has no default model; name one with --model, or give a --url")
    options = dict.fromkeys(SCHEMAS, "none") | {"engine": args.engine, f"{task}-format": format}
    if schema.borrows and (args.repository or not args.model):
        del options[schema.borrows]
    options |= {task: None if args.repository else args.model, "repository": args.repository}
    return WayraClient._owning(LocalServer(options.items()), timeout=args.timeout)


def _url(args: argparse.Namespace) -> str | None:
    return args.url or os.environ.get("WAYRA_URL")
