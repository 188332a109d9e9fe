"""What the client and the server agree on: each task's schema, limits and errors."""

from wayra.protocol import classify, nli, perplexity

SCHEMAS = {schema.name: schema for schema in (perplexity.SCHEMA, nli.SCHEMA, classify.SCHEMA)}
MEASURES = ("perplexity", "unrepeated_perplexity", "log_likelihood", "bits_per_byte")
"""The fields that a corpus is filtered by. Each is written with `n_tokens`."""
