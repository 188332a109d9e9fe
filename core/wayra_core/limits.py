"""How much a request may hold, and how much it should."""

from wayra_core.manifest import ModelSpec

REQUEST_BYTES = 32 * 2**20
REQUEST_TEXTS = 16_384
REQUEST_TOKENS = 2**28
"""Through the model, so counting what overlapping windows and passages repeat."""
DIRECT_BYTES = 1024
"""Counting one more for each text. Longer calls gain more by being tokenized on other cores."""

# The arithmetic that a step should take: a second of a small CPU, some 20 ms of a large GPU.
_STEP_FLOPS = {"cpu": 2.5e11, "gpu": 1e13}
_STEP_TOKENS = {"cpu": (256, 8192), "gpu": (4096, 32_768)}


def step_tokens(spec: ModelSpec, engine: str) -> int:
    """Tokens that use the hardware well, yet keep a small call from waiting long behind them."""
    device = "cpu" if engine == "cpu" else "gpu"
    least, most = _STEP_TOKENS[device]
    tokens = int(_STEP_FLOPS[device] / (2 * max(spec.parameters, 1)))
    return min(max(tokens, least), most, max(spec.capacity // 2, 1))


def least_shared(spec: ModelSpec) -> int:
    """Tokens that sharing must spare, since a batch with branches replays no CUDA graph."""
    return step_tokens(spec, "cuda") // 8 if spec.runtime == "kernels" else 0


def default_queue_length(engine: str) -> int:
    return 64 if engine == "cpu" else 512
