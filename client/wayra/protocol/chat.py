"""Reading chats in the forms that data sets store them in.

A chat is a list of messages, or the JSON text of such a list, which is how a CSV cell or a request
holds it. A message is a dict in one of two styles:

    {"role": "assistant", "content": "Hello."}    OpenAI's
    {"from": "gpt", "value": "Hello."}            ShareGPT's

The client uses this module to recognize chats and send them. The perplexity task uses it to parse
them, and the signals, the report and distilling use it to get a chat's text.
"""

import json
from typing import Any

ASSISTANT = "assistant"
_ROLE_BY_ALIAS = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), ASSISTANT),
}
_EXPECTED_SHAPE = 'a chat must be a list of messages, each with a "role" and a "content"'


def messages(value: Any) -> list[dict[str, Any]]:
    """Parse a chat into messages that each have a standard "role" and a text "content".

    A message keeps its other keys. This raises `ValueError` if the value is not a chat.
    """
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise ValueError(_EXPECTED_SHAPE) from None
    if not _is_list_of_dicts(value):
        raise ValueError(_EXPECTED_SHAPE)
    return [_normalize_message(index, message) for index, message in enumerate(value)]


def is_chat(value: Any) -> bool:
    """Say whether a field's value is meant as a chat.

    A list counts if it holds any dict, even a malformed message. A string counts only if it is the
    JSON of a valid chat, since an ordinary text may begin with a bracket too.
    """
    if isinstance(value, list):
        return any(isinstance(item, dict) for item in value)
    if not isinstance(value, str) or not value.startswith("["):
        return False
    try:
        return len(messages(value)) > 0
    except ValueError:
        return False


def as_json(value: Any) -> Any:
    """Encode a list as JSON text, the form in which a request carries a chat.

    Any other value is returned as it is, so that a bad one is refused like any other bad text.
    """
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value


def prose(value: Any) -> Any:
    """Return the assistant's turns of a chat as one text. Any other value is returned as it is."""
    if not is_chat(value):
        return value
    try:
        turns = messages(value)
    except ValueError:
        return value
    return "\n\n".join(turn["content"] for turn in turns if turn["role"] == ASSISTANT)


def _normalize_message(index: int, stored: dict[str, Any]) -> dict[str, Any]:
    """Bring one message into OpenAI's style. `index` is its position in the chat, for errors."""
    # Parquet gives every message the keys of all the others, filled with nulls. A chat template
    # would take such a null for a value.
    message = {key: value for key, value in stored.items() if value is not None}
    role = message.get("role", message.get("from"))
    content = message.get("content", message.get("value"))
    if _is_list_of_dicts(content):
        content = _join_parts(index, content)
    elif content is None and "tool_calls" in message:
        content = ""
    if not isinstance(role, str) or not isinstance(content, str):
        raise ValueError(f"{_EXPECTED_SHAPE}, and message {index} has not")
    role = role.strip().lower()
    message["role"] = _ROLE_BY_ALIAS.get(role, role)
    message["content"] = content
    return message


def _join_parts(index: int, parts: Any) -> str:
    """Join a content that is given in parts, as in [{"type": "text", "text": "Hello."}]."""
    texts = [part.get("text") for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"message {index} has a part that is not text")
    return "".join(texts)


def _is_list_of_dicts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
