"""Tokenizes chats through a checkpoint's chat template, and finds the assistant's tokens.

A template is Jinja code that turns a list of messages into one string. That poses two problems.
Perplexity scores only the assistant's replies, but the string does not say where they are. And a
special token that the template writes, such as `</s>`, must become that token, while the same
characters inside a message must stay ordinary text.

So the text of each message is wrapped in *marks*, which are reserved characters, before the
template sees it. In the rendered string, the marks show where each reply lies, and whatever is
outside them is the template's own. There, each special token is replaced with a *placeholder*,
which a copy of the tokenizer reads as one token. The marks are removed before tokenizing.
"""

import json
import re
from datetime import date
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from tokenizers import AddedToken, Tokenizer

from wayra.protocol import chat
from wayra.protocol.errors import InputError
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import tokens

# Unicode keeps these characters for a program's own use.
_BEGIN_REPLY = "\ufdd0"
_BEGIN_OTHER = "\ufdd1"  # before any of the caller's text that is not the assistant's reply
_END = "\ufdd2"
_PLACEHOLDER_EDGE = "\ufdd3"
_MARK = re.compile(f"([{_BEGIN_REPLY}{_BEGIN_OTHER}{_END}])")
_REPLACE_RESERVED = str.maketrans(
    dict.fromkeys((_BEGIN_REPLY, _BEGIN_OTHER, _END, _PLACEHOLDER_EDGE), "\ufffd")
)
"""This is applied to the caller's text, so that it can't hold a mark or a placeholder."""

_FIXED_DATE = date(2024, 7, 26)
"""Some templates print today's date, and a score must not change with it."""
_GENERATION_TAG = re.compile(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})")


class ChatEncoder:
    """Tokenizes chats for one model.

    The template and the tokenizer's copy are made on first use, since most requests have no chats.
    If two threads both make one, the results are equal, so either can be kept.
    """

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._spec = spec
        self._plain_tokenizer = tokenizer
        added_tokens = tokenizer.get_added_tokens_decoder()
        self._special_tokens = {
            token_id: token for token_id, token in added_tokens.items() if token.special
        }
        self._special_id_by_text = {
            token.content.removesuffix(tokens.SPECIAL_PIECE_SUFFIX): token_id
            for token_id, token in self._special_tokens.items()
        }
        self._special_pattern = _match_any(list(self._special_id_by_text))
        # A template may cut a message at an added token, as Qwen3's does at </think>.
        self._tag_pattern = _match_any(
            [token.content for token in added_tokens.values() if not token.special]
        )

    def encode(self, chats: list[str]) -> tuple[tokens.Tokens, Array, Array]:
        """Tokenize chats, each of which is a JSON list of messages.

        Returns the tokens, whether each token is part of a reply, and the number of bytes of a
        reply that each token adds.
        """
        rendered = [self._render(index, chat_json) for index, chat_json in enumerate(chats)]
        tokenizer, model_ids = self._placeholder_tokenizer
        encoded = tokens.encode(tokenizer, [text for text, _ in rendered], spans=True)

        is_reply = np.zeros(len(encoded.ids), bool)
        reply_bytes = np.zeros(len(encoded.ids), np.int64)
        for (text, character_is_reply), start, length in zip(
            rendered, encoded.starts, encoded.lengths, strict=True
        ):
            chat_tokens = slice(start, start + length)
            # Entry `i` is the number of bytes of replies that come before character `i`.
            bytes_before = np.concatenate([[0], (_utf8_sizes(text) * character_is_reply).cumsum()])
            at_token_start, at_token_end = bytes_before[encoded.spans[chat_tokens].T]
            is_reply[chat_tokens] = at_token_end > at_token_start
            # Tokens that make up one character share its span, and its bytes must count once.
            reply_bytes[chat_tokens] = np.diff(at_token_end, prepend=0)
        model_tokens = tokens.Tokens(model_ids[encoded.ids], encoded.lengths, encoded.spans)
        return model_tokens, is_reply, reply_bytes

    def _render(self, index: int, chat_json: str) -> tuple[str, Array]:
        """Return one chat as the string to tokenize, and whether each character is in a reply."""
        template = self._template
        try:
            messages = chat.messages(chat_json)
        except ValueError as error:
            raise InputError(str(error), index) from None
        if not any(message["role"] == chat.ASSISTANT for message in messages):
            raise InputError("the chat has no assistant's turn to score", index)
        try:
            marked = template.render(messages=list(map(self._mark_message, messages)))
            marked.encode()  # raises on a lone surrogate, which the tokenizer can't take
        except Exception as error:  # the template's own code, on a caller's messages
            raise InputError(f"the chat template refuses it: {error!s:.200}", index) from None

        # Splitting gives marks and parts in turn. The mark before a part says whose text it is.
        marks_and_parts = [_END, *_MARK.split(marked)]
        marks, parts = marks_and_parts[::2], marks_and_parts[1::2]
        for number, mark in enumerate(marks):
            if mark == _END:
                parts[number] = self._special_pattern.sub(self._placeholder_for, parts[number])
        part_is_reply = [mark == _BEGIN_REPLY for mark in marks]
        return "".join(parts), np.repeat(part_is_reply, list(map(len, parts)))

    def _placeholder_for(self, special_token: re.Match[str]) -> str:
        return _placeholder(self._special_id_by_text[special_token[0]])

    def _mark_message(self, message: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of the message with marks around its content.

        Each stretch between tags is marked by itself, so that its marks survive a cut at a tag.
        The marks go inside the outer white space, which a template may trim.
        """
        begin = _BEGIN_REPLY if message["role"] == chat.ASSISTANT else _BEGIN_OTHER
        parts = self._tag_pattern.split(message["content"].translate(_REPLACE_RESERVED))
        for number in range(0, len(parts), 2):  # the odd parts are the tags
            stripped = parts[number].strip()
            if stripped:
                parts[number] = parts[number].replace(stripped, f"{begin}{stripped}{_END}", 1)
        return {**self._escape_special_tokens(message), "content": "".join(parts)}

    def _escape_special_tokens(self, value: Any) -> Any:
        """Mark the special tokens in any JSON value, such as a tool's arguments, as plain text."""
        escape = self._escape_special_tokens
        if isinstance(value, str):
            text = value.translate(_REPLACE_RESERVED)
            return self._special_pattern.sub(rf"{_BEGIN_OTHER}\1{_END}", text)
        if isinstance(value, dict):
            return {escape(key): escape(member) for key, member in value.items()}
        if isinstance(value, list):
            return list(map(escape, value))
        return value

    @cached_property
    def _template(self) -> Any:
        """The compiled template, in a sandbox with the names that transformers gives a template."""
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        spec = self._spec
        if spec.chat_template is None:
            raise InputError(
                f"{spec.name} has no chat template, or was built before Wayra kept those; chats "
                "need an instruction-tuned model, such as HuggingFaceTB/SmolLM2-135M-Instruct"
            )
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        template_globals: dict[str, Any] = {
            "raise_exception": _raise_exception,
            "strftime_now": _FIXED_DATE.strftime,
            "tools": None,
            "documents": None,
            "add_generation_prompt": False,
            **spec.special_tokens,
        }
        source = _GENERATION_TAG.sub(_as_plain_jinja, spec.chat_template)
        try:
            return environment.from_string(source, template_globals)
        except TemplateError as error:
            raise InputError(f"the chat template of {spec.name} is broken: {error}") from None

    @cached_property
    def _placeholder_tokenizer(self) -> tuple[Tokenizer, Array]:
        """A copy of the tokenizer that knows the placeholders, and the model's id for each id."""
        tokenizer = Tokenizer.from_str(self._plain_tokenizer.to_str())
        tokenizer.encode_special_tokens = True  # which means: read their strings as ordinary text
        placeholders = [
            AddedToken(
                _placeholder(token_id), lstrip=token.lstrip, rstrip=token.rstrip, normalized=False
            )
            for token_id, token in self._special_tokens.items()
        ]
        tokenizer.add_tokens(placeholders)
        model_ids = np.arange(max(tokenizer.get_vocab().values()) + 1, dtype=np.int32)
        for token_id in self._special_tokens:
            model_ids[tokenizer.token_to_id(_placeholder(token_id))] = token_id
        return tokenizer, model_ids


def _placeholder(token_id: int) -> str:
    return f"{_PLACEHOLDER_EDGE}{token_id}{_PLACEHOLDER_EDGE}"


def _match_any(strings: list[str]) -> re.Pattern[str]:
    """Compile a pattern that captures the longest of these strings. Blank ones are left out."""
    longest_first = sorted(filter(str.strip, strings), key=len, reverse=True)
    if not longest_first:
        return re.compile("((?!))")  # which never matches
    return re.compile(f"({'|'.join(map(re.escape, longest_first))})")


def _utf8_sizes(text: str) -> Array:
    """Return the number of bytes in each character."""
    data = np.frombuffer(text.encode(), np.uint8)
    character_starts = np.flatnonzero((data & 0xC0) != 0x80)  # 0b10xxxxxx continues a character
    return np.diff(character_starts, append=len(data))


def _as_plain_jinja(tag: re.Match[str]) -> str:
    """Turn transformers' own `{% generation %}` tag, or its end, into an `if` that always holds."""
    opening, is_end, closing = tag.groups()
    statement = "endif" if is_end else "if true"
    return f"{opening} {statement} {closing}"


def _to_json(value: Any, **options: Any) -> str:
    options.setdefault("ensure_ascii", False)
    return json.dumps(value, **options)


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)
