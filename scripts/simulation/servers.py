"""Starts Triton on loopback as `wayra serve` would on a machine with GPUs, where there are none.

The configs, the flags and the stages are the product's. Only the forward stage's engine is replaced
by a timer, so the scores mean nothing, and there is no self-check and no stage for small calls.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from wayra import SetupError
from wayra_core import hardware
from wayra_core.manifest import Manifest, stage_names
from wayra_server.triton import config_files, executable
from wayra_server.triton.launch import command, placement
from wayra_server.triton.launch.network import Network
from wayra_server.triton.supervision import heartbeat, supervisor
from wayra_server.triton.supervision.janitor import Janitor


@contextmanager
def simulated_server(
    built: Path,
    pairs_per_second: float,
    *,
    gpus: int = 1,
    parameters: int | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
) -> Iterator[Network]:
    """Serve the NLI model of a folder that was built for the `cuda` engine, and yield its address.

    Args:
        pairs_per_second: The rate of each simulated GPU.
        parameters: The size to claim for the model, which decides the size of clients' requests.
    """
    if Manifest.load(built).engine != "cuda":
        raise SetupError(f"{built} must be built with --engine cuda, which needs no GPU")
    network = Network(host, port).with_free_ports()
    folder = Path(tempfile.mkdtemp(prefix="wayra-"))
    with network.hold_tritons_ports(), closing(Janitor(folder)) as janitor:
        if parameters:
            built = _with_size(built, parameters, folder / "resized")
        _assemble(built, folder / "models", pairs_per_second, gpus)
        (folder / heartbeat.CHECKED).touch()
        triton = command.start(executable.find(), folder, "cuda", network, janitor)
        try:
            supervisor.wait_until_ready(triton)
            triton.stop_preemption()
            yield network
        finally:
            triton.kill()


def _with_size(built: Path, parameters: int, out: Path) -> Path:
    """Make a folder that links to the NLI model's files, and claims another size for it."""
    out.mkdir()
    for stage in stage_names("nli"):
        (out / stage).symlink_to(built.resolve() / stage)
    manifest = Manifest.load(built)
    spec = replace(manifest.models["nli"], parameters=parameters)
    replace(manifest, models={"nli": spec}).save(out)
    return out


def _assemble(built: Path, out: Path, rate: float, gpus: int) -> None:
    with (
        patch.object(hardware, "gpu_count", return_value=gpus),
        patch.dict(os.environ, WAYRA_DIRECT="0"),
    ):
        placement.assemble({"nli": built}, out, None, omitted=["grounding"])

    forward = out / "nli_forward"
    config = config_files.read(forward)
    (group,) = config.instance_group
    group.kind = group.KIND_CPU
    group.count = gpus
    config.parameters["sequences_per_second"].string_value = str(rate)
    config_files.write(forward, config)
    (forward / "1/model.py").unlink()  # it is a link into the built folder
    shutil.copy(Path(__file__).with_name("timer_model.py"), forward / "1/model.py")
