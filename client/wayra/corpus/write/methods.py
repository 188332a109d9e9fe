"""The changes that releases have made to how a value is computed.

Old and new values must never be mixed in one output. So each such change has a setting, which the
jobs that it affects store in their resume records. A job that an earlier release began lacks that
setting, or has another value for it, and stops with the explanation that is given here.
"""

from typing import Any

from wayra.corpus.write.record import (
    CHAT_TEMPLATE,
    CLEANING_VERSION_KEY,
    GROUNDING_RULES,
    LATER_WINDOWS,
)

CHANGES: dict[str, str] = {
    "signals version": "the signals gained language_score and a new model of junk",
    CLEANING_VERSION_KEY: "cleaning came to remove other lines",
    CHAT_TEMPLATE: "a change to the model's chat template, or to how chats are read",
    LATER_WINDOWS: "every window of a long text was given the model's BOS token",
    GROUNDING_RULES: "an answer came to be supported only if each of its claims is",
    "random()": "random() in --where came to depend on the row's place alone",
    "NaN": "--where took a nested or computed NaN for null",
    "CSV equality": "--where took CSV cells such as 1 and 1.0 for equal",
    "order of texts": '--where put a text such as "10" above "9"',
    "groups": "--by put numbers such as 2020 and 2020.0 in one group",
}
"""For each such setting, what has changed. The words follow "was begun before"."""
_DERIVED_SETTINGS = ("cut-offs",)
"""These are computed from the rows, so a change of method may change them too."""


def explain(stored: dict[str, Any], current: dict[str, Any]) -> str | None:
    """Describe the change of method that separates two jobs, if they differ in nothing else.

    `stored` are the settings in an earlier job's record, and `current` are this job's. The result
    is None if they are equal, or if they also differ in something else, such as an option.
    """
    differing = [name for name in stored | current if stored.get(name) != current.get(name)]
    differing = [name for name in differing if name not in _DERIVED_SETTINGS]
    if differing and all(name in CHANGES for name in differing):
        return ", and before ".join(CHANGES[name] for name in differing)
    return None
