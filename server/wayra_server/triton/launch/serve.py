"""`wayra serve`: choose an engine, build, start, check, and keep serving."""

import os
import re
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from wayra.protocol import SCHEMAS, names
from wayra.protocol.errors import InputError, SetupError, WayraError
from wayra.protocol.log import log
from wayra.self_check import Checker
from wayra_core.building.recipe import Recipe
from wayra_core.manifest import Manifest
from wayra_server.triton import engine_choice, executable, plans, repository
from wayra_server.triton.launch import command, isolated, placement
from wayra_server.triton.launch.network import Network
from wayra_server.triton.supervision.janitor import Janitor
from wayra_server.triton.supervision.supervisor import Supervisor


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
    # Neither a taken port nor a wrong setting should cost a build first.
    network.bound()
    placement.chosen_direct()
    if network.exposed:
        log.warning(
            f"WARNING: anyone who can reach {network.host} can use this server; set $WAYRA_TOKEN"
        )
    engine = _engine_of(built, recipe) if built else recipe.engine
    if engine != "auto" and (reason := engine_choice.unavailable_reason(engine)):
        raise SetupError(f"engine {engine} can't run here: {reason}")
    candidates = engine_choice.usable() if engine == "auto" else [engine]

    with suppress(_Stop), _run_folder(parent) as (folder, janitor):
        for candidate in candidates:
            supervisor = None
            try:
                parts = _parts(recipe, built, candidate, janitor)
                manifest = _prepare(parts, recipe, folder / "models", queue_length, janitor)
                bound = network.bound()
                launch = partial(command.start, binary, folder, candidate, bound, janitor)
                checker = partial(Checker, bound.url, bound.token, bound.certificate, folder.name)
                supervisor = Supervisor(launch, checker, candidate)
                log.info(f"starting Triton with {manifest.describe()}")
                for line in supervisor.start():
                    log.info(f"checked {line}")
                break
            except WayraError as error:
                if supervisor:
                    supervisor.kill()
                if engine != "auto" or candidate == "cpu":
                    raise
                log.warning(f"SKIPPING engine {candidate}: {error}")
        assert supervisor is not None
        if engine == "auto" and (choice := engine_choice.choice(manifest)):
            log.info(choice)
        where = f"gRPC {bound.url}, HTTP {bound.http_url}, metrics port {bound.metrics_port}"
        announce = partial(ready, bound.url, f"ready: {where}; {manifest.describe()}")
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
        with closing(isolated.Child(janitor)) as child:
            return repository.cached(recipe, engine, child.run)
    models = Manifest.load(built).models
    if parts := {model: built for model in models if names.task_of(model) not in recipe.omitted}:
        return parts
    asked = [task for task in SCHEMAS if task not in recipe.omitted]
    raise SetupError(f"{built} has no {' or '.join(asked) or 'other'} model")


def _prepare(
    parts: dict[str, Path], recipe: Recipe, out: Path, queue_length: int | None, janitor: Janitor
) -> Manifest:
    shutil.rmtree(out, ignore_errors=True)
    manifest = placement.assemble(parts, out, queue_length, recipe.omitted)
    manifest.warn()
    if manifest.engine == "tensorrt":
        with closing(isolated.Child(janitor)) as child:
            manifest = child.run(plans.finish, out, manifest, os.symlink)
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
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)  # it is ending already, perhaps with an error
        janitor.close()


def _stop(*_: object) -> None:
    raise _Stop


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)
