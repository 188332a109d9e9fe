"""Which models scored some shards, by the records that were written beside them."""

from collections.abc import Sequence

from wayra.corpus.read.sources import Source
from wayra.corpus.write import mixing
from wayra.protocol.errors import InputError
from wayra.terminal import note


def models(sources: Sequence[Source]) -> dict[str, str]:
    """By fingerprint and options, each one's name. Shards that have no record add none."""
    return {key: name for each in sources for key, name in mixing.scored_by(each).items()}


def require(chosen: dict[str, str], sources: Sequence[Source], cutoffs: str) -> None:
    """Either side may have been through more models than the other."""
    unknown = []
    for source in sources if chosen else ():
        if not (own := mixing.scored_by(source)):
            unknown.append(source.label)
        elif own.keys() - chosen.keys() and chosen.keys() - own.keys():
            raise InputError(
                f"{cutoffs} was chosen on scores of {describe(chosen)}, and "
                f"{source.label} was scored with {describe(own)}"
            )
    if unknown:
        note(f"can't tell whether {unknown[0]} was scored with {describe(chosen)}")


def describe(found: dict[str, str]) -> str:
    return " and ".join(f"{name} (fingerprint {each})" for each, name in found.items())
