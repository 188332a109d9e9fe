"""How much one request may hold, and how much work should go into one pass of a model.

A *pass*, or *step*, is one run of the model on a batch. `spec.capacity` is the most tokens that the
built model can take in one.
"""

from wayra_core.manifest import ModelSpec

REQUEST_BYTES = 32 * 2**20
REQUEST_TEXTS = 16_384
"""A request may have this many items, and `REQUEST_BYTES` of text in all."""
REQUEST_TOKENS = 2**28
"""The most tokens that a request may put through the model, counting those that windows repeat."""
DIRECT_BYTES = 1024
"""The largest call that a server's route for small calls takes, counting one more for each text.

A longer call gains more by being tokenized on other cores.
"""
STUDENT_BATCH_BYTES = 2**19
"""A student's usual request. It repays the cost of sending it, and is quick to wait behind."""

# The arithmetic that one pass should take: a second of a small CPU, or 20 ms of a large GPU.
_STEP_FLOPS = {"cpu": 2.5e11, "gpu": 1e13}
_MIN_STEP_TOKENS = {"cpu": 256, "gpu": 4096}
_MAX_STEP_TOKENS = {"cpu": 8192, "gpu": 32_768}


def step_tokens(spec: ModelSpec, engine: str) -> int:
    """Return the tokens for one pass: enough to use the hardware well, yet quick to wait behind."""
    device = "cpu" if engine == "cpu" else "gpu"
    flops_per_token = 2 * max(spec.parameters, 1)
    tokens = max(int(_STEP_FLOPS[device] / flops_per_token), _MIN_STEP_TOKENS[device])
    return min(tokens, _MAX_STEP_TOKENS[device], max(spec.capacity // 2, 1))


def least_shared(spec: ModelSpec) -> int:
    """Return how many tokens reading a shared context only once must save to be worth it.

    On Wayra's kernels it has a price, because such a batch can't replay a CUDA graph.
    """
    return step_tokens(spec, "cuda") // 8 if spec.runtime == "kernels" else 0


def default_queue_length(engine: str) -> int:
    """Return how many requests may wait for one stage of a server, unless the user says."""
    return 64 if engine == "cpu" else 512
