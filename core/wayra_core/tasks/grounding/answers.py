"""Finds the part of an answer that is addressed to its reader, which is what a checker reads.

A model's reasoning, blocks of code, and citations of the sources' ids are left out. An answer that
is nothing but JSON is read as its values.
"""

import json
import re
from collections.abc import Collection, Iterator

from wayra.protocol.schema import Span
from wayra_core.tasks.grounding.edited import Edit, EditedText

_PARAGRAPH_BREAK = "\n\n"
_REASONING_TAG = re.compile(r"<(/?)(?:think|thinking|thought|reasoning)>", re.IGNORECASE)
_CODE_BLOCK = re.compile(
    r"^[ \t]*+(`{3,}+|~{3,}+) *+(?!(?:te?xt|plain(?:text)?|markdown|md)\b)[a-z]\S*+ *+\r?\n"
    r"(?s:.*?)(?:^[ \t]*+\1|\Z)",
    re.IGNORECASE | re.MULTILINE,
)
"""Matches a fenced block that names a programming language. Any other block may well hold prose."""
_BRACKETED = re.compile(r" ?[\[(【]([^][()【】\n]{1,200}+)[\])】](?!\()")
"""Captures the text between brackets of any kind, unless it is the text of a Markdown link."""

_JSON_OPENING = re.compile(r"\s*+(?:(?:```|~~~)(?:json)?\s*+)?(?=[\[{])", re.IGNORECASE)
_JSON_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<is_key>\s*+:)?|(?P<scalar>[-+.\w]++)|[][{}]'
)
_JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\.)++")
_MIN_WORDS_WITHOUT_LABEL = 4
"""A shorter value, such as 1952, means nothing without its key."""
_MAX_LABEL_CHARACTERS = 60


def read_answer(answer: str, source_ids: Collection[str]) -> tuple[EditedText, list[Span]]:
    """Return the text to check, and the spans of the answer's blocks of code."""
    reasoning = list(_reasoning_spans(answer))
    body_start = 0
    for start, end in reasoning:
        if not answer[body_start:start].strip():
            body_start = end
    if json_span := _json_span(answer, body_start):
        return EditedText(answer, _json_edits(answer, json_span)), []

    code = [match.span() for match in _CODE_BLOCK.finditer(answer, body_start)]
    edits = [Edit(start, end, _PARAGRAPH_BREAK) for start, end in (*reasoning, *code)]
    if source_ids:
        for match in _BRACKETED.finditer(answer):
            if all(name.strip() in source_ids for name in re.split("[,;]", match[1])):
                edits.append(Edit(*match.span(), ""))
    return EditedText(answer, edits), code


def _reasoning_spans(answer: str) -> Iterator[Span]:
    """Yield each block of reasoning, with its tags.

    Some chat templates put the opening tag in the prompt, so the first block may lack it. A block
    that is never closed counts only if it opens the answer, which was then cut off while reasoning.
    """
    opened_at = None
    for number, tag in enumerate(_REASONING_TAG.finditer(answer)):
        is_closing = bool(tag[1])
        if not is_closing and opened_at is None:
            opened_at = tag.start()
        elif is_closing and (opened_at is not None or number == 0):
            yield opened_at or 0, tag.end()
            opened_at = None
    if opened_at is not None and not answer[:opened_at].strip():
        yield opened_at, len(answer)


def _json_span(answer: str, start: int) -> Span | None:
    """Return where the JSON lies, if the answer from `start` on has nothing else but a fence."""
    opening = _JSON_OPENING.match(answer, start)
    if opening is None:
        return None
    try:
        _, end = json.JSONDecoder(strict=False).raw_decode(answer, opening.end())
    except (ValueError, RecursionError):
        return None
    return (opening.end(), end) if answer[end:].strip() in ("", "```", "~~~") else None


def _json_edits(answer: str, json_span: Span) -> Iterator[Edit]:
    """Make a paragraph of each value. A short one comes after its keys, as in "pool open: true"."""
    keys: list[str] = []  # the latest key of each open object or array
    position = 0
    for token in _JSON_TOKEN.finditer(answer, *json_span):
        if token[0] in ("{", "["):
            keys.append("")
        elif token[0] in ("}", "]"):
            keys.pop()
        elif token["is_key"]:
            keys[-1] = _unescape(token["string"][1:-1])[:_MAX_LABEL_CHARACTERS].replace("_", " ")
        elif token[0] not in ("null", '""'):
            start, end = token.span()
            if token["string"]:
                start, end = start + 1, end - 1
            label = " ".join(filter(None, keys[-3:]))
            is_short = len(answer[start:end].split()) < _MIN_WORDS_WITHOUT_LABEL
            yield Edit(position, start, _PARAGRAPH_BREAK)
            if label and is_short:
                yield Edit(start, start, f"{label}: ")
            for escapes in _JSON_ESCAPES.finditer(answer, start, end):
                yield Edit(*escapes.span(), _unescape(escapes[0]))
            position = end
    yield Edit(position, len(answer), "")


def _unescape(text: str) -> str:
    """Decode the content of a JSON string. Half a surrogate pair becomes a question mark."""
    return str(json.loads(f'"{text}"', strict=False)).encode(errors="replace").decode()
