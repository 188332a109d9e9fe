"""Recognizing chats, and putting one together from the fields of a row.

A chat is a list of messages, in any form that `chat_messages` reads. It may also be an object that
has the list under "messages", beside a "system", "tools" or a "prompt". Either may be text, as JSON
or as Python prints it, which is how a CSV cell or a request holds it.

The command, the client and the datatrove step send a chat through `as_json`, and the perplexity
task takes it apart with `read`. The signals, the report and distilling use `prose`.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from wayra.protocol import chat_messages, printed
from wayra.protocol.chat_messages import ASSISTANT, EXPECTED_SHAPE, SYSTEM, USER, Message

_MESSAGES_KEYS = ("messages", "conversations", "conversation", "contents", "completion")
_CONTEXTS_KEY = "read_before"
"""A request has a chat's contexts here. "contexts" is taken, by data sets for retrieval."""
SYSTEM_KEYS = ("system", "system_prompt", "system_instruction", "systemInstruction")
TOOLS_KEYS = ("tools", "functions")
ROW_KEYS = (*SYSTEM_KEYS, *TOOLS_KEYS, "prompt")
"""The fields beside a chat that are part of it."""
FIRST_CHARACTERS = "[{ \t\r\n"
"""A text that begins with any other character is no chat, which can be checked in bulk."""

_SPACE = r"[ \t\r\n]*+"
_OBJECT_KEYS = "|".join((*_MESSAGES_KEYS, *ROW_KEYS, "role", "from", "content"))
_CHAT_START = re.compile(rf"""{_SPACE}(\[{_SPACE}['"]?\{{|\{{{_SPACE}['"]({_OBJECT_KEYS})['"])""")
_ROLES = "|".join(chat_messages.ROLE_BY_NAME)
_QUOTE = r"""\\?['"]"""
"""A quotation mark is escaped where each message is a JSON text within the list."""
_ROLE = re.compile(
    rf"{_QUOTE}(role|from){_QUOTE}\s*+:[\s\[]*+{_QUOTE}\s*+({_ROLES})\s*+{_QUOTE}", re.IGNORECASE
)
_CONTENT_KEY = re.compile(rf"{_QUOTE}(content|value|parts|text){_QUOTE}\s*+:")


@dataclass(frozen=True, slots=True)
class Chat:
    """A whole chat, in the standard form."""

    messages: list[Message]
    first_scored: int
    """The index of the first message after the prompt. A prompt is read, but not scored."""
    stored_tools: Any

    @property
    def has_user_turn(self) -> bool:
        return any(message["role"] == USER for message in self.messages)

    @property
    def replies(self) -> dict[int, str]:
        """The words of the assistant's turns that are scored, by the index of their message."""
        return {
            index: message["content"]
            for index, message in enumerate(self.messages)
            if message["role"] == ASSISTANT and index >= self.first_scored
        }

    def tools(self) -> list[Any] | None:
        """Return the definitions of the tools, or None if there are none.

        They are parsed only here, so that bad ones fail no chat whose template does not show them.
        """
        if _is_empty(self.stored_tools) or self.stored_tools == "null":
            return None
        tools = _parsed(self.stored_tools)
        tools = list(map(_parsed, tools)) if isinstance(tools, list) else [tools]
        if not all(isinstance(tool, dict) for tool in tools):
            raise ValueError('"tools" must be a list of definitions, or the JSON of one')
        return chat_messages.without_nulls(tools) or None


def is_chat(value: Any) -> bool:
    """Say whether a field's value is meant as a chat, even if it can't be read as one.

    A list counts if it holds any dict. A text counts if it begins as a chat does, and names a
    speaker such as "user", since an ordinary text may be JSON too.
    """
    if isinstance(value, str):
        start = _CHAT_START.match(value)
        role = start and _ROLE.search(value)
        if not start or not role:
            return False
        begins_with_role = not value[start.end() : role.start()].strip()
        return begins_with_role or bool(_CONTENT_KEY.search(value))
    if isinstance(value, dict):
        return any(key in value for key in (*_MESSAGES_KEYS, "role", "from"))
    if isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1:
        return any(isinstance(item, dict) for item in value)
    return False


def as_json(value: Any, row: Mapping[str, Any] | None = None, contexts: Sequence[Any] = ()) -> Any:
    """Encode a chat as the text that a request carries.

    A value that can't be a chat is returned as it is, so that it is refused like any bad text.

    Args:
        value: The chat. After a context that is a chat, it may be the assistant's words alone.
        row: The fields beside the chat, of which those in `ROW_KEYS` are taken.
        contexts: What precedes the chat. Each is a chat, or the user's words.
    """
    if not isinstance(value, str | list) and not is_chat(value):
        return value
    fields = {key: row[key] for key in ROW_KEYS if row and not _is_empty(row.get(key))}
    if contexts := [context for context in contexts if not _is_empty(context)]:
        fields[_CONTEXTS_KEY] = contexts
        if isinstance(value, str) and not is_chat(value):
            value = [{"role": ASSISTANT, "content": value}]
    if fields:
        value = {"messages": value, **fields}
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=_to_plain)
    except (ValueError, TypeError, RecursionError):
        return value


def read(value: Any) -> Chat:
    """Parse a chat, and join to it any system's turn and prompt that it lacks.

    Raises:
        ValueError: The value is not a chat, or holds something that can't be read.
    """
    try:
        messages, fields = _unwrap(value)
        prompt = _read_prompt(fields, messages)
    except RecursionError:
        raise ValueError("the chat is nested too deeply") from None

    own_system, turns = _split_system(messages)
    prompt_system, prompt_turns = _split_system(prompt)
    is_repeated = _repeats(turns, prompt_turns)
    before = own_system or prompt_system or _read_system(fields)
    before += [] if is_repeated else prompt_turns
    if before and turns and before[-1]["role"] == turns[0]["role"] == USER:
        # Many templates refuse a speaker who follows themselves.
        turns[0]["content"] = f"{before.pop()['content']}\n\n{turns[0]['content']}"
    return Chat(before + turns, len(before), _first_filled(fields, TOOLS_KEYS))


def prose(value: Any) -> Any:
    """Return the assistant's turns of a chat as one text. Any other value is returned as it is."""
    if not is_chat(value):
        return value
    try:
        return "\n\n".join(filter(None, read(value).replies.values()))
    except ValueError:
        return value


def question(value: Any) -> str:
    """Return the user's first turn of a chat, or "" if there is none or the value is no chat."""
    if not is_chat(value):
        return ""
    try:
        messages = read(value).messages
    except ValueError:
        return ""
    return next((message["content"] for message in messages if message["role"] == USER), "")


def _unwrap(value: Any) -> tuple[list[Message], dict[str, Any]]:
    """Return a chat's messages, and the other fields of any objects around them."""
    fields: dict[str, Any] = {}
    value = _parsed(value)
    while isinstance(value, dict) and not {"role", "from"} & value.keys():
        fields |= {key: member for key, member in value.items() if not _is_empty(member)}
        value = _parsed(_first_filled(value, _MESSAGES_KEYS))
    if isinstance(value, dict):
        value = [value]
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(EXPECTED_SHAPE)
    return chat_messages.normalize(value), fields


def _read_prompt(fields: dict[str, Any], messages: list[Message]) -> list[Message]:
    """Return the messages of the contexts, or else of a "prompt" that the chat can't do without."""
    speakers = (message["role"] for message in messages if message["role"] in (USER, ASSISTANT))
    contexts = fields.get(_CONTEXTS_KEY)
    if contexts is None:
        needs_prompt = "prompt" in fields and next(speakers, None) == ASSISTANT
        contexts = [fields["prompt"]] if needs_prompt else []
    prompt: list[Message] = []
    for are_chats, run in groupby(contexts if isinstance(contexts, list) else [contexts], is_chat):
        values = list(run)
        if are_chats:
            prompt += [message for value in values for message in _unwrap(value)[0]]
        elif all(isinstance(value, str) for value in values):
            prompt.append({"role": USER, "content": "\n\n".join(values)})
        else:
            raise ValueError("the chat's prompt must be a text or a list of messages")
    return prompt


def _read_system(fields: dict[str, Any]) -> list[Message]:
    """Return the system's turn that the fields beside a chat give, in a list that may be empty."""
    stored = _first_filled(fields, SYSTEM_KEYS)
    if stored is None:
        return []
    # In a CSV cell, Anthropic's list of text parts is text too.
    text = chat_messages.text_of(_parsed(stored)) or chat_messages.text_of(stored)
    if text is not None:
        return [{"role": SYSTEM, "content": text}]
    if is_chat(stored):
        return _unwrap(stored)[0]
    raise ValueError('the chat\'s "system" must be a text')


def _split_system(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """Separate the system's turn that opens a chat, if one does, from the other turns."""
    count = 1 if messages and messages[0]["role"] == SYSTEM else 0
    return messages[:count], messages[count:]


def _repeats(turns: list[Message], prompt: list[Message]) -> bool:
    """Say whether a chat begins with its prompt, or has a prompt of one turn among its own."""
    said, asked = ([(m["role"], m["content"].strip()) for m in each] for each in (turns, prompt))
    return said[: len(asked)] == asked or (len(asked) == 1 and asked[0] in said)


def _parsed(value: Any) -> Any:
    """Return the list or dict that a text spells, or that a tuple or a numpy array holds."""
    if isinstance(value, str):
        return printed.parse(value)
    if isinstance(value, tuple):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _first_filled(fields: Mapping[str, Any], keys: Sequence[str]) -> Any:
    return next((fields[key] for key in keys if not _is_empty(fields.get(key))), None)


def _is_empty(value: Any) -> bool:
    """Say whether a field holds nothing. pandas marks a gap with NaN."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (hasattr(value, "__len__") and len(value) == 0)


def _to_plain(value: Any) -> Any:
    """Convert what JSON lacks, such as the numpy arrays in which pandas holds lists."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
