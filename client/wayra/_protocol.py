"""Names, phrases and sizes that the server and the client agree on."""

TOKEN_KEY = "wayra-token"
SLICED = "_sliced"
"""Suffix of the model that takes what does not fit one pass of its ensemble."""
TOO_LARGE = "does not fit one pass"
STAGE_DOWN = "a stage is down"
INTERACTIVE = 1
"""The priority that passes bulk work in the server's queues."""
TEXT_BYTES = 16 * 2**20
PASSAGE_SIZES = (1, 2, 3, 5)
"""Sentences in a passage. Every run of each size is tried."""
LABELS = ("entailment", "neutral", "contradiction")
"""The columns of `probabilities` and `logits`."""
