"""Checking that one of Wayra's optional extras is installed, before its code is imported.

A plain install has only the clients. Each extra below includes the ones before it, so the error can
name a single thing to install.
"""

from importlib.util import find_spec

from wayra.protocol.errors import SetupError

MODULES = {
    "corpus": ("duckdb", "filelock", "fsspec", "jinja2", "numba", "pyarrow", "tqdm", "warcio"),
    "models": (
        "huggingface_hub",
        "markdown_it",
        "psutil",
        "safetensors",
        "sentencex",
        "tokenizers",
        "torch",
        "transformers",
    ),
    "server": (
        "aiohttp",
        "elftools",
        "fastapi",
        "fastapi_offline",
        "httptools",
        "prometheus_client",
        "pydantic",
        "tritonclient",
        "uvicorn",
        "uvloop",
    ),
}
"""The modules by which each extra is recognised. Finding one does not import it."""


def missing_module(extra: str) -> str | None:
    """Name a module of this extra, or of one that it includes, which is not installed."""
    included = list(MODULES)[: list(MODULES).index(extra) + 1]
    for name in reversed(included):
        for module in MODULES[name]:
            if find_spec(module) is None:
                return module
    return None


def require(extra: str, purpose: str) -> None:
    """Raise `SetupError` if the extra is missing. `purpose` is what needs it, such as a command."""
    if module := missing_module(extra):
        raise SetupError(
            f"{purpose} needs Wayra's {extra} extra ({module} is missing): install wayra[{extra}]"
        )
