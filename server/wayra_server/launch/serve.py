"""`wayra serve`: choose an engine, build, start, check, and keep serving."""

import os
import re
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from wayra.protocol.errors import InputError, SetupError, WayraError
from wayra_server import hardware
from wayra_server.building import plans, repository
from wayra_server.building.order import say
from wayra_server.building.recipe import Recipe
from wayra_server.launch import executable, isolated, placement, self_check
from wayra_server.launch.janitor import Janitor
from wayra_server.launch.network import Network
from wayra_server.launch.process import Triton
from wayra_server.launch.supervisor import Supervisor
from wayra_server.manifest import Manifest


class _Stop(BaseException):
    """Raised in the main thread by a signal."""


def serve(
    recipe: Recipe,
    built: Path | None,
    network: Network,
    queue_length: int | None,
    parent: int | None,
    ready: Callable[[str, str], None],
) -> None:
    """Serve until a signal comes or `parent` ends. `ready` gets the URL and a line to show."""
    binary = executable.find()
    network.bound()  # a taken port should not cost a build first
    if network.exposed:
        say(f"WARNING: anyone who can reach {network.host} can use this server; set $WAYRA_TOKEN")
    engine = _engine_of(built, recipe) if built else recipe.engine
    if engine != "auto" and (obstacle := hardware.obstacle(engine)):
        raise SetupError(f"engine {engine} can't run here: {obstacle}")
    engines = hardware.usable_engines(["tensorrt", "cuda", "cpu"]) if engine == "auto" else [engine]

    with suppress(_Stop), _run_folder(parent) as (folder, janitor):
        for candidate in engines:
            supervisor = None
            try:
                parts = _parts(recipe, built, candidate, janitor)
                manifest = _prepare(parts, folder / "models", queue_length, janitor)
                bound = network.bound()
                launch = partial(Triton, binary, folder, candidate, bound, janitor)
                supervisor = Supervisor(
                    launch, partial(self_check.Checker, bound, folder), candidate
                )
                say(f"starting Triton with {manifest.describe()}")
                for line in supervisor.start():
                    say(f"checked {line}")
                break
            except WayraError as error:
                if supervisor:
                    supervisor.kill()
                if engine != "auto" or candidate == "cpu":
                    raise
                say(f"SKIPPING engine {candidate}: {error}")
        assert supervisor is not None
        announce = partial(
            ready,
            bound.url,
            f"ready: gRPC {bound.url}, HTTP {bound.http_url}, metrics port {bound.metrics_port}; "
            f"{manifest.describe()}",
        )
        try:
            announce()
            supervisor.keep_serving(announce)
        except _Stop:
            if parent is None:  # a private server's only caller has finished with it
                supervisor.drain()
        finally:
            supervisor.kill()


def _engine_of(built: Path, recipe: Recipe) -> str:
    engine = Manifest.load(built).engine
    if recipe.shapes_a_build:
        raise InputError(f"{built} is built already; give model options to `wayra build` instead")
    if recipe.engine not in ("auto", engine):
        raise InputError(f"{built} was built for engine {engine}, not {recipe.engine}")
    return engine


def _parts(recipe: Recipe, built: Path | None, engine: str, janitor: Janitor) -> dict[str, Path]:
    if built is None:
        return repository.cached(recipe, engine, partial(isolated.run, janitor))
    if parts := {task: built for task in Manifest.load(built).models if task in recipe.chosen}:
        return parts
    raise SetupError(f"{built} has no {next(iter(recipe.chosen))} model")


def _prepare(
    parts: dict[str, Path], out: Path, queue_length: int | None, janitor: Janitor
) -> Manifest:
    shutil.rmtree(out, ignore_errors=True)
    manifest = placement.assemble(parts, out, queue_length)
    if manifest.engine == "tensorrt":
        manifest = isolated.run(janitor, plans.finish, out, manifest, os.symlink)
        manifest.save(out)
    return manifest


@contextmanager
def _run_folder(parent: int | None) -> Iterator[tuple[Path, Janitor]]:
    """A folder for this run, which goes, with any process still running, however the run ends."""
    plain = re.fullmatch(r"[\w/.-]+", tempfile.gettempdir(), re.ASCII)
    folder = Path(tempfile.mkdtemp(prefix="wayra-", dir=None if plain else "/tmp"))
    janitor = Janitor(folder)
    try:
        signal.signal(signal.SIGTERM, _stop)
        for number in (signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, _stop)
        if parent is not None:
            threading.Thread(target=_follow, args=[parent], daemon=True).start()
        yield folder, janitor
    finally:
        janitor.close()


def _stop(*_: object) -> None:
    raise _Stop


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)
