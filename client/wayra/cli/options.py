"""The options that several commands share, and the client that those options describe.

A scoring command gets its scores in one of three ways: from the server at `--url` or `$WAYRA_URL`,
from a model in its own process, or from a private server that it starts and stops.

A NAME is the short name that a user gives to one of a task's models, such as "es" in `wayra serve
--nli es=MODEL`. A student is a small, fast model made by `wayra distill`. A checker is a model for
the grounding task.
"""

import argparse
import math
import os
from pathlib import Path
from typing import Any, TypeAlias

from wayra import WayraClient, extras
from wayra.protocol import SCHEMAS, constants, grounding, names
from wayra.protocol.errors import InputError, SetupError
from wayra.protocol.schema import Schema

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

ENGINES = ("auto", *constants.ENGINES)
FORMAT_HELP = "how the model wants its input, where its checkpoint does not tell"


def flag(name: str) -> str:
    """Return the flag for an option's name, such as `--max-tokens` for `max_tokens`."""
    return "--" + name.replace("_", "-")


def finite_number(text: str) -> float:
    """Parse an option's number, refusing NaN and the infinities."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    return value


def positive_int(text: str) -> int:
    """Parse an argument that must be a whole number above zero."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def seed(text: str) -> int:
    """Parse the value of `--seed`."""
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number below {2**32:,}")
    return int(text)


def add_connection(parser: argparse.ArgumentParser) -> None:
    """Add the options for reaching a server that is already running."""
    group = parser.add_argument_group("server")
    group.add_argument(
        "--url", help="a server's host:port, or several joined by commas (default: $WAYRA_URL)"
    )
    add_token(group)
    group.add_argument("--tls", action="store_true", help="connect with TLS")
    group.add_argument(
        "--tls-ca", metavar="FILE", help="connect with TLS, trusting this certificate"
    )
    group.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="the time allowed for each request"
    )
    group.add_argument(
        "--concurrency",
        type=positive_int,
        metavar="N",
        help="requests in flight from each process (default: enough for every GPU and replica)",
    )


def add_token(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--token-file",
        type=Path,
        metavar="FILE",
        help="a file with the server's token (default: $WAYRA_TOKEN)",
    )


def add_own_model(parser: argparse.ArgumentParser, schema: Schema) -> None:
    """Add the options for the model that a command runs itself when it has no URL."""
    group = parser.add_argument_group("the command's own model, used when there is no URL")
    default = f" (default: {schema.default_model})" if schema.default_model else ""
    group.add_argument(
        "--model",
        f"--{schema.name}",
        help=f"a hub name or a folder{default}; with a URL or --repository, the NAME of one of "
        "the models there",
    )
    parser.set_defaults(own_task=schema.name)
    if schema is grounding.SCHEMA:
        group.add_argument("--grounding-format", choices=grounding.FORMATS, help=FORMAT_HELP)
    else:
        parser.set_defaults(grounding_format=None)
    group.add_argument(
        "--engine", choices=ENGINES, help="what runs the model (default: auto, the best that works)"
    )
    group.add_argument("--repository", metavar="DIR", help="a folder made by `wayra build`")
    group.add_argument(
        "--in-process",
        action="store_true",
        help="run the model in this process, and start no private server (the default for a "
        "student, and where Triton is not installed)",
    )


def token(args: argparse.Namespace) -> str | None:
    """Return the token from `--token-file`, or else from `$WAYRA_TOKEN`."""
    if args.token_file is None:
        return os.environ.get("WAYRA_TOKEN") or None
    contents: str = args.token_file.read_text(errors="replace").strip()
    if not contents:
        raise InputError(f"the token file {args.token_file} is empty")
    return contents


def server_url(args: argparse.Namespace) -> str | None:
    return args.url or os.environ.get("WAYRA_URL")


def model_name(args: argparse.Namespace) -> str | None:
    """Return `--model` where it is the NAME of a served model, and not a checkpoint to load."""
    return args.model if server_url(args) or args.repository else None


def connect(args: argparse.Namespace) -> WayraClient:
    """Make a client from the options of `add_connection`."""
    return WayraClient(
        args.url,
        token=token(args),
        tls=args.tls_ca or args.tls,
        timeout=args.timeout,
        concurrency=args.concurrency,
    )


def connect_or_start(args: argparse.Namespace, task: str) -> WayraClient:
    """Make a client for one task: of the server at the URL if there is one, or else of its own."""
    if url := server_url(args):
        for name in ("in_process", "engine", "repository", "grounding_format"):
            if getattr(args, name):
                raise InputError(
                    f"{flag(name)} is for the command's own model or private server, but {url} is "
                    "named by --url or $WAYRA_URL; drop one or the other"
                )
        return connect(args)
    arguments = _model_arguments(args, task)
    if runs_in_process(args):
        return WayraClient.in_process(**arguments)
    return WayraClient.local(**arguments, timeout=args.timeout, concurrency=args.concurrency)


def _model_arguments(args: argparse.Namespace, task: str) -> dict[str, Any]:
    """Return the arguments with which `local` and `in_process` load only what this task needs."""
    if task == "classify" and not (args.model or args.repository):
        raise InputError("classify has no default model; name one with --model, or give a --url")
    # A task that is given "none" is not loaded, and one that is left out gets its default model.
    arguments: dict[str, Any] = dict.fromkeys(SCHEMAS, "none")
    if args.model and not args.repository:
        arguments[task] = args.model
    else:
        del arguments[task]
        if task == "grounding" and args.repository:
            del arguments["nli"]  # in a folder that has no checker, the NLI model checks answers
    return arguments | {
        "engine": args.engine or "auto",
        "repository": args.repository,
        "grounding_format": args.grounding_format,
    }


def own_model_is_student(args: argparse.Namespace) -> bool:
    """Return whether the options of `add_own_model` name a student on this machine."""
    from wayra_core.manifest import Manifest
    from wayra_core.students.format import is_student_folder

    if not args.repository:
        return args.model is not None and is_student_folder(Path(args.model).expanduser())
    manifest = Manifest.load(Path(args.repository))
    model = names.owners(manifest.models).get(names.served_as(args.own_task, args.model))
    return model is not None and manifest.models[model].is_student


def runs_in_process(args: argparse.Namespace) -> bool:
    """Return whether the command's own model runs in this process, and not in a private server.

    It does with --in-process, and for a student. It also does where Triton is not installed, unless
    the engine is TensorRT, whose compiled models only Triton runs.
    """
    from wayra_core.manifest import Manifest

    if args.in_process or own_model_is_student(args):
        return True
    engine = Manifest.load(Path(args.repository)).engine if args.repository else args.engine
    return engine != "tensorrt" and not _triton_is_installed()


def _triton_is_installed() -> bool:
    if extras.missing_module("server"):
        return False
    from wayra_server.triton import executable

    try:
        executable.find()
    except SetupError:
        return False
    return True
