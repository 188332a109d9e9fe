"""Spelling times in the JSON that Wayra writes, where msgspec's own spelling will not do."""

from datetime import datetime, timedelta
from typing import Any


def times_as_text(value: Any) -> Any:
    """Replace each datetime and duration in a value, however deep, with Python's text for it.

    That gives "+00:00" and "1 day, 0:00:05", as scored files have them. msgspec would write "Z" and
    "P1DT5S", and has no setting for it.
    """
    if isinstance(value, dict):
        return {key: times_as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [times_as_text(item) for item in value]
    if type(value) is datetime:
        return value.isoformat()
    if type(value) is timedelta:
        return str(value)
    return value
