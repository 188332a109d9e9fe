"""Tokenizes chats through a checkpoint's chat template, and finds the assistant's tokens.

A template is Jinja code that turns a list of messages into one string. That poses two problems.
Perplexity scores only the assistant's replies, but the string does not say where they are. And a
special token that the template writes, such as `</s>`, must become that token, while the same
characters inside a message must stay ordinary text.

`reply_marks` solves the first. For the second, each special token in the caller's text is broken up
with a reserved character. Those that are whole in the rendered string are the template's own, and
each is replaced with a *placeholder*, which a copy of the tokenizer reads as one token.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import compress, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from tokenizers import AddedToken, Tokenizer

from wayra.protocol import chat
from wayra.protocol.errors import InputError
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import tokens
from wayra_core.tasks.perplexity import reply_marks

if TYPE_CHECKING:
    from wayra_core.tasks.perplexity.chat_template import ChatTemplate

# Unicode keeps these characters for a program's own use.
_ESCAPE = "\ufdd1"
_PLACEHOLDER_EDGE = "\ufdd3"
_RESERVED = re.compile(f"[{_ESCAPE}{_PLACEHOLDER_EDGE}{reply_marks.RESERVED}]")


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
        special_texts = filter(str.strip, self._special_id_by_text)
        self._special_pattern = re.compile(f"{_any_of(special_texts)}(?!{_ESCAPE})")
        self._other_added_tokens = [
            token.content for token in added_tokens.values() if not token.special
        ]

    def encode(self, chats: list[str]) -> tuple[tokens.Tokens, Array, Array, list[list[str]]]:
        """Tokenize chats, each of which is a text that `chat.read` takes.

        Returns the tokens, whether each token is part of a reply, the number of bytes of a reply
        that each token adds, and each chat's replies as the template has left them.
        """
        rendered = [self._render(index, chat_json) for index, chat_json in enumerate(chats)]
        tokenizer, model_ids = self._placeholder_tokenizer
        encoded = tokens.encode(tokenizer, [text for text, *_ in rendered], spans=True)

        is_reply = np.zeros(len(encoded.ids), bool)
        reply_bytes = np.zeros(len(encoded.ids), np.int64)
        for (text, character_is_reply, _), start, length in zip(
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
        return model_tokens, is_reply, reply_bytes, [replies for *_, replies in rendered]

    def _render(self, index: int, chat_json: str) -> tuple[str, Array, list[str]]:
        """Return the string to tokenize, whether each character is in a reply, and the replies."""
        template = self._template
        try:
            whole_chat = chat.read(chat_json)
            tools = whole_chat.tools() if template.shows_tools else None
        except (ValueError, RecursionError) as error:
            raise InputError(str(error), index) from None
        if not whole_chat.replies:
            raise InputError("the chat has no assistant's turn to score", index)
        marks = reply_marks.ReplyMarks(*self._reply_patterns)
        try:
            messages = self._escape(whole_chat.messages)
            for number in whole_chat.replies:
                messages[number]["content"] = marks.mark(messages[number]["content"])
            rendered = template.render(messages, self._escape(tools))
            rendered.encode()  # raises on a lone surrogate, which the tokenizer can't take
            parts = marks.split(rendered)
        except Exception as error:  # the template's own code, on a caller's messages
            raise InputError(f"the chat template refuses it: {error!s:.200}", index) from None

        texts = []
        flags = []
        for is_reply, run in groupby(filter(itemgetter(0), parts), itemgetter(1)):
            text = "".join(part for part, _ in run)
            if not is_reply:
                text = self._special_pattern.sub(self._placeholder_for, text)
            texts.append(text.replace(_ESCAPE, ""))
            flags.append(is_reply)
        character_is_reply = np.array(flags, bool).repeat(list(map(len, texts)))
        return "".join(texts), character_is_reply, list(compress(texts, flags))

    def _placeholder_for(self, special_token: re.Match[str]) -> str:
        return _placeholder(self._special_id_by_text[special_token[0]])

    def _escape(self, value: Any) -> Any:
        """Return a copy of any JSON value in which no string has a special token or a mark."""
        if isinstance(value, str):
            return self._special_pattern.sub(_broken_up, _RESERVED.sub("\ufffd", value))
        if isinstance(value, dict):
            return {self._escape(key): self._escape(member) for key, member in value.items()}
        if isinstance(value, list):
            return list(map(self._escape, value))
        return value

    @cached_property
    def _template(self) -> "ChatTemplate":
        from wayra_core.tasks.perplexity.chat_template import ChatTemplate  # It imports Jinja.

        return ChatTemplate(self._spec)

    @cached_property
    def _reply_patterns(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """The arguments of `ReplyMarks`.

        An added token is the template's only if the template names it. Gemma's tokenizer has added
        tokens for HTML, such as <table>, which are words like any others.
        """
        template = self._template
        named = (token for token in self._other_added_tokens if token in template.source)
        template_tokens = list(filter(str.strip, named))
        separators = _any_of({*template.separators, *template_tokens})
        return re.compile(separators), re.compile(_any_of(template_tokens))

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


def _broken_up(special_token: re.Match[str]) -> str:
    return "".join(character + _ESCAPE for character in special_token[0])


def _any_of(strings: Iterable[str]) -> str:
    """Return a pattern that captures the longest of these strings."""
    longest_first = sorted(strings, key=len, reverse=True)
    if not longest_first:
        return "((?!))"  # which never matches
    return f"({'|'.join(map(re.escape, longest_first))})"


def _utf8_sizes(text: str) -> Array:
    """Return the number of bytes in each character."""
    data = np.frombuffer(text.encode(), np.uint8)
    character_starts = np.flatnonzero((data & 0xC0) != 0x80)  # 0b10xxxxxx continues a character
    return np.diff(character_starts, append=len(data))
