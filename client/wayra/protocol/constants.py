"""Names, phrases and sizes that the server and the client agree on."""

from typing import Any

TOKEN_KEY = "wayra-token"
SLICED = "_sliced"
"""Suffix of the model that takes what does not fit one pass of its ensemble."""
DIRECT = "_direct"
"""Suffix of the model that takes a small call in one tensor, and answers in one."""
DIRECT_RECORDS: dict[str, list[tuple[Any, ...]]] = {
    "perplexity": [
        ("perplexity", "<f8"),
        ("log_likelihood", "<f8"),
        ("n_tokens", "<i8"),
        ("bits_per_byte", "<f8"),
        ("truncated", "?"),
        ("fingerprint", "u1", (8,)),
    ],
    "nli": [
        ("probabilities", "<f4", (3,)),
        ("logits", "<f4", (3,)),
        ("conflict", "<f4"),
        ("span", "<i8", (2,)),
        ("conflict_span", "<i8", (2,)),
        ("fingerprint", "u1", (8,)),
    ],
}
"""Its answer for each text. Released clients read these, so other fields need another tensor."""
TOO_LARGE = "does not fit one pass"
STAGE_DOWN = "a stage is down"
INTERACTIVE = 1
"""The priority that passes bulk work in the server's queues."""
TEXT_BYTES = 16 * 2**20
PASSAGE_SIZES = (1, 2, 3, 5)
"""Sentences in a passage. Every run of each size is tried."""
LABELS = ("entailment", "neutral", "contradiction")
"""The columns of `probabilities` and `logits`."""
