"""Settles the names of a classifier's classes, which the user may give in place of its own."""

from collections import Counter
from collections.abc import Sequence

from wayra.protocol.errors import SetupError


def resolve_labels(
    model: str, checkpoint_labels: list[str], user_labels: Sequence[str] | None
) -> list[str]:
    """Return the names of the model's classes: the user's if given, and else the checkpoint's."""
    if user_labels is not None and len(user_labels) != len(checkpoint_labels):
        raise SetupError(
            f"--classify-labels names {len(user_labels)} classes, and {model} has "
            f"{len(checkpoint_labels)}"
        )
    if user_labels:
        labels = [str(label).strip() for label in user_labels]
        if not all(labels):
            raise SetupError("--classify-labels has an empty name")
    else:
        labels = [str(label) for label in checkpoint_labels]
    commonest, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise SetupError(
            f"{count} classes of {model} are called {commonest!r}; name them in the checkpoint's "
            "order with --classify-labels"
        )
    return labels
