"""The forward pass, for the engines that run in a Python stage."""

from collections.abc import Callable
from pathlib import Path

from wayra_server.manifest import ModelSpec
from wayra_server.packed import Engine


def load(
    folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
) -> Engine:
    """Each runtime imports only its own libraries, which is most of a start's time."""
    if spec.runtime == "kernels":
        from wayra_server.engines.cuda.engine import KernelEngine

        return KernelEngine.load(folder, spec, dtype, device)
    if spec.runtime == "transformers":
        from wayra_server.engines import eager

        return eager.load(folder, spec, dtype, device, progress)
    from wayra_server.engines import cpu

    return cpu.load(folder, spec, progress)
