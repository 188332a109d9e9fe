"""What the client and the scoring core agree on: each task's schema, the results, and the errors.

This is the only part of the client that the core imports, so it needs nothing heavier than numpy.
"""

from wayra.protocol import classify, grounding, nli, perplexity
from wayra.protocol.schema import Schema

SCHEMAS: dict[str, Schema] = {
    task.SCHEMA.name: task.SCHEMA for task in (perplexity, nli, classify, grounding)
}
"""Every task's schema, by the task's name."""

MEASURES = ("perplexity", "unrepeated_perplexity", "log_likelihood", "bits_per_byte", "ifd")
"""The output fields that a corpus is filtered by. Each is written together with `n_tokens`.

So the commands that read a scored corpus can find the token count that belongs to a score.
"""
