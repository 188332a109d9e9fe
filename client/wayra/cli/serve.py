"""`wayra serve` and `wayra build`."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wayra.cli import options, recipe
from wayra.protocol.errors import SetupError, WayraError
from wayra.protocol.log import log

_PORTS = {"port": ("gRPC", 8001), "http-port": ("HTTP", 8000), "metrics-port": ("Prometheus", 8002)}


def register(commands: options.Commands) -> None:
    summary = "build the models if need be, and serve them"
    serve = commands.add_parser("serve", help=summary, description=summary)
    recipe.add(serve)
    serve.add_argument("--repository", type=Path, metavar="DIR", help="made by `wayra build`")
    network = serve.add_argument_group("network (port 0 takes a free one)")
    network.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    for flag, (what, port) in _PORTS.items():
        about = f"{what} (default: {port})"
        network.add_argument(f"--{flag}", type=_port, default=port, metavar="PORT", help=about)
    options.add_token(network)
    network.add_argument("--tls-cert", type=Path, metavar="FILE", help="PEM certificate for gRPC")
    network.add_argument("--tls-key", type=Path, metavar="FILE", help="its private key")
    about = "requests that may wait for a stage (default: 512 on a GPU, 64 on a CPU)"
    serve.add_argument("--queue-length", type=options.positive_int, metavar="N", help=about)
    # Set by a client for its private server, which reports in JSON and ends with that process.
    serve.add_argument("--parent", type=int, help=argparse.SUPPRESS)
    serve.set_defaults(run=_serve)

    summary = "make a folder that `wayra serve --repository` serves offline"
    build = commands.add_parser("build", help=summary, description=summary)
    build.add_argument("--out", type=Path, required=True, metavar="DIR")
    recipe.add(build)
    about = "leave TensorRT plans to `wayra serve`; needs no GPU"
    build.add_argument("--no-compile", action="store_true", help=about)
    build.set_defaults(run=_build)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


@contextmanager
def server_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(
            f"this needs Wayra's server extra ({error.name} is missing): install wayra[server]"
        ) from None


def _build(args: argparse.Namespace) -> None:
    with server_extra():
        from wayra_server.triton.repository import build

        manifest = build(recipe.read(args), args.out, compile_plans=not args.no_compile)
    print(f"built {args.out}: {manifest.describe()}")


class _ToParent(logging.Handler):
    """Takes standard output over as the pipe to the client, which libraries must not write to."""

    def __init__(self) -> None:
        super().__init__()
        self._pipe = os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(self, **line: object) -> None:
        with suppress(BrokenPipeError):
            os.write(self._pipe, json.dumps(line).encode() + b"\n")

    def emit(self, record: logging.LogRecord) -> None:
        self.send(log=[record.levelno, record.getMessage()])


def _serve(args: argparse.Namespace) -> int:
    if parent := _ToParent() if args.parent else None:
        log.addHandler(parent)
    reported = False

    def ready(url: str, line: str) -> None:
        nonlocal reported
        log.info(line) if parent else print(line, flush=True)
        if parent and not reported:
            parent.send(url=url)
        reported = True

    try:
        with server_extra():
            from wayra_server.triton.launch.network import Network
            from wayra_server.triton.launch.serve import serve

            ports = args.port, args.http_port, args.metrics_port
            network = Network(args.host, *ports, options.token(args), args.tls_cert, args.tls_key)
            serve(
                recipe.read(args), args.repository, network, args.queue_length, args.parent, ready
            )
    except (WayraError, OSError) as error:
        if not parent or reported:
            raise
        parent.send(error=str(error))
        return 1
    return 0
