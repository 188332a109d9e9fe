"""Finding the rows that are chats, and gathering the fields that belong to each."""

from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np

from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.protocol import chat

_MAY_BEGIN_CHAT = np.isin(np.arange(256), list(chat.FIRST_CHARACTERS.encode()))
"""For each value of a text's first byte, whether the text may be a chat."""


def find(rows: Rows, text: Field, contexts: Sequence[Field], separator: str) -> dict[int, Any]:
    """Return the rows whose text or context is a chat, by index, each as a request carries it.

    Contexts that are plain texts are the user's words, and are joined with `separator`.
    """
    indices = sorted({index for field in (text, *contexts) for index in chat_indices(rows, field)})
    if not indices:
        return {}
    if len(indices) < len(rows):
        rows = rows.pick(indices)
    beside = _fields_beside(rows, text)
    # A system's prompt or the tools are read as what they are, even if they are named as contexts.
    context_columns = [
        _values(rows, field)
        for field in contexts
        if field.path not in (*chat.SYSTEM_KEYS, *chat.TOOLS_KEYS)
    ]
    found = {}
    for number, (index, value) in enumerate(zip(indices, rows.values(text), strict=True)):
        given = [column[number] for column in context_columns if column[number] not in (None, "")]
        if all(isinstance(each, str) and not chat.is_chat(each) for each in given):
            given = [separator.join(given)]
        row = {key: column[number] for key, column in beside.items()}
        found[index] = chat.as_json(value, row, given)
    return found


def chat_indices(rows: Rows, field: Field) -> list[int]:
    """Return the indices of the rows in which this field holds a chat.

    Every row of every job passes through here, so most are ruled out by their first character.
    """
    buffer = rows.buffer(field)
    if buffer is None:
        values = rows.values(field)
        with suppress(TypeError, KeyError):  # Some value is not a text.
            if set(map(itemgetter(slice(1)), values)).isdisjoint(chat.FIRST_CHARACTERS):
                return []
        return [index for index, value in enumerate(values) if chat.is_chat(value)]
    filled = np.flatnonzero(np.diff(buffer.offsets))
    candidates = filled[_MAY_BEGIN_CHAT[buffer.data[buffer.offsets[filled]]]].tolist()
    values = rows.pick(candidates).values(field) if candidates else []
    return [index for index, value in zip(candidates, values, strict=True) if chat.is_chat(value)]


def _fields_beside(rows: Rows, text: Field) -> dict[str, list[Any]]:
    """Return the values of the fields, such as "system", that lie in the same object as `text`."""
    names = set(rows.names())
    _, nested_path = text.split_path(names) or ("", "")
    parent = text.path[: text.path.rfind(".") + 1] if nested_path else ""
    fields = {key: Field(parent + key, text.option, required=False) for key in chat.ROW_KEYS}
    return {
        key: _values(rows, field)
        for key, field in fields.items()
        if field.path.casefold() != text.path.casefold()
    }


def _values(rows: Rows, field: Field) -> list[Any]:
    return [None if value is ABSENT else value for value in rows.values(field)]
