"""Rewrites a source's JSON records and Markdown tables as sentences, since models misread both.

For example, `{"name": "Sol", "stars": 4, "wifi": true, "parking": false}` becomes:

    name: Sol, stars: 4.
    Sol has wifi.
    Sol has no parking.

A table's row is treated as a record whose keys are the column names. All other text stays as it
is. Each sentence remembers the characters that it was made from, so that evidence which is found
in the rewritten text can be quoted from the source itself.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from wayra.protocol.schema import Span
from wayra_core.tasks.grounding import markdown

_RECORD_START = re.compile(r"""(?:^[ \t]*+|(?<=: ))((?:\[\s*+)?\{\s*+["'])""", re.MULTILINE)
"""Captures the opening of an object, or of a list of them, at a line's start or after a colon."""
_JSON_TOKEN = re.compile(
    r"""[\s,]*+(?:(?P<bracket>[][{}])"""
    r"""|(?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')(?P<colon>\s*+:)?"""
    r"|(?P<literal>-?\d[\d.eE+-]*+|[Tt]rue|[Ff]alse|null|None|NaN))"
)
"""Matches the next token of JSON, or of a dict as Python prints it."""
_TABLE_ROW = r"[^|\n]*+\|.*+"
_TABLE = re.compile(rf"^{_TABLE_ROW}\n[ \t:|]*+-[ \t:|-]*+\r?(?:\n{_TABLE_ROW})++", re.MULTILINE)
_WORD_BOUNDARY_IN_KEY = re.compile(r"_|(?<=[a-z]{2})(?=[A-Z][a-z])")
"""Matches between the words of `snake_case` and `camelCase`."""

_TRUE_VALUES = ("true", "yes", "sí", "sim")
_FALSE_VALUES = ("false", "no", "não")
_NULL_LITERALS = ("null", "None", "NaN")
_NAME_KEYS = ("name", "title", "nombre", "nome", "título")

_MAX_VALUE_CHARACTERS = 100
"""A longer value is taken to be prose, and stands by itself."""
_MAX_LABEL_CHARACTERS = 100
"""Keys and names are cut to this length, since many sentences may repeat them."""
_MAX_NESTING_DEPTH = 32


class _Field(NamedTuple):
    """A key with a value that is no object or list, and their span in the source."""

    key: str
    value: str
    span: Span


class _Sentence(NamedTuple):
    """A written sentence, and the span of the source that it was made from."""

    text: str
    span: Span


class _Rewrite(NamedTuple):
    """The span of a record or a table's row, and the sentences that take its place."""

    span: Span
    sentences: list[_Sentence]


class _Segment(NamedTuple):
    """The origin of one stretch of the rewritten text."""

    span: Span
    is_verbatim: bool


@dataclass
class _Container:
    """A JSON object or list."""

    key: str
    """The key that it stands under in its parent."""
    parent: "_Container | None"
    is_list: bool
    name: str = ""
    """The value of its "name" or "title" field, if it has one."""
    fields: list[_Field] = field(default_factory=list)

    def subject(self) -> str:
        """Return its own name, or else that of the nearest named container around it."""
        if self.name or self.parent is None:
            return self.name
        return self.parent.subject()


class RenderedSource:
    """A source with its records and tables rewritten. `text` is what a model reads."""

    def __init__(self, source: str) -> None:
        self._segments: list[_Segment] = []
        self._segment_offsets = [0]
        """Where each segment begins in `text`, and then the end of `text`."""
        pieces = []

        def append(text: str, segment: _Segment) -> None:
            if text:
                pieces.append(text)
                self._segments.append(segment)
                self._segment_offsets.append(self._segment_offsets[-1] + len(text))

        position = 0
        for (start, end), sentences in _rewrites(source):
            append(source[position:start], _Segment((position, start), is_verbatim=True))
            for sentence in sentences:
                append(f"{sentence.text}\n", _Segment(sentence.span, is_verbatim=False))
            position = end
        append(source[position:], _Segment((position, len(source)), is_verbatim=True))
        self.text = "".join(pieces)

    def original_span(self, span: Span) -> Span:
        """Return the span of the source that covers all that a span of `text` was made from."""
        first_segment = bisect_right(self._segment_offsets, span[0]) - 1
        stop_segment = bisect_left(self._segment_offsets, span[1])
        positions = []
        for index in range(first_segment, stop_segment):
            (start, end), is_verbatim = self._segments[index]
            if is_verbatim:
                shift = start - self._segment_offsets[index]
                positions += [max(span[0] + shift, start), min(span[1] + shift, end)]
            else:
                positions += [start, end]
        return min(positions, default=0), max(positions, default=0)


def _rewrites(source: str) -> Iterator[_Rewrite]:
    """Yield the source's records, and the rows of the tables between them, in order."""
    prose_start = 0  # the end of the last record
    if "{" in source:  # which is far quicker than the pattern
        search_start = 0
        while opening := _RECORD_START.search(source, search_start):
            start = opening.start(1)
            containers, end = _parse_record(source, start)
            if containers:
                yield from _table_rewrites(source, prose_start, start)
                sentences = []
                for container in containers:
                    sentences += _describe_container(container)
                yield _Rewrite((start, end), sentences)
                prose_start = end
            search_start = max(end, opening.end())
    yield from _table_rewrites(source, prose_start, len(source))


def _table_rewrites(source: str, start: int, end: int) -> Iterator[_Rewrite]:
    """Yield the rows of the tables in `source[start:end]`. A row's first cell is its subject."""
    if "|" not in source[start:end]:  # which is far quicker than the pattern
        return
    for table in _TABLE.finditer(source, start, end):
        for row in markdown.parse_blocks(table[0]):
            if row.cells:
                span = (table.start() + row.start, table.start() + row.end)
                fields = [_Field(column, cell, span) for column, cell in row.cells]
                yield _Rewrite(span, _describe(fields, subject=fields[0].value, topic=""))


def _parse_record(source: str, position: int) -> tuple[list[_Container], int]:
    """Parse the record that opens here. Return its containers that have fields, and its end.

    The parser takes as much as is well-formed, since a retrieved chunk may end inside a record.
    """
    containers: list[_Container] = []
    stack: list[_Container] = []
    last_key, last_key_start = "", position
    while (token := _JSON_TOKEN.match(source, position)) and len(stack) < _MAX_NESTING_DEPTH:
        bracket, string, colon, literal = token.groups()
        position = token.end()
        if bracket in ("]", "}"):
            stack.pop()
            if not stack:
                break
        elif colon:
            last_key = _WORD_BOUNDARY_IN_KEY.sub(" ", _unquote(string))[:_MAX_LABEL_CHARACTERS]
            last_key_start = token.start("string")
        elif bracket:
            parent = stack[-1] if stack else None
            key = parent.key if parent is not None and parent.is_list else last_key
            container = _Container(key, parent, is_list=bracket == "[")
            stack.append(container)
            containers.append(container)
        elif literal not in _NULL_LITERALS:
            container = stack[-1]
            value = literal or _unquote(string)
            if container.is_list:
                value_start = token.start("literal" if literal else "string")
                container.fields.append(_Field("", value, (value_start, position)))
            else:
                container.fields.append(_Field(last_key, value, (last_key_start, position)))
                if last_key.lower() in _NAME_KEYS:
                    container.name = value[:_MAX_LABEL_CHARACTERS]
    return [container for container in containers if container.fields], position


def _unquote(string: str) -> str:
    """Remove a string's quotes, and decode its escapes if it is valid JSON."""
    if "\\" in string:
        with suppress(ValueError):
            decoded = str(json.loads(string, strict=False))
            return decoded.encode(errors="replace").decode()  # without lone surrogates
    return string[1:-1]


def _describe_container(container: _Container) -> list[_Sentence]:
    """Write an object's or a list's own fields. Without a name, its key says what it is about."""
    topic = "" if container.name else container.key
    return _describe(container.fields, container.subject(), topic)


def _describe(fields: list[_Field], subject: str, topic: str) -> list[_Sentence]:
    """Write fields as sentences: the long values, the other values, the true flags, the false ones.

    `subject` is the name of the record, and `topic` says which part of it the fields belong to.
    Either may be empty. The short values share one sentence, so that a model does not take another
    record's values for them.
    """
    sentences = []
    values, true_flags, false_flags = [], [], []
    for entry in fields:
        if len(entry.value) > _MAX_VALUE_CHARACTERS:
            sentences.append(_Sentence(entry.value, entry.span))
        elif entry.key and entry.value.lower() in _TRUE_VALUES:
            true_flags.append(entry)
        elif entry.key and entry.value.lower() in _FALSE_VALUES:
            false_flags.append(entry)
        else:
            values.append(entry)
            if entry.key and entry.value == "0":  # it may be a count, or a flag as SQL has it
                false_flags.append(entry)

    if values:
        text = ", ".join(f"{entry.key}: {entry.value}".removeprefix(": ") for entry in values)
        if topic:
            heading = f"{subject} {topic}".strip()
            text = f"{heading}: {text}"
        sentences.append(_sentence(text, values))
    for flags, negation in ((true_flags, ""), (false_flags, "no ")):
        if flags:
            features = ", ".join(negation + flag.key for flag in flags)
            text = f"{subject or 'It'} has {features}"
            if topic:
                text += f" ({topic})"
            sentences.append(_sentence(text, flags))
    return sentences


def _sentence(text: str, fields: list[_Field]) -> _Sentence:
    """End the text with one full stop, and give it the span from its first field to its last."""
    return _Sentence(f"{text.rstrip('.')}.", (fields[0].span[0], fields[-1].span[1]))
