"""Conversations as data sets store them."""

import json
from contextlib import suppress
from typing import Any

ASSISTANT = "assistant"
_ROLES = {"human": "user"} | dict.fromkeys(
    ("gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), ASSISTANT
)
_SHAPE = 'a chat must be a list of messages, each with a "role" and a "content"'


def messages(value: Any) -> list[dict[str, Any]]:
    """From a list or its JSON, with OpenAI's names or ShareGPT's. Raises `ValueError`."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError(_SHAPE) from None
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(_SHAPE)
    return [_message(number, each) for number, each in enumerate(value)]


def is_chat(value: Any) -> bool:
    """A CSV file holds one as JSON."""
    try:
        if isinstance(value, list):
            return any(isinstance(each, dict) for each in value)
        return value.startswith("[") and bool(messages(value))
    except (ValueError, AttributeError, TypeError):
        return False


def as_json(value: Any) -> Any:
    """What is no list is left as it is, to be refused as any other bad text."""
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list) else value


def prose(value: Any) -> Any:
    """Of a chat, the assistant's turns. Anything else is left as it is."""
    if is_chat(value):
        with suppress(ValueError):
            return "\n\n".join(m["content"] for m in messages(value) if m["role"] == ASSISTANT)
    return value


def _message(number: int, given: dict[str, Any]) -> dict[str, Any]:
    """Parquet gives every message the keys of all, and a template would take a null for a value."""
    own = {key: each for key, each in given.items() if each is not None}
    role, content = own.get("role", own.get("from")), own.get("content", own.get("value"))
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        parts = [part.get("text") for part in content]
        if not all(isinstance(part, str) for part in parts):
            raise ValueError(f"message {number} has a part that is not text")
        content = "".join(parts)
    if content is None and "tool_calls" in own:
        content = ""
    if not isinstance(role, str) or not isinstance(content, str):
        raise ValueError(f"{_SHAPE}, and message {number} has not")
    role = role.strip().lower()
    return own | {"role": _ROLES.get(role, role), "content": content}
