"""Recognising an NLI checkpoint's classes by name. Their order differs from model to model."""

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
_SETS = ({"entailment", "neutral", "contradiction"}, {"entailment", "not_entailment"})


def recognise(model: str, found: Sequence[str], given: Sequence[str] | None) -> list[str]:
    """Our name for each of the checkpoint's classes, from its own names or from the user's."""
    if given is not None and len(given) != len(found):
        raise SetupError(f"--nli-labels names {len(given)} classes, and {model} has {len(found)}")
    names = [_name(label) for label in given or found]
    if len(set(names)) == len(names) and set(names) in _SETS:
        return names
    listed = textwrap.shorten(", ".join(given or found), 200)
    raise SetupError(
        f"can't tell what the classes of {model} mean ({listed}); name them in "
        "the checkpoint's order, as in --nli-labels contradiction,entailment,neutral or "
        "--nli-labels entailment,not_entailment"
    )


def _name(label: str) -> str:
    letters = re.sub(r"[\W_]", "", label.lower())
    return next((name for name, form in _SPELLINGS.items() if re.fullmatch(form, letters)), "")
