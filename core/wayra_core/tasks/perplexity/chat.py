"""Chats as tokens, through the checkpoint's template, and which of those are the assistant's.

What a message says is wrapped in marks before the template sees it. So its place is known
afterwards, and only the template's own special tokens are read as such.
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

_REPLY, _OTHER, _END, _SPECIAL = _MARKS = "\ufdd0\ufdd1\ufdd2\ufdd3"
"""Unicode keeps these for a program's own use."""
_UNMARKED = str.maketrans(dict.fromkeys(_MARKS, "\ufffd"))
_TODAY = date(2024, 7, 26)  # some templates print the date, and a score must not change with it
_GENERATION = re.compile(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})")


class Chats:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._spec, self._plain = spec, tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self._special = {n: each for n, each in added.items() if each.special}
        self._ids = {
            each.content.removesuffix(tokens.HIDDEN): n for n, each in self._special.items()
        }
        self._special_pattern = _any_of(list(self._ids))
        # A template may cut a message at one of these, as Qwen3's does at </think>.
        self._tags = _any_of([each.content for each in added.values() if not each.special])

    def encode(self, texts: list[str]) -> tuple[tokens.Tokens, Array, Array]:
        """The tokens; whether each is the assistant's; and how many of its bytes each adds."""
        rendered = [self._render(index, text) for index, text in enumerate(texts)]
        tokenizer, real_ids = self._tokenizer
        found = tokens.encode(tokenizer, [text for text, _ in rendered], spans=True)
        own, sizes = np.zeros(len(found.ids), bool), np.zeros(len(found.ids), np.int64)
        for (text, replied), start, count in zip(
            rendered, found.starts, found.lengths, strict=True
        ):
            data = np.frombuffer(text.encode(), np.uint8)
            widths = np.diff(np.flatnonzero(data & 0xC0 != 0x80), append=len(data))
            before = np.concatenate([[0], (widths * replied).cumsum()])
            first, last = before[found.spans[start : start + count].T]
            own[start : start + count] = last > first
            sizes[start : start + count] = np.diff(last, prepend=0)
        return tokens.Tokens(real_ids[found.ids], found.lengths, found.spans), own, sizes

    def _render(self, index: int, text: str) -> tuple[str, Array]:
        """The chat as the model reads it, and whether each character is the assistant's."""
        template = self._template
        try:
            messages = chat.messages(text)
        except ValueError as error:
            raise InputError(str(error), index) from None
        if not any(each["role"] == chat.ASSISTANT for each in messages):
            raise InputError("the chat has no assistant's turn to score", index)
        try:
            marked = template.render(messages=list(map(self._marked, messages)))
            marked.encode()
        except Exception as error:  # the template's own code, on a caller's messages
            raise InputError(f"the chat template refuses it: {error!s:.200}", index) from None
        first, *rest = re.split(f"([{_REPLY}{_OTHER}{_END}])", marked)
        kinds, parts = [_END, *rest[::2]], [first, *rest[1::2]]
        parts = [
            self._special_pattern.sub(lambda at: _stand_in(self._ids[at[0]]), part)
            if kind == _END
            else part
            for kind, part in zip(kinds, parts, strict=True)
        ]
        return "".join(parts), np.repeat([kind == _REPLY for kind in kinds], list(map(len, parts)))

    def _marked(self, message: dict[str, Any]) -> dict[str, Any]:
        """Marks go inside the outer white space, which a template may trim."""
        mark = _REPLY if message["role"] == chat.ASSISTANT else _OTHER
        pieces = self._tags.split(message["content"].translate(_UNMARKED))
        for number, piece in list(enumerate(pieces))[::2]:
            if core := piece.strip():
                pieces[number] = piece.replace(core, f"{mark}{core}{_END}", 1)
        return {**self._guarded(message), "content": "".join(pieces)}

    def _guarded(self, value: Any) -> Any:
        """Special tokens stay text in a message's other values too, such as a tool's arguments."""
        if isinstance(value, str):
            return self._special_pattern.sub(rf"{_OTHER}\1{_END}", value.translate(_UNMARKED))
        if isinstance(value, dict):
            return {self._guarded(key): self._guarded(each) for key, each in value.items()}
        return list(map(self._guarded, value)) if isinstance(value, list) else value

    @cached_property
    def _template(self) -> Any:
        """With what transformers gives a template."""
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        spec = self._spec
        if spec.chat_template is None:
            raise InputError(
                f"{spec.name} has no chat template, or was built before Wayra kept those; chats "
                "need an instruction-tuned model, such as HuggingFaceTB/SmolLM2-135M-Instruct"
            )
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False} | how)
        names: dict[str, Any] = {"raise_exception": _refuse, "strftime_now": _TODAY.strftime}
        names |= {"tools": None, "documents": None, "add_generation_prompt": False}
        names |= spec.special_tokens
        source = _GENERATION.sub(
            lambda at: f"{at[1]} {'endif' if at[2] else 'if true'} {at[3]}", spec.chat_template
        )
        try:
            return jinja.from_string(source, names)
        except TemplateError as error:
            raise InputError(f"the chat template of {spec.name} is broken: {error}") from None

    @cached_property
    def _tokenizer(self) -> tuple[Tokenizer, Array]:
        """A copy that knows each special token by its stand-in; and each of its ids' real one."""
        copy = Tokenizer.from_str(self._plain.to_str())
        copy.encode_special_tokens = True
        copy.add_tokens(
            [
                AddedToken(_stand_in(n), lstrip=each.lstrip, rstrip=each.rstrip, normalized=False)
                for n, each in self._special.items()
            ]
        )
        real = np.arange(max(copy.get_vocab().values()) + 1, dtype=np.int32)
        real[[copy.token_to_id(_stand_in(n)) for n in self._special]] = list(self._special)
        return copy, real


def _stand_in(special: int) -> str:
    return f"{_SPECIAL}{special}{_SPECIAL}"


def _any_of(strings: list[str]) -> re.Pattern[str]:
    longest_first = sorted(filter(str.strip, strings), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
