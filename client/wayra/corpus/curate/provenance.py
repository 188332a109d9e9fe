"""Which models scored some shards, by the records that were written beside them."""

from collections.abc import Sequence
from contextlib import suppress

from wayra.corpus.io.record import Record, record_of
from wayra.corpus.io.sources import Source


def models(sources: Sequence[Source]) -> dict[str, str]:
    """By fingerprint, each one's name. Shards that have no record add none."""
    found: dict[str, str] = {}
    for source in (each for each in sources if each.stamp):
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = Record.read(record_of(source.files[0]))
            fingerprint = record.settings["model"]
            found[fingerprint] = record.model_name or found.get(fingerprint, "a model")
    return found


def describe(found: dict[str, str]) -> str:
    return " and ".join(f"{name} (fingerprint {each})" for each, name in found.items())
