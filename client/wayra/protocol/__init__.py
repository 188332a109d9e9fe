"""What the client and the server agree on: each task's schema, limits and errors."""

from wayra.protocol import classify, grounding, nli, perplexity

SCHEMAS = {task.SCHEMA.name: task.SCHEMA for task in (perplexity, nli, classify, grounding)}
MEASURES = ("perplexity", "unrepeated_perplexity", "log_likelihood", "bits_per_byte")
"""The fields that a corpus is filtered by. Each is written with `n_tokens`."""
