"""vLLM as a peer. `throughput.py` calls `language_model_rows` and `classifier_rows`.

vLLM and Wayra's server need different versions of FastAPI, so vLLM runs under another Python, in
the processes of `vllm_engine.py`. On short texts and with small models, an engine is limited by its
host and not by the GPU. So several engines share the GPU, and the fastest number of them is timed.

vLLM is given token ids that were made before the clock starts, which favours it. It gets no token
types, so its scores for the pairs of a model that has them, such as BERT, are wrong.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarking import peers
from benchmarking.report import Row
from benchmarking.timing import Scorer, Scores
from benchmarking.workload import Workload
from wayra.protocol.cores import cores
from wayra.terminal import counted

_TOKENS_PER_BATCH = 32_768
"""This is what vLLM's own mode for throughput chooses on an H100."""
_CACHED_BATCHES = 3
"""The cache of keys and values has room for this many batches. Two are in flight at once."""
_WORKING_BYTES = 5 << 30
"""An engine needs about this much GPU memory besides its weights and its cache."""
_CORES_PER_ENGINE = 2
_ENVIRONMENT = {
    "VLLM_LOGGING_LEVEL": "WARNING",
    "OMP_NUM_THREADS": "1",  # Otherwise each engine's processes would take a thread for every core.
    # These two need further packages. They serve random sampling and scales by block, and neither
    # is used here.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_USE_DEEP_GEMM": "0",
}

_Run = Callable[[list[Any]], list[Any]]
"""This is a function that has engines score some sequences, and returns the results in order."""


def language_model_rows(
    workload: Workload, peer: peers.LanguageModel, checkpoint: Path, texts: list[str], repeat: int
) -> Iterator[Row]:
    """Time vLLM's perplexity of the texts, in `peer`'s windows, and then the same in FP8."""
    windows_of: dict[str, list[tuple[list[int], int]]] = {text: [] for text in texts}
    distinct_texts = list(windows_of)
    for index, token_ids, scored_count in peer.windows(distinct_texts):
        windows_of[distinct_texts[index]].append((token_ids, scored_count))

    def log_perplexities(run: _Run, items: Sequence[str]) -> Scores:
        windows = [window for text in items for window in windows_of[text]]
        text_indices = np.repeat(range(len(items)), [len(windows_of[text]) for text in items])
        scored_counts = [count for _, count in windows]
        return peers.mean_losses(text_indices, run(windows), scored_counts, len(items))

    config = peer.model.config
    head_size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    kv_heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    # Each layer keeps a key and a value for each token, in numbers of two bytes.
    bytes_per_token = config.num_hidden_layers * 2 * kv_heads * head_size * 2
    arguments = {
        "runner": "generate",
        # A window has one more token than it scores, and vLLM generates another.
        "max_model_len": peer.window + 2,
        "kv_cache_memory_bytes": _CACHED_BATCHES * _TOKENS_PER_BATCH * bytes_per_token,
    }
    measure = partial(_measure, workload, peer.model, checkpoint, log_perplexities, texts, repeat)
    yield from measure("vLLM", arguments)
    if workload.settings.with_float8:
        yield from measure("vLLM in FP8", {**arguments, "quantization": "fp8"})


def classifier_rows(
    workload: Workload, peer: peers.Classifier, checkpoint: Path, items: Sequence[Any], repeat: int
) -> Iterator[Row]:
    """Time vLLM's scores of texts or pairs, which are truncated as `peer` truncates them."""
    token_ids_of = dict(zip(items, peer.token_ids(items), strict=True))

    def scores(run: _Run, some_items: Sequence[Any]) -> Scores:
        return peer.scores_from(torch.tensor(run([token_ids_of[item] for item in some_items])))

    arguments = {"runner": "pooling", "max_model_len": peer.max_tokens}
    yield from _measure(workload, peer.model, checkpoint, scores, items, repeat, "vLLM", arguments)


def _measure(
    workload: Workload,
    model: Any,
    checkpoint: Path,
    score: Callable[[_Run, Sequence[Any]], Scores],
    items: Sequence[Any],
    repeat: int,
    system: str,
    arguments: dict[str, Any],
) -> Iterator[Row]:
    """Yield the row of the fastest number of engines, or none if vLLM can't run the model.

    A timed run has `repeat` copies of the items, as Wayra's has, so that every engine gets enough.
    """
    arguments = {
        "model": str(checkpoint),
        "dtype": "bfloat16" if "gemma" in model.config.model_type else "float16",  # as vLLM demands
        "skip_tokenizer_init": True,
        "enable_prefix_caching": False,  # The runs repeat their texts, and may cache no result.
        "performance_mode": "throughput",
        "max_num_batched_tokens": _TOKENS_PER_BATCH,
        # The model is compiled, but CUDA graphs would serve only far smaller batches.
        "compilation_config": {"cudagraph_mode": "NONE"},
        # An engine refuses to start unless this share is free. It does not size the cache here.
        "gpu_memory_utilization": 0.05,
        **arguments,
    }
    engine_bytes = 2 * model.num_parameters() + arguments.get("kv_cache_memory_bytes", 0)
    most_engines = _most_engines(engine_bytes + _WORKING_BYTES)
    try:
        with _engines(workload.settings.vllm_python, arguments, most_engines) as engines:
            candidates: dict[str, Scorer] = {
                counted(count, "engine"): partial(score, partial(_run_on, engines[:count]))
                for count in sorted({1, (len(engines) + 1) // 2, len(engines)})
            }
            yield workload.measure_fastest(system, candidates, items, repeat)
    except (EOFError, ConnectionError):
        print(f"{system} is left out of {workload.name}; its error is above", file=sys.stderr)


def _most_engines(engine_bytes: int) -> int:
    """Return how many engines the cores and the GPU's free memory allow."""
    torch.cuda.empty_cache()  # The other peers leave much in PyTorch's cache.
    free_bytes, _ = torch.cuda.mem_get_info()
    return max(min(cores() // _CORES_PER_ENGINE, free_bytes // engine_bytes), 1)


@contextmanager
def _engines(python: Any, arguments: dict[str, Any], count: int) -> Iterator[list[Connection]]:
    """Start up to `count` engines, and give a connection to each. It raises if none starts."""
    # All the connections close before any process is waited for, so the engines end together.
    with ExitStack() as processes, ExitStack() as connections:

        def start() -> Connection:
            process, connection = _start_engine(python)
            processes.enter_context(process)
            connections.enter_context(connection).send(arguments)
            return connection

        # The first compiles the model alone, so that the others find that in vLLM's cache.
        started = [start()]
        started[0].recv()
        for engine in [start() for _ in range(count - 1)]:
            with suppress(EOFError, ConnectionError):  # The GPU may have had no room for it.
                engine.recv()
                started.append(engine)
        yield started


def _start_engine(python: Any) -> tuple[subprocess.Popen[bytes], Connection]:
    """Start the process of an engine, which ends when its connection is closed."""
    own_end, engine_end = socket.socketpair()
    script = Path(__file__).with_name("vllm_engine.py")
    with engine_end:
        process = subprocess.Popen(
            [python, "-P", script, str(engine_end.fileno())],
            pass_fds=[engine_end.fileno()],
            stdout=sys.stderr,  # Standard output is for the table alone.
            env=_ENVIRONMENT | dict(os.environ),
        )
    return process, Connection(own_end.detach())


def _run_on(engines: list[Connection], sequences: list[Any]) -> list[Any]:
    """Deal the sequences to the engines in turn, and return the results in the same order."""
    for rank, engine in enumerate(engines):
        engine.send(sequences[rank :: len(engines)])
    results: list[Any] = [None] * len(sequences)
    for rank, engine in enumerate(engines):
        results[rank :: len(engines)] = engine.recv()
    return results
