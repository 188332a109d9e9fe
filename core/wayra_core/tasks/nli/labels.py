"""Recognises an NLI checkpoint's classes by their names, when a model is built.

The order and the spelling of the classes differ from model to model. A model must have either
entailment, neutral and contradiction, or else entailment and not_entailment.
"""

import re
import textwrap
from collections.abc import Sequence

from wayra.protocol.errors import SetupError

_SPELLINGS = {
    "entailment": r"entail(ment|s|ed)?|support(s|ed)?",
    "neutral": r"neutral|notenoughinfo(rmation)?|nei",
    "contradiction": r"contradict(ion|s|ed|ory)?|refute[sd]",
    "not_entailment": r"(not|non|no)entail(ment|ed)?|(un|not)supported",
}
_VALID_LABEL_SETS = ({"entailment", "neutral", "contradiction"}, {"entailment", "not_entailment"})


def recognise(
    model: str, checkpoint_labels: Sequence[str], user_labels: Sequence[str] | None
) -> list[str]:
    """Return the standard name of each of the checkpoint's classes, in the checkpoint's order.

    The user's names, from `--nli-labels`, take the place of the checkpoint's if they are given.
    """
    if user_labels is not None and len(user_labels) != len(checkpoint_labels):
        raise SetupError(
            f"--nli-labels names {len(user_labels)} classes, and {model} has "
            f"{len(checkpoint_labels)}"
        )
    labels = user_labels or checkpoint_labels
    names = [_standard_name(label) for label in labels]
    if len(set(names)) == len(names) and set(names) in _VALID_LABEL_SETS:
        return names
    listed = textwrap.shorten(", ".join(labels), 200)
    raise SetupError(
        f"can't tell what the classes of {model} mean ({listed}); name them in "
        "the checkpoint's order, as in --nli-labels contradiction,entailment,neutral or "
        "--nli-labels entailment,not_entailment"
    )


def _standard_name(label: str) -> str:
    """Return the class that a label spells, ignoring case and punctuation, or "" for none."""
    letters = re.sub(r"[\W_]", "", label.lower())
    for name, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, letters):
            return name
    return ""
