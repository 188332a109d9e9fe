"""Bringing a chat's messages into the one form that chat templates know.

That form is the one of OpenAI's chat completions: a "role", a text as "content", and perhaps
"tool_calls" and "reasoning_content". These are read too:

    {"from": "gpt", "value": "Hi."}                               ShareGPT
    {"role": "assistant", "content": [{"type": "text", ...}]}     Anthropic, and OpenAI's parts
    {"type": "function_call", "name": "f", "arguments": "{}"}     OpenAI's responses
    {"role": "model", "parts": [{"text": "Hi."}]}                 Gemini

Parquet gives every object the keys of all the others, filled with nulls. So a key whose value is
null counts as absent, at any depth.
"""

import json
from typing import Any, TypeAlias

from wayra.protocol import printed

Message: TypeAlias = dict[str, Any]

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
EXPECTED_SHAPE = 'a chat must be a list of messages, each with a "role" and a "content"'

_CALLING_ROLES = ("function_call", "tool_call")
"""In ShareGPT's form, the text of such a message is the JSON of the assistant's call."""
ROLE_BY_NAME = {
    **dict.fromkeys((SYSTEM, "developer"), SYSTEM),
    **dict.fromkeys((USER, "human", "prompter"), USER),
    **dict.fromkeys((ASSISTANT, "gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), ASSISTANT),
    **dict.fromkeys(("chatbot", *_CALLING_ROLES), ASSISTANT),
    **dict.fromkeys((TOOL, "function", "observation", "function_response", "tool_response"), TOOL),
}


def normalize(stored: list[Message]) -> list[Message]:
    """Return the messages in the standard form. Each keeps any other keys that it has.

    Raises:
        ValueError: A message has no role or no content, or has a part such as an image.
    """
    messages: list[Message] = []
    continues_turn = False
    for index, item in enumerate(without_nulls(stored)):
        # OpenAI's responses spread one turn over several items, of which only one has a role.
        is_bare_part = "type" in item and not {"role", "from"} & item.keys()
        for message in _from_bare_part(index, item) if is_bare_part else _from_message(index, item):
            same_speaker = messages and messages[-1]["role"] == message["role"] == ASSISTANT
            if same_speaker and (is_bare_part or continues_turn):
                _extend(messages[-1], message)
            else:
                messages.append(message)
        continues_turn = is_bare_part
    return messages


def without_nulls(value: Any) -> Any:
    """Return a copy of a JSON value without the keys whose value is null."""
    if isinstance(value, dict):
        return {key: without_nulls(member) for key, member in value.items() if member is not None}
    if isinstance(value, list):
        return list(map(without_nulls, value))
    return value


def text_of(content: Any) -> str | None:
    """Return the words of a string or of parts that are all text, and otherwise None."""
    if isinstance(content, dict):
        content = content.get("text", content.get("parts"))
    if isinstance(content, list):
        texts = [text for text in map(text_of, content) if text is not None]
        return "".join(texts) if len(texts) == len(content) else None
    return content if isinstance(content, str) else None


def _from_bare_part(index: int, item: Message) -> list[Message]:
    """Read an item that has a type but no role. LangChain's type is the role itself."""
    if str(item["type"]) in ROLE_BY_NAME and "content" in item:
        return _from_message(index, item | {"role": item["type"]})
    return _from_parts(index, {"role": ASSISTANT, "content": ""}, [item])


def _from_message(index: int, item: Message) -> list[Message]:
    """Read one message. It becomes several if it holds the results of tools."""
    name = item.get("role", item.get("from"))
    content = _first_of(item, "content", "value", "parts", "text", "refusal")
    calls_a_tool = "tool_calls" in item or "function_call" in item
    if not isinstance(name, str) or (content is None and not calls_a_tool):
        raise ValueError(f"{EXPECTED_SHAPE}, and message {index} has not")
    name = name.strip().lower()
    message = item | {"role": ROLE_BY_NAME.get(name, name), "content": ""}
    if isinstance(call := message.pop("function_call", None), dict):
        _extend(message, _calling(call))
    if not message.get("tool_calls"):
        message.pop("tool_calls", None)  # Some templates ask only whether the key is there.

    if name in _CALLING_ROLES:
        calls = printed.parse(content) if isinstance(content, str) else content
        for call in calls if isinstance(calls, list) else [calls]:
            _extend(message, _calling(call if isinstance(call, dict) else {"arguments": content}))
        return [message]
    if content is None:
        return [message]
    parts = content if isinstance(content, list) else [content]
    if message["role"] == TOOL and not any(map(_tool_result, parts)):
        return [message | {"content": _result_text(content)}]
    if not isinstance(content, str | list | dict):
        raise ValueError(f"{EXPECTED_SHAPE}, and message {index} has not")
    return _from_parts(index, message, parts)


def _from_parts(index: int, message: Message, parts: list[Any]) -> list[Message]:
    """Fill a message from its parts. Each result of a tool becomes a message before it."""
    results = []
    for part in parts:
        if result := _tool_result(part):
            results.append(result)
        else:
            _extend(message, _read_part(index, part))
    has_only_results = results and len(results) == len(parts)
    return results if has_only_results else [*results, message]


def _read_part(index: int, part: Any) -> Message:
    """Return what one part adds to its message: words, reasoning, or a call of a tool."""
    if isinstance(part, dict):
        kind = part.get("type")
        if kind in ("tool_use", "server_tool_use", "function_call", "tool_call"):
            return _calling(part)
        if isinstance(call := _first_of(part, "functionCall", "function_call"), dict):
            return _calling(call)
        if kind in ("thinking", "redacted_thinking", "reasoning") or part.get("thought"):
            reasoning = _first_of(part, "thinking", "text", "content", "summary", "reasoning")
            return {"reasoning_content": text_of(reasoning) or ""}
        if kind == "refusal":
            part = part.get("refusal")
    text = text_of(part)
    if text is None:
        raise ValueError(f"message {index} has a part that is not text")
    return {"content": text}


def _calling(call: Message) -> Message:
    """Return what a call of a tool adds to a message."""
    arguments = _first_of(call, "arguments", "input", "args")
    function = {"name": call.get("name", ""), "arguments": arguments or {}}
    call_id = _first_of(call, "call_id", "id")
    return {
        "tool_calls": [without_nulls({"id": call_id, "type": "function", "function": function})]
    }


def _tool_result(part: Any) -> Message | None:
    """Return a part that is a tool's result as a message of its own, and None for any other."""
    if not isinstance(part, dict):
        return None
    is_result = str(part.get("type")).endswith(("tool_result", "function_call_output"))
    result = part if is_result else _first_of(part, "functionResponse", "function_response")
    if not isinstance(result, dict):
        return None
    content = _first_of(result, "content", "output", "response")
    message: Message = without_nulls(
        {
            "role": TOOL,
            "tool_call_id": _first_of(result, "tool_use_id", "call_id", "id"),
            "name": result.get("name"),
            "content": "" if content is None else _result_text(content),
        }
    )
    return message


def _result_text(content: Any) -> str:
    """Return a tool's result as text. Data, even data that has a key "text", is written as JSON."""
    is_parts = isinstance(content, list) and content and all(map(_is_text_part, content))
    if isinstance(content, str) or is_parts:
        return text_of(content) or ""
    return json.dumps(content, ensure_ascii=False)


def _is_text_part(part: Any) -> bool:
    if not isinstance(part, dict) or not isinstance(part.get("text"), str):
        return False
    return len(part) == 1 or str(part.get("type")).endswith("text")


def _extend(message: Message, addition: Message) -> None:
    """Append words, reasoning and calls to those that a message has."""
    for key in ("content", "reasoning_content", "tool_calls"):
        if more := addition.get(key):
            so_far = message.pop(key, None)  # With no other reference to it, it grows in place.
            if type(so_far) is type(more):
                so_far += more
                more = so_far
            message[key] = more


def _first_of(item: Message, *keys: str) -> Any:
    return next((item[key] for key in keys if key in item), None)
