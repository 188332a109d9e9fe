"""Times one system on one bulk job, and checks its scores against a reference.

`throughput.py` defines a `Workload` for each job, such as the perplexity of documents under one
model, and measures Wayra and each peer with it. A peer is another library that does the same job.
A tuned peer is one that is set up for speed, with batches sorted by length.
"""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarking.report import Row
from benchmarking.timing import Scorer, Scores, fastest_scorer, time_runs
from wayra import Classification
from wayra.protocol.classify import compressed


@dataclass(frozen=True)
class Settings:
    """What holds for every workload of a benchmark run."""

    device: str
    """Where the peers run: "cpu" or "cuda"."""
    flop_rate: float
    """The FLOP/s of a large matrix product on that device, which is the limit of any rate."""
    runs: int
    """How many runs are timed, after one that warms up."""
    with_peers: bool
    with_compiled_peer: bool
    """Whether a tuned peer is timed again under `torch.compile`."""
    with_float8: bool
    """Whether language models are timed in 8 bits too, by Wayra and by vLLM."""
    vllm_python: str | None
    """The Python that has vLLM, if that peer is to be timed."""
    use_onednn: bool
    """Whether the tuned peers' matrix products run through oneDNN."""
    wayra_system: str
    """The name that Wayra has in the rows, such as "Wayra (cuda)"."""

    @property
    def compiles_peers(self) -> bool:
        """Whether the compiled peer is run. Compiling is never combined with oneDNN."""
        return self.with_peers and self.with_compiled_peer and not self.use_onednn

    @property
    def tuned_dtype(self) -> torch.dtype:
        """The precision of the tuned peers."""
        return torch.float16 if self.device == "cuda" else torch.float32

    @property
    def token_budgets(self) -> tuple[int, ...]:
        """The batch sizes, in tokens, that a tuned peer tries. They are in ascending order."""
        return (16_384, 32_768, 65_536) if self.device == "cuda" else (256, 512, 1024)


class JobSize(NamedTuple):
    """How much work it is to score some items."""

    amount: float
    """The number of tokens, texts or pairs: whichever the workload's rate counts."""
    flops: float
    """The floating-point operations that the model needs for them, or 0 if that is unknown."""


@dataclass(frozen=True)
class Workload:
    """A job that several systems are timed on."""

    name: str
    unit: str
    """The unit of the rate, such as "tokens/s"."""
    size_of: Callable[[Sequence[Any]], JobSize]
    settings: Settings
    reference: Scores | None
    """The right scores for the first items. It has NaN where the tolerances do not apply."""

    def measure(self, system: str, scorer: Scorer, items: Sequence[Any], repeat: int = 1) -> Row:
        """Time a scorer on `repeat` copies of the items.

        An untimed run on one copy comes first. It warms the scorer up, and gives the scores that
        are compared with the reference.
        """
        scores = _as_array(scorer(items))
        amount, flops = self.size_of(items)
        repeated_items = list(items) * repeat
        gc.freeze()  # or each full collection would walk every object of the peers' libraries
        durations = time_runs(lambda: scorer(repeated_items), self.settings.runs)

        rates = [amount * repeat / seconds for seconds in durations]
        row = Row.from_runs(self.name, system, self.unit, rates)
        if flops:
            row.share_of_limit = row.median / amount * flops / self.settings.flop_rate
        if self.reference is not None and not np.isnan(self.reference).all():
            comparable = ~np.isnan(self.reference)
            differences = np.abs(scores[: len(self.reference)] - self.reference)[comparable]
            row.median_difference = float(np.median(differences))
            row.largest_difference = float(differences.max())
        return row

    def measure_fastest(
        self, system: str, candidates: dict[str, Scorer], items: Sequence[Any], repeat: int = 1
    ) -> Row:
        """Time the fastest of a system's settings, and name that setting in the row."""
        setting, scorer = fastest_scorer(candidates, items)
        return self.measure(f"{system} ({setting})", scorer, items, repeat)


def _as_array(results: Any) -> Any:
    """Turn Wayra's lists of `Classification` or `Entailment` into arrays, as the peers return."""
    if not isinstance(results, list):
        return results
    if isinstance(results[0], Classification):
        # Scores beyond 1 are put on a logarithmic scale, since their error bound is relative.
        return compressed(np.array([list(result.scores.values()) for result in results]))
    return np.array(
        [(result.entailment, result.neutral, result.contradiction) for result in results]
    )
