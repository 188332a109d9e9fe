"""A source's JSON records and Markdown tables as statements, since models misread both."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from wayra.protocol.schema import Span
from wayra_core.tasks.grounding import markdown

_RECORD = re.compile(r"""(?:^[ \t]*+|(?<=: ))((?:\[\s*+)?\{\s*+["'])""", re.MULTILINE)
_TOKEN = re.compile(  # of JSON, or of a dict as Python prints it
    r"""[\s,]*+(?:([][{}])|("(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')(\s*+:)?"""
    r"|(-?\d[\d.eE+-]*+|[Tt]rue|[Ff]alse|null|None|NaN))"
)
_ROW = r"[^|\n]*+\|.*+"
_TABLE = re.compile(rf"^{_ROW}\n[ \t:|]*+-[ \t:|-]*+\r?(?:\n{_ROW})++", re.MULTILINE)
_WORD_EDGE = re.compile(r"_|(?<=[a-z]{2})(?=[A-Z][a-z])")
_TRUTH = dict.fromkeys(("true", "yes", "sí", "sim"), True)
_TRUTH |= dict.fromkeys(("false", "no", "não"), False)
_NAMES = ("name", "title", "nombre", "nome", "título")
_PROSE = 100  # characters, past which a value is sentences of its own
_DEEPEST, _LONGEST_TITLE = 32, 100


class _Field(NamedTuple):
    key: str
    value: str
    span: Span


@dataclass
class _Object:
    key: str
    parent: "_Object | None"
    is_list: bool
    name: str = ""
    fields: list[_Field] = field(default_factory=list)

    def lineage(self) -> tuple[str, str]:
        """The name of the record that it is part of, and the key that it stands under."""
        name = self.name or (self.parent.lineage()[0] if self.parent else "")
        return name, "" if self.name else self.key


class Rendered:
    """`text` is what a model reads. Prose stays as it is."""

    def __init__(self, source: str) -> None:
        self._parts: list[tuple[Span, bool]] = []
        self._starts, pieces, done = [0], [], 0
        for (start, end), statements in (*_structures(source), ((len(source),) * 2, [])):
            for text, span, verbatim in (
                (source[done:start], (done, start), True),
                *((f"{text}\n", span, False) for text, span in statements),
            ):
                if text:
                    pieces.append(text)
                    self._parts.append((span, verbatim))
                    self._starts.append(self._starts[-1] + len(text))
            done = end
        self.text = "".join(pieces)

    def original(self, span: Span) -> Span:
        """The characters of the source that a span of `text` was made from."""
        places = []
        for part in range(
            bisect_right(self._starts, span[0]) - 1, bisect_left(self._starts, span[1])
        ):
            (start, end), verbatim = self._parts[part]
            shift = start - self._starts[part]
            places += (
                [max(span[0] + shift, start), min(span[1] + shift, end)]
                if verbatim
                else [start, end]
            )
        return min(places, default=0), max(places, default=0)


_Statements = list[tuple[str, Span]]


def _structures(source: str) -> Iterator[tuple[Span, _Statements]]:
    done = prose = 0
    braces = "{" in source
    while braces and (found := _RECORD.search(source, done)):
        objects, end = _objects(source, found.start(1))
        if objects:
            yield from _tables(source, prose, found.start(1))
            yield (found.start(1), prose := end), [s for each in objects for s in _of_object(each)]
        done = max(end, found.end())
    yield from _tables(source, prose, len(source))


def _tables(source: str, start: int, end: int) -> Iterator[tuple[Span, _Statements]]:
    for table in _TABLE.finditer(source, start, end) if "|" in source[start:end] else ():
        for row in markdown.blocks(table[0]):
            if row.cells:
                span = table.start() + row.start, table.start() + row.end
                fields = [_Field(name, cell, span) for name, cell in row.cells]
                yield span, list(_statements(fields[0].value, "", fields))


def _objects(source: str, at: int) -> tuple[list[_Object], int]:
    """Those of the record that starts here, as far as it is one: a retrieved chunk may cut it."""
    found: list[_Object] = []
    stack: list[_Object] = []
    key, key_start = "", at
    while (token := _TOKEN.match(source, at)) and len(stack) < _DEEPEST:
        bracket, string, colon, literal = token.groups()
        at = token.end()
        if bracket in ("]", "}"):
            stack.pop()
            if not stack:
                break
        elif colon:
            key, key_start = _WORD_EDGE.sub(" ", _decoded(string))[:_LONGEST_TITLE], token.start(2)
        else:
            own = stack[-1].key if stack and stack[-1].is_list else key
            if bracket:
                stack.append(_Object(own, stack[-1] if stack else None, bracket == "["))
                found.append(stack[-1])
            elif literal not in ("null", "None", "NaN"):
                value = literal or _decoded(string)
                start = token.start(4 if literal else 2) if stack[-1].is_list else key_start
                stack[-1].fields.append(_Field(own, value, (start, at)))
                if own.lower() in _NAMES and not stack[-1].is_list:
                    stack[-1].name = value[:_LONGEST_TITLE]
    return [each for each in found if each.fields], at


def _decoded(string: str) -> str:
    if "\\" in string:
        with suppress(ValueError):
            return str(json.loads(string, strict=False)).encode(errors="replace").decode()
    return string[1:-1]


def _of_object(record: _Object) -> Iterator[tuple[str, Span]]:
    fields = [each._replace(key="") if record.is_list else each for each in record.fields]
    return _statements(*record.lineage(), fields)


def _statements(name: str, topic: str, fields: list[_Field]) -> Iterator[tuple[str, Span]]:
    """Its values in one sentence, so that no other record's are taken for them; then its flags."""
    groups: dict[bool | None, list[_Field]] = {None: [], True: [], False: []}
    for each in fields:
        if len(each.value) > _PROSE:
            yield each.value, each.span
        else:
            groups[_TRUTH.get(each.value.lower()) if each.key else None].append(each)
        if each.key and each.value == "0":  # a count, or a flag as SQL has it
            groups[False].append(each)
    for truth, group in groups.items():
        if truth is None:
            facts = ", ".join(f"{each.key}: {each.value}".removeprefix(": ") for each in group)
            text = f"{f'{name} {topic}'.strip()}: {facts}" if topic else facts
        else:
            facts = ", ".join(f"{'' if truth else 'no '}{each.key}" for each in group)
            text = f"{name or 'It'} has {facts}" + f" ({topic})" * bool(topic)
        if group:
            yield f"{text.rstrip('.')}.", (group[0].span[0], group[-1].span[1])
