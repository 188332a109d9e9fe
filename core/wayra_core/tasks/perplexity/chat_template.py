"""Compiles a checkpoint's chat template, and finds the strings at which it may cut a message.

A chat template is Jinja code that turns a list of messages into the string that a model reads. Some
cut a reply, for instance to drop the reasoning before `</think>`. Perplexity scores only the
replies, so it must know those *separators* to find what is left of each in the rendered string.
"""

import json
import re
from collections.abc import Iterator
from datetime import date
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from wayra.protocol.errors import InputError
from wayra.protocol.perplexity import NO_TEMPLATE
from wayra_core.manifest import ModelSpec

_FIXED_DATE = date(2024, 7, 26)
"""Some templates print today's date, and a score must not change with it."""
_GENERATION_TAG = re.compile(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})")
_CUTTING_METHODS = (
    *("split", "rsplit", "partition", "rpartition", "find", "rfind", "index", "rindex"),
    *("startswith", "endswith", "removeprefix", "removesuffix"),
)
_TAG = re.compile(r"[^\w\s]\S+[^\w\s]")
"""A string such as "</think>" or "[/THINK]", which a template may keep in a variable."""


class ChatTemplate:
    """A model's template, in a sandbox with the names that transformers gives a template."""

    def __init__(self, spec: ModelSpec) -> None:
        if spec.chat_template is None:
            raise InputError(f"{spec.name} {NO_TEMPLATE}")
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        template_globals: dict[str, Any] = {
            "raise_exception": _raise_exception,
            "strftime_now": _FIXED_DATE.strftime,
            "documents": None,
            "add_generation_prompt": False,
            **spec.special_tokens,
        }
        self.source = _GENERATION_TAG.sub(_as_plain_jinja, spec.chat_template)
        try:
            tree = environment.parse(self.source)
            self._compiled = environment.from_string(self.source, template_globals)
        except TemplateError as error:
            raise InputError(f"the chat template of {spec.name} is broken: {error}") from None
        self.shows_tools = any(name.name == "tools" for name in tree.find_all(nodes.Name))
        """Whether the template uses the variable `tools`, the tools that a chat may call."""
        self.separators = set(_separators(tree))
        """The strings that the template may look for in a message, as Qwen3's does </think>."""

    def render(self, messages: list[Any], tools: list[Any] | None) -> str:
        return self._compiled.render(messages=messages, tools=tools)


def _separators(tree: nodes.Template) -> Iterator[str]:
    """Yield the strings that look like tags, and those given to a method such as `split`."""
    yield from (text.strip() for text in _strings(tree) if _TAG.fullmatch(text.strip()))
    variables = set()
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Getattr) and call.node.attr in _CUTTING_METHODS:
            for argument in call.args:
                yield from _strings(argument)
                if isinstance(argument, nodes.Name):
                    variables.add(argument.name)
    for assignment in tree.find_all(nodes.Assign):
        if isinstance(assignment.target, nodes.Name) and assignment.target.name in variables:
            yield from _strings(assignment.node)


def _strings(node: nodes.Node) -> Iterator[str]:
    for part in (node, *node.find_all(nodes.Const)):
        if isinstance(part, nodes.Const) and isinstance(part.value, str) and part.value:
            yield part.value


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
