"""The self-check: a build's probe texts, sent through the running server."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wayra._client import WayraClient
from wayra.protocol.errors import ServerError

# The largest difference from float32 transformers: in log perplexity, and in an NLI probability.
TOLERANCES = {
    "float32": {"perplexity": 1e-4, "nli": 1e-4},
    "float16": {"perplexity": 1e-2, "nli": 2e-2},
    "bfloat16": {"perplexity": 1e-1, "nli": 1e-1},
}


def verify(client: WayraClient, *, quick: bool = False) -> list[str]:
    """Return a line for each model, or raise `ServerError` if one is wrong."""
    info = client.info()
    stored = client._drive(client._session.fetch_json("probes"))
    lines, direct_bytes = [], client._session.direct_bytes
    for task, probes in stored.items():
        probes = probes[:1] if quick else probes
        # Alone and together, since an engine takes other paths for other shapes.
        groups = [[probe] for probe in probes] + ([] if quick else [probes])
        ways = [{}, direct_bytes] if task in direct_bytes else [{}]
        runs = [(group, way) for way in ways for group in groups]
        try:
            found = np.concatenate([_scores(client, task, *run) for run in runs])
        finally:
            client._session.direct_bytes = direct_bytes
        name = f"{task} ({info.models[task].name}, {info.engine}, {info.dtype})"
        if not np.isfinite(found).all():
            raise ServerError(f"{name} gives scores that are not finite and positive")
        expected = [probe["expected"] for group, _ in runs for probe in group]
        if None in expected:
            lines.append(f"{name}: finite and positive; a ready-made plan has no reference")
            continue
        drift, allowed = np.abs(found - expected).max(), TOLERANCES[info.dtype][task]
        if drift > allowed:
            raise ServerError(
                f"{name} is off by {drift:.1e} from its float32 reference, and {allowed:.0e} is "
                "allowed; try another --dtype or --engine"
            )
        lines.append(f"{name}: within {drift:.1e} of its float32 reference ({allowed:.0e} allowed)")
    return lines


def _scores(
    client: WayraClient, task: str, probes: list[dict[str, Any]], direct_bytes: dict[str, int]
) -> NDArray[np.float64]:
    client._session.direct_bytes, inputs = direct_bytes, [probe["input"] for probe in probes]
    if task == "nli":
        results = client.nli([(premise, hypothesis) for premise, hypothesis in inputs])
        return np.array([[each.entailment, each.neutral, each.contradiction] for each in results])
    assert client._session.info is not None
    window, texts = client._session.info.models[task].window, [text for (text,) in inputs]
    scores = client.score(texts, max_tokens=window)  # the references are of one window
    if direct_bytes and not any(each.truncated for each in scores):
        scores = client.score(texts)  # a call with an option is never a direct one
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log([each.perplexity for each in scores])
