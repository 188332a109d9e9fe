"""`wayra serve`, which runs the server, and `wayra build`, which makes a folder for it to serve."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wayra.cli import options, recipe
from wayra.protocol.errors import WayraError
from wayra.protocol.log import log

_PORTS = (
    ("--port", "gRPC", 8001),
    ("--http-port", "HTTP", 8000),
    ("--metrics-port", "Prometheus", 8002),
)


def register(commands: options.Commands) -> None:
    """Add `wayra serve` and `wayra build` to the command line."""
    summary = "build the models if need be, and serve them"
    serve = commands.add_parser("serve", help=summary, description=summary)
    recipe.add(serve)
    serve.add_argument(
        "--repository", type=Path, metavar="DIR", help="serve this folder, made by `wayra build`"
    )
    network = serve.add_argument_group("network (port 0 takes a free one)")
    network.add_argument(
        "--host",
        default=os.environ.get("WAYRA_HOST") or "127.0.0.1",
        help="the address to listen on (default: $WAYRA_HOST, or else 127.0.0.1)",
    )
    for flag, protocol, port in _PORTS:
        network.add_argument(
            flag, type=_port, default=port, metavar="PORT", help=f"{protocol} (default: {port})"
        )
    options.add_token(network)
    network.add_argument(
        "--tls-cert", type=Path, metavar="FILE", help="PEM certificate, for gRPC and HTTP"
    )
    network.add_argument("--tls-key", type=Path, metavar="FILE", help="its private key")
    serve.add_argument(
        "--queue-length",
        type=options.positive_int,
        metavar="N",
        help="requests that may wait for a stage (default: 512 on a GPU, 64 on a CPU)",
    )
    serve.add_argument(
        "--http-workers",
        type=options.positive_int,
        metavar="N",
        help="processes that answer HTTP (default: 1 on a CPU; on a GPU, half the cores, up to 8)",
    )
    # `WayraClient.local()` gives its process id here. The server then ends with that process.
    serve.add_argument("--parent", type=int, help=argparse.SUPPRESS)
    serve.set_defaults(run=_serve)

    summary = "make a folder that `wayra serve --repository` serves offline"
    build = commands.add_parser("build", help=summary, description=summary)
    build.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    recipe.add(build)
    build.add_argument(
        "--no-compile",
        action="store_true",
        help="leave TensorRT plans to `wayra serve`; needs no GPU",
    )
    build.set_defaults(run=_build)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _build(args: argparse.Namespace) -> None:
    from wayra_server.triton.repository import build

    manifest = build(recipe.read(args), args.out, compile_plans=not args.no_compile)
    print(f"built the folder {args.out}: {manifest.describe()}")


class _ParentPipe(logging.Handler):
    """Reports to the client that started this private server, in lines of JSON.

    The client reads standard output, which libraries must not write to. So this keeps that pipe for
    itself, and points standard output at standard error.
    """

    def __init__(self) -> None:
        super().__init__()
        self.has_sent_url = False
        self._pipe = os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def emit(self, record: logging.LogRecord) -> None:
        self.send(log=[record.levelno, record.getMessage()])

    def on_ready(self, url: str, line: str) -> None:
        """Log that the server is ready. The client waits for the URL only once, not at restarts."""
        log.info(line)
        if not self.has_sent_url:
            self.send(url=url)
            self.has_sent_url = True

    def send(self, **fields: object) -> None:
        with suppress(BrokenPipeError):
            os.write(self._pipe, json.dumps(fields).encode() + b"\n")


def _serve(args: argparse.Namespace) -> int:
    """Serve until stopped. A private server sends its log and its URL to the parent's client."""
    if not args.parent:
        _run_server(args, lambda url, line: print(line, flush=True))
        return 0
    parent = _ParentPipe()
    log.addHandler(parent)
    try:
        _run_server(args, parent.on_ready)
    except (WayraError, OSError) as error:
        if parent.has_sent_url:
            raise
        parent.send(error=str(error))  # the client raises it, so it is not printed here too
        return 1
    return 0


def _run_server(args: argparse.Namespace, on_ready: Callable[[str, str], None]) -> None:
    """Run the server, which calls `on_ready` with its URL and a line to show when it is ready."""
    from wayra_server.triton.launch.network import Network
    from wayra_server.triton.launch.serve import ServeOptions, serve

    network = Network(
        host=args.host,
        port=args.port,
        http_port=args.http_port,
        metrics_port=args.metrics_port,
        token=options.token(args),
        certificate=args.tls_cert,
        key=args.tls_key,
    )
    serve(
        ServeOptions(
            recipe.read(args),
            args.repository,
            network,
            args.queue_length,
            args.parent,
            args.http_workers,
        ),
        on_ready,
    )
