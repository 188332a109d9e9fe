"""`wayra serve`: choose an engine, build the models, start Triton, check it, and keep it running.

An *engine* is a way to run the models: "tensorrt", "cuda" or "cpu". The *self-check* compares the
new server's scores for some test inputs with those that were stored when the models were built.

The HTTP service starts while Triton loads its models. A *private* server, which a Python client
starts for itself, has none, since that client is its only caller.

Everything that belongs to one run lives in a temporary run folder. A janitor process removes that
folder, and any process that is still running, however this process ends.
"""

import os
import re
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wayra.protocol.errors import WayraError
from wayra.protocol.log import log
from wayra_core.building import cache
from wayra_core.building.recipe import Recipe
from wayra_core.manifest import Manifest
from wayra_server.http.service import HttpService, usual_worker_count
from wayra_server.http.settings import Settings, Tls
from wayra_server.triton import engine_choice, executable, plans
from wayra_server.triton.launch import command, isolated, placement
from wayra_server.triton.launch.network import Network
from wayra_server.triton.supervision.checker import Checker
from wayra_server.triton.supervision.janitor import Janitor
from wayra_server.triton.supervision.process import TritonProcess
from wayra_server.triton.supervision.supervisor import Supervisor

_PARENT_POLL_SECONDS = 0.2


class _Stop(BaseException):
    """Raised in the main thread when a signal asks the server to stop."""


@dataclass(frozen=True)
class ServeOptions:
    """What to serve, and where."""

    recipe: Recipe
    """The models that the user asked for, and the engine, which may be "auto"."""
    repository: Path | None
    """A folder made by `wayra build`, which is served in place of building the recipe's models."""
    network: Network
    queue_length: int | None
    """How many requests may wait for each step of a model. Default: by the engine."""
    parent_pid: int | None
    """For a private server, the process that it belongs to and ends with."""
    http_workers: int | None = None
    """The processes of the HTTP service. Default: by the engine and the cores."""


@dataclass(frozen=True)
class _Started:
    """A server that has passed its self-check."""

    supervisor: Supervisor
    manifest: Manifest
    network: Network
    http: HttpService | None
    held_ports: ExitStack


def serve(options: ServeOptions, on_ready: Callable[[str, str], None]) -> None:
    """Serve until a signal comes, or the parent ends.

    `on_ready` is given the URL and a line to show, after the start and after each restart.
    """
    # A missing Triton, a taken port or a wrong setting should not cost a build first.
    executable.find()
    options.network.with_free_ports()
    options.network.certified_name()
    placement.requested_direct_instances()
    if options.network.exposed:
        host = options.network.host
        log.warning(f"WARNING: anyone who can reach {host} can use this server; set $WAYRA_TOKEN")
    engine = options.recipe.needed_engine
    if options.repository:
        engine = options.recipe.select_from(options.repository).engine
    engine_choice.require_available(engine)

    with suppress(_Stop), _run_folder(options.parent_pid) as (folder, janitor):
        if engine == "auto":
            started = _start_on_best_engine(options, folder, janitor)
        else:
            started = _start(options, engine, folder, janitor)
        network = started.network
        ports = f"gRPC {network.url}"
        if started.http:
            ports += f", HTTP {network.http_url}, metrics port {network.metrics_port}"
        line = f"ready: {ports}; {started.manifest.describe()}"
        announce = partial(on_ready, network.url, line)
        try:
            announce()
            started.supervisor.keep_serving(announce)
        except _Stop:
            if started.http:  # a private server's only caller has finished with it
                started.supervisor.drain()
                started.http.stop()
        finally:
            started.supervisor.kill()
            if started.http:
                started.http.kill()
            started.held_ports.close()


def _start_on_best_engine(options: ServeOptions, folder: Path, janitor: Janitor) -> _Started:
    """Try each engine that this machine has, and take the first that passes its self-check."""
    for engine in engine_choice.usable_engines():
        if engine == "cpu":  # the last resort, whose failure is the user's error
            break
        try:
            started = _start(options, engine, folder, janitor)
        except WayraError as error:
            log.warning(f"SKIPPING engine {engine}: {error}")
            continue
        if advice := engine_choice.comparison_advice(started.manifest):
            log.info(advice)
        return started
    return _start(options, "cpu", folder, janitor)


def _start(options: ServeOptions, engine: str, folder: Path, janitor: Janitor) -> _Started:
    """Build the models for one engine, start the server, and wait for its self-check to pass."""
    manifest = _prepare_repository(options, engine, folder / "models", janitor)
    network = options.network.with_free_ports()
    held_ports = network.hold_tritons_ports()
    http = None if options.parent_pid else _start_http(options, network, engine, folder / "http")

    def launch() -> TritonProcess:
        if http:
            http.before_triton_starts()
        return command.start(executable.find(), folder, engine, network, janitor)

    def new_checker() -> Checker:
        name = network.certified_name()
        return Checker(network.url, network.token, network.certificate, name, folder.name)

    supervisor = Supervisor(launch, new_checker, engine)
    log.info(f"starting Triton with {manifest.describe()}")
    try:
        for line in supervisor.start():
            log.info(f"checked {line}")
        if http:
            http.wait_until_ready()
    except BaseException:
        supervisor.kill()
        if http:
            http.kill()
        held_ports.close()
        raise
    return _Started(supervisor, manifest, network, http, held_ports)


def _start_http(options: ServeOptions, network: Network, engine: str, folder: Path) -> HttpService:
    folder.mkdir(exist_ok=True)  # an engine that was tried earlier may have made it
    tls = None
    if name := network.certified_name():
        tls = Tls(str(network.certificate), str(network.key), name, str(folder / "trusted.pem"))
    settings = Settings(
        host=network.host,
        port=network.http_port,
        metrics_port=network.metrics_port,
        grpc_url=network.url,
        triton_http_url=network.triton_http_url,
        triton_metrics_address=network.triton_metrics_address,
        token=network.token,
        tls=tls,
    )
    return HttpService(settings, options.http_workers or usual_worker_count(engine), folder)


def _prepare_repository(
    options: ServeOptions, engine: str, out: Path, janitor: Janitor
) -> Manifest:
    """Build what is missing, and make Triton's repository in `out`.

    Building and compiling happen in a child process, which gives its memory back when it ends.
    """
    recipe = options.recipe
    if options.repository:
        parts = dict.fromkeys(recipe.select_from(options.repository).models, options.repository)
    else:
        with closing(isolated.Child(janitor)) as child:
            parts = cache.build_all(recipe, engine, out.with_name("students"), child.run)
    shutil.rmtree(out, ignore_errors=True)  # an engine that was tried earlier may have left one
    manifest = placement.assemble(parts, out, options.queue_length, recipe.omitted)
    if engine == "tensorrt":
        with closing(isolated.Child(janitor)) as child:
            manifest = child.run(plans.add_plans, out, manifest, os.symlink)
        manifest.save(out)
    return manifest


@contextmanager
def _run_folder(parent_pid: int | None) -> Iterator[tuple[Path, Janitor]]:
    """Make the run folder and its janitor, and turn signals into `_Stop` while they exist."""
    has_plain_path = re.fullmatch(r"[\w/.-]+", tempfile.gettempdir(), re.ASCII)
    folder = Path(tempfile.mkdtemp(prefix="wayra-", dir=None if has_plain_path else "/tmp"))
    janitor = Janitor(folder)
    try:
        signal.signal(signal.SIGTERM, _raise_stop)
        for number in (signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as it is under nohup
                signal.signal(number, _raise_stop)
        if parent_pid is not None:
            threading.Thread(target=_stop_with_parent, args=[parent_pid], daemon=True).start()
        yield folder, janitor
    finally:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)  # it is ending already, perhaps with an error
        janitor.close()


def _raise_stop(*_: object) -> None:
    raise _Stop


def _stop_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
