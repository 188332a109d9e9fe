"""Finding out which models scored a corpus, so that cut-offs are applied only to like scores.

Each shard that Wayra writes has a record beside it, which lists the models that scored its rows.
Here, "models" is a dict from a model's identity to its name. The identity is the model's
fingerprint followed by any options that change its scores, as in "3fa9c1 --max-tokens 512".

`wayra filter` saves the models with its cut-offs and checks them when it applies those, and
`wayra report` prints them.

*Cut-offs* are the score bounds that `wayra filter` chooses, and a *shard* is an output file. The
*signals* are fields such as `junk`, which `wayra signals` adds. Their version is checked likewise.
"""

import re
from collections.abc import Sequence

from wayra.corpus.curate.cutoffs import Cutoffs
from wayra.corpus.read.sources import Source
from wayra.corpus.write import mixing
from wayra.protocol.errors import InputError
from wayra.terminal import note


def scoring_models(sources: Sequence[Source]) -> dict[str, str]:
    """Return the models that scored any of the shards. A shard with no record adds none."""
    models: dict[str, str] = {}
    for source in sources:
        models.update(mixing.scored_by(source))
    return models


def check_same_models(
    cutoffs_models: dict[str, str], sources: Sequence[Source], cutoffs_path: str
) -> None:
    """Raise `InputError` if a shard was scored by other models than the cut-offs were chosen on.

    Either side may have been through more models than the other, so they conflict only if each has
    a model that the other lacks. A shard with no record can't be checked, and gets a note.
    """
    if not cutoffs_models:
        return
    unrecorded = []
    for source in sources:
        shard_models = mixing.scored_by(source)
        if not shard_models:
            unrecorded.append(source.label)
            continue
        only_in_shard = shard_models.keys() - cutoffs_models.keys()
        only_in_cutoffs = cutoffs_models.keys() - shard_models.keys()
        if only_in_shard and only_in_cutoffs:
            raise InputError(
                f"{cutoffs_path} was chosen on scores of {describe_models(cutoffs_models)}, and "
                f"{source.label} was scored with {describe_models(shard_models)}; choose new "
                "cut-offs on these scores, or score with the first model"
            )
    if unrecorded:
        expected = describe_models(cutoffs_models)
        note(f"can't tell whether {unrecorded[0]} was scored with {expected}")


def signals_version(sources: Sequence[Source]) -> int | None:
    """Return the oldest version of the signals that the shards have, or None if none has any."""
    return min(filter(None, map(mixing.signals_version, sources)), default=None)


def versioned_signal(cutoffs: Cutoffs) -> str | None:
    """Name a signal that the rule reads, and whose values depend on the version of the signals.

    `language` is not one, since a language's code means the same in every version.
    """
    signal = re.search(r"(junk|repetition)\b", f"{cutoffs.rule.field} {cutoffs.rule.where}", re.I)
    return signal[0] if signal else None


def check_same_signals(cutoffs: Cutoffs, sources: Sequence[Source], cutoffs_path: str) -> None:
    """Raise `InputError` if the rule reads a signal that a shard has in another version."""
    signal = versioned_signal(cutoffs)
    if signal is None or cutoffs.signals is None:
        return
    for source in sources:
        version = mixing.signals_version(source)
        if version not in (None, cutoffs.signals):
            raise InputError(
                f"{cutoffs_path} was chosen on version {cutoffs.signals} of the signals, and "
                f"{source.label} has version {version}, whose {signal} differs; choose new "
                "cut-offs on these rows"
            )


def describe_models(models: dict[str, str]) -> str:
    """Name the models for a message or the report. The text is empty if there are none."""
    return " and ".join(f"{name} (fingerprint {identity})" for identity, name in models.items())
