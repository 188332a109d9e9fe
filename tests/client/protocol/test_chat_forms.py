"""Each form in which people store a chat is read as the same chat."""

import json

import numpy as np
import pyarrow as pa
import pytest

from wayra.protocol import chat

SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": "Where?"}
ANSWER = {"role": "assistant", "content": "At the mill."}
FUNCTION = {"name": "find", "arguments": {"q": "x"}}
RESULT = '{"at": "mill"}'
WITH_A_TOOL = {
    "openai": [
        QUESTION,
        {"role": "assistant", "content": None, "tool_calls": [{"function": FUNCTION}]},
        {"role": "tool", "content": {"at": "mill"}},
        ANSWER,
    ],
    "openai's functions": [
        QUESTION,
        {"role": "assistant", "function_call": FUNCTION},
        {"role": "function", "content": RESULT},
        ANSWER,
    ],
    "openai's responses": [
        {"role": "user", "content": [{"type": "input_text", "text": "Where?"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "function_call", "call_id": "c", **FUNCTION},
        {"type": "function_call_output", "call_id": "c", "output": RESULT},
        {"type": "reasoning", "summary": []},
        {"role": "assistant", "content": [{"type": "output_text", "text": "At the mill."}]},
    ],
    "anthropic": [
        {"role": "user", "content": [{"type": "text", "text": "Where?"}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm."},
                {"type": "tool_use", "id": "c", "name": "find", "input": {"q": "x"}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "content": [{"type": "text", "text": RESULT}]}],
        },
        {"role": "assistant", "content": [{"type": "text", "text": "At the mill."}]},
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": "Where?"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "find", "args": {"q": "x"}}}]},
        {"role": "user", "parts": [{"functionResponse": {"response": {"at": "mill"}}}]},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "At the mill."}]},
    ],
    "sharegpt": [
        {"from": "human", "value": "Where?"},
        {"from": "function_call", "value": json.dumps(FUNCTION)},
        {"from": "observation", "value": RESULT},
        {"from": "gpt", "value": "At the mill."},
    ],
}


def through_parquet(messages):
    try:
        return pa.array([messages]).to_pylist()[0]
    except pa.ArrowException:  # Parquet can't hold a content that has two types.
        return messages


def as_numpy(messages):
    return np.array(messages, object)


@pytest.mark.parametrize(
    "store", [list, json.dumps, str, as_numpy, lambda m: f" {as_numpy(m)}", through_parquet]
)
@pytest.mark.parametrize("form", WITH_A_TOOL)
def test_a_chat_with_a_tool(form, store):
    stored = store(WITH_A_TOOL[form])
    assert chat.is_chat(stored)
    messages = chat.read(chat.as_json(stored)).messages
    assert [(message["role"], message["content"]) for message in messages] == [
        ("user", "Where?"),
        ("assistant", ""),
        ("tool", RESULT),
        ("assistant", "At the mill."),
    ]
    assert [call["function"] for call in messages[1]["tool_calls"]] == [FUNCTION]
    assert chat.prose(stored) == "At the mill."


@pytest.mark.parametrize(
    ("value", "row", "contexts"),
    [
        ([QUESTION, ANSWER], {"system": "Be brief.", "prompt": "Not this."}, []),
        ([SYSTEM, QUESTION, ANSWER], {"system": "Not this."}, []),
        ([ANSWER], {"system_prompt": [{"text": "Be brief."}], "prompt": "Where?"}, []),
        (str([ANSWER]), {"system": float("nan"), "prompt": str([SYSTEM, QUESTION])}, []),
        (ANSWER, {"prompt": "Not this."}, [[SYSTEM], "Where?"]),
        ("At the mill.", {}, [[SYSTEM, QUESTION]]),
        ([SYSTEM, QUESTION, ANSWER], {}, ["Where?\n"]),
        ([QUESTION, ANSWER], {}, [[SYSTEM, QUESTION]]),
        ({"messages": [QUESTION, ANSWER], "system": "Be brief.", "contexts": ["No."]}, {}, []),
    ],
)
def test_the_fields_beside_a_chat_are_joined_to_it_once(value, row, contexts):
    assert chat.read(chat.as_json(value, row, contexts)).messages == [SYSTEM, QUESTION, ANSWER]


def test_the_assistants_turns_in_a_prompt_are_not_scored():
    whole = chat.read(chat.as_json([ANSWER], {"prompt": [QUESTION, ANSWER, QUESTION]}))
    assert whole.replies == {3: "At the mill."}


@pytest.mark.parametrize(
    "tools", [[{"name": "f", "x": None}], '[{"name": "f"}]', ['{"name": "f"}'], "{'name': 'f'}"]
)
def test_tools(tools):
    assert chat.read(chat.as_json([QUESTION, ANSWER], {"tools": tools})).tools() == [{"name": "f"}]


@pytest.mark.parametrize(
    "text",
    ["[1] A note", '[{"name": "Ana", "role": "user"}]', '[{"from": "a", "value": "1"}]', "[]", ""],
)
def test_other_texts_are_no_chats(text):
    assert not chat.is_chat(text)


@pytest.mark.parametrize("text", [json.dumps([QUESTION, ANSWER])[:-9], "[{'role': 'user', 'con"])
def test_a_chat_that_is_cut_short_is_a_bad_chat(text):
    assert chat.is_chat(text)
    with pytest.raises(ValueError, match="list of messages"):
        chat.read(text)


def test_a_chat_in_columns_or_of_encoded_messages_is_never_a_plain_text():
    columns = {"role": ["user", "assistant"], "content": ["Hola", "Buenas"]}
    encoded = [json.dumps({"role": "user", "content": "Hola"})]
    for value in (columns, encoded):
        assert chat.is_chat(json.dumps(value)) and chat.is_chat(repr(value))
