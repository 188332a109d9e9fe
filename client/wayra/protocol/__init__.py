"""What the client and the server agree on: each task's schema, limits and errors."""

from wayra.protocol import nli, perplexity

SCHEMAS = {schema.name: schema for schema in (perplexity.SCHEMA, nli.SCHEMA)}
