"""Writing what a caller gives `grounding` as the four texts that the task takes.

A caller's item is `(answer, sources)` or `(answer, sources, question)`. The answer may be a list of
ready-made claims, and each source a text, a dict or a retriever's document. The task takes
`answer`, `sources` as a JSON list, `question`, and `claims` as a JSON list, with an empty string
for what is absent.
"""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from wayra.protocol.constants import MAX_TEXT_BYTES
from wayra.protocol.errors import InputError
from wayra.protocol.grounding import SCHEMA
from wayra.protocol.json_values import times_as_text
from wayra.protocol.validation import ordered, text_fault

INPUTS = tuple(text.name for text in SCHEMA.texts)
"""The names of the texts that `encode_item` returns."""
MAX_ID_CHARACTERS = 4096
"""A source's id is repeated in the evidence of every claim, so it must be short."""


def encode_item(item: Any) -> tuple[str, str, str, str] | InputError:
    """Return the item's four texts, or the error that stands in for a bad item in its job."""
    try:
        return _encode(item)
    except InputError as error:
        return error


def check_source_id(index: int, source_id: object) -> None:
    """Raise `InputError` if the id of the source at this index is too long, as a text."""
    length = len(str(source_id))
    if length > MAX_ID_CHARACTERS:
        raise InputError(
            f"the id of the source at {index} has {length:,} characters; the limit is "
            f"{MAX_ID_CHARACTERS:,}"
        )


def _encode(item: Any) -> tuple[str, str, str, str]:
    expected = "expected an (answer, sources) pair, or those and a question"
    if not isinstance(item, tuple | list):
        raise InputError(f"{expected}, got {type(item).__name__}")
    if len(item) not in (2, 3):
        raise InputError(f"{expected}, got {len(item)} values")
    answer, sources = item[:2]
    question = item[2] if len(item) == 3 and not _is_missing(item[2]) else ""
    claims = ""
    if _is_collection(answer):
        claims = _json_list("claim", answer)
        answer = ""
    if fault := text_fault("answer", answer) or text_fault("question", question):
        raise InputError(fault)
    return str(answer), _json_list("source", sources), str(question), claims


def _is_missing(value: Any) -> bool:
    """Recognise None, and the NaN that pandas puts in an empty cell."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_collection(value: Any) -> bool:
    if isinstance(value, list):
        return True
    is_single = isinstance(value, str | bytes) or _as_dict(value) is not None
    return hasattr(value, "__iter__") and not is_single


def _as_dict(source: Any) -> dict[str, Any] | None:
    """Convert a document of LangChain or a node of LlamaIndex, without importing either."""
    if isinstance(source, Mapping):
        return dict(source)
    if not hasattr(source, "metadata"):
        return None
    node = getattr(source, "node", source)
    if hasattr(node, "page_content"):
        return {
            "id": getattr(node, "id", None),
            "text": node.page_content,
            "metadata": node.metadata,
        }
    if hasattr(node, "get_content"):
        return {"id": node.node_id, "text": node.get_content(), "metadata": node.metadata}
    return None


def _json_list(name: str, argument: Any) -> str:
    """Write one claim or source, or a collection of them, as a JSON list."""
    is_collection = _is_collection(argument)
    values = list(ordered(f"{name}s", argument)) if is_collection else [argument]
    for index, value in enumerate(values):
        if name == "source" and (source := _as_dict(value)) is not None:
            if isinstance(source.get("id"), str):  # the core checks others, once they are text
                check_source_id(index, source["id"])
            values[index] = source
        elif fault := text_fault(
            f"{name} at {index}" if is_collection else name, value, MAX_TEXT_BYTES
        ):
            raise InputError(fault)
    try:
        return msgspec.json.encode(times_as_text(values), enc_hook=_json_value).decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the {name}s can't be written as JSON: {error}") from None


def _json_value(value: Any) -> Any:
    """Stand in for a value of a record that JSON has no type for."""
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else value[()]
    if isinstance(value, np.floating):
        return float(str(value))  # a float32 0.1 is written as 0.1, and not as 0.10000000149
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    return str(value)
