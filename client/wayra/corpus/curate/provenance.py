"""Which models scored some shards, by the records that were written beside them."""

from collections.abc import Sequence

from wayra.corpus.io import mixing
from wayra.corpus.io.sources import Source


def models(sources: Sequence[Source]) -> dict[str, str]:
    """By fingerprint, each one's name. Shards that have no record add none."""
    found: dict[str, str] = {}
    for source in sources:
        record = mixing.record_beside(source.files[0]) if source.stamp else None
        if record and "model" in record.settings:
            fingerprint = record.settings["model"]
            found[fingerprint] = record.model_name or found.get(fingerprint, "a model")
    return found


def describe(found: dict[str, str]) -> str:
    return " and ".join(f"{name} (fingerprint {each})" for each, name in found.items())
