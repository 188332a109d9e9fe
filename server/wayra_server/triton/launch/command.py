"""Puts together the command line and the environment of `tritonserver`, and starts it.

`wayra serve` calls `start` for the first start and for each restart. By then its temporary *run
folder* holds the Triton model repository, in `models/`. Wayra's Python models, the *stages*,
inherit the environment from Triton.
"""

from pathlib import Path

from wayra.protocol.cores import cores
from wayra.protocol.log import log
from wayra_core import hardware
from wayra_server.triton.executable import Executable
from wayra_server.triton.launch import backends
from wayra_server.triton.launch.network import Network
from wayra_server.triton.supervision import heartbeat, hidden_flags
from wayra_server.triton.supervision.janitor import Janitor
from wayra_server.triton.supervision.process import TritonProcess

_CORES_PER_TOKENIZER_THREAD = 4
_MAX_TOKENIZER_THREADS = 8


def start(
    executable: Executable, run_folder: Path, engine: str, network: Network, janitor: Janitor
) -> TritonProcess:
    """Start Triton, and return without waiting for it to load its models.

    `network` says where it listens. `janitor` is the process that kills Triton, and removes its
    shared memory, if this process dies.
    """
    command = [
        str(executable.path),
        f"--model-repository={run_folder / 'models'}",
        f"--backend-directory={backends.assemble(executable, run_folder)}",
        f"--backend-config=python,shm-region-prefix-name={janitor.shared_memory_prefix.name}",
        "--disable-auto-complete-config",
        "--model-load-thread-count=16",
        "--log-info=false",
        *network.flags(),
    ]
    if engine != "tensorrt":
        # Python stages exchange host memory only, so Triton's own pools would sit idle.
        command.append("--pinned-memory-pool-byte-size=0")
    if engine == "cuda":
        # Triton makes a pool, and so a CUDA context, on each GPU that is not named here.
        command += [f"--cuda-memory-pool-byte-size={gpu}:0" for gpu in range(hardware.gpu_count())]
    if executable.embedded:
        # The Triton in the nvidia-pytriton wheel lacks the libraries for these metrics.
        command.append("--allow-gpu-metrics=false")
    secret_flags = network.token_flags()
    if secret_flags and not hidden_flags.is_possible():
        log.warning(
            "WARNING: this system forbids writing to a child's memory, so Triton gets the token on "
            "its command line, where other users of the machine can read it"
        )
        command += secret_flags
        secret_flags = []
    environment = _environment(executable, run_folder, engine)
    return TritonProcess(command, secret_flags, environment, network.triton_http_url, janitor)


def _environment(executable: Executable, run_folder: Path, engine: str) -> dict[str, str]:
    """Return Triton's environment variables. The user's own thread counts override Wayra's."""
    environment = executable.environment()
    # There are many stages, and each would otherwise start a thread for every core, both in the
    # tokenizers library (Rayon) and in numpy (OpenBLAS).
    environment.setdefault("RAYON_NUM_THREADS", str(_tokenizer_threads(engine)))
    environment.setdefault("OPENBLAS_NUM_THREADS", "1")
    environment[heartbeat.RUN_FOLDER_VARIABLE] = str(run_folder)
    if engine == "cpu":
        environment["CUDA_VISIBLE_DEVICES"] = ""
    environment.pop("WAYRA_TOKEN", None)  # Triton has it in a flag, and no stage needs it
    return environment


def _tokenizer_threads(engine: str) -> int:
    """Return how many threads each stage may tokenize with."""
    if engine == "cpu":  # the model itself needs the cores
        return 1
    threads = cores() // _CORES_PER_TOKENIZER_THREAD
    return min(max(threads, 1), _MAX_TOKENIZER_THREADS)
