"""The command line and environment that `tritonserver` is started with."""

from pathlib import Path

from wayra_core import hardware
from wayra_server.triton.executable import Executable
from wayra_server.triton.launch import backends
from wayra_server.triton.launch.network import Network
from wayra_server.triton.supervision import heartbeat
from wayra_server.triton.supervision.janitor import Janitor
from wayra_server.triton.supervision.process import Triton


def start(
    executable: Executable, folder: Path, engine: str, network: Network, janitor: Janitor
) -> Triton:
    flags = [
        f"--model-repository={folder / 'models'}",
        f"--backend-directory={backends.assemble(executable, folder)}",
        f"--backend-config=python,shm-region-prefix-name={janitor.shared_memory.name}",
        "--disable-auto-complete-config",
        "--model-load-thread-count=16",
        "--log-info=false",
        *network.flags(),
    ]
    if engine != "tensorrt":
        # Python stages exchange host memory only, so Triton's own pools would sit idle.
        flags += ["--pinned-memory-pool-byte-size=0", "--cuda-memory-pool-byte-size=0:0"]
    if executable.embedded:
        flags.append("--allow-gpu-metrics=false")  # it lacks the libraries for them
    environment = {
        "RAYON_NUM_THREADS": str(1 if engine == "cpu" else min(max(hardware.cores() // 4, 1), 8)),
        "OPENBLAS_NUM_THREADS": "1",
        **executable.environment(),
        heartbeat.RUN_FOLDER: str(folder),
        **({"CUDA_VISIBLE_DEVICES": ""} if engine == "cpu" else {}),
    }
    environment.pop("WAYRA_TOKEN", None)
    return Triton([str(executable.path), *flags], environment, network.http_url, janitor)
