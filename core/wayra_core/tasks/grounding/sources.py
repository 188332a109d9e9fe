"""The sources that an answer is checked against, as the caller gave them and as a model reads them.

The caller sends a JSON list. Each source in it is a string; an object with a text, and perhaps an
id and a title; or any other object, which is a *record* whose JSON is its text. A model reads each
text after its title, and with the words made whole that a line's end has broken. Evidence is mapped
back, so that it points into the text that the caller gave.
"""

import re
from typing import Any, NamedTuple

import msgspec

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Evidence
from wayra.protocol.grounding_items import check_source_id
from wayra_core.tasks.grounding import addresses
from wayra_core.tasks.grounding.edited import Edit, EditedText
from wayra_core.tasks.grounding.lazy import lazy_property
from wayra_core.tasks.grounding.sentence_index import SentenceIndex, SourceSpan

_TEXT_KEYS = ("text", "content", "page_content", "pageContent")
_WRAPPER_KEYS = ("node", "kwargs")
"""LlamaIndex and LangChain put a document under these keys when they write it as JSON."""
_MIN_COUNTED_CHARACTERS = 100
"""A shorter source counts as this long, since it still costs a sequence for each claim."""
_WORD_BREAK = re.compile(
    r"\u00ad(?:[ \t]*+\r?\n[ \t]*+)?|[-\u2010](?<=[^\W\d_].)[ \t]*+\r?\n[ \t]*+(?=[a-zà-öø-ÿ])"
)
"""Matches a soft hyphen, or a hyphen at a line's end that stands between the halves of a word."""


class _Source(NamedTuple):
    text: str
    id: str | int | None = None
    title: str = ""


class Sources:
    """One list of sources, which several answers may share."""

    def __init__(self, sources_json: str) -> None:
        """Parse the caller's JSON list, and raise `InputError` if it is malformed."""
        self._json = sources_json
        values = parse_json_list("sources", sources_json)
        self._sources = [_parse_source(index, value) for index, value in enumerate(values)]
        for index, source in enumerate(self._sources):
            check_source_id(index, source.id)
        self._edited = {
            index: _edit_for_reading(source)
            for index, source in enumerate(self._sources)
            if any(map(str.isalnum, source.text))
        }
        self.texts = {index: edited.text for index, edited in self._edited.items()}
        """What a model reads of each source, by its index. One with no word is left out."""
        self.originals = {index: edited.original for index, edited in self._edited.items()}
        self.size = sum(
            max(len(text), len(str(self._sources[index].id)), _MIN_COUNTED_CHARACTERS)
            for index, text in self.texts.items()
        )
        """The number of characters, as the limit on the work for one answer counts them.

        An id counts in place of a shorter text, since each claim's evidence repeats it.
        """
        ids = [source.id for source in self._sources]
        self.names = {name for name in ids if isinstance(name, str) and not name.isdigit()}
        """The ids by which an answer may cite a source. A number in brackets may be a figure."""

    @lazy_property
    def sentence_index(self) -> SentenceIndex:
        """The sentences of the texts, searchable by a claim's words."""
        return SentenceIndex(self.texts)

    @lazy_property
    def _texts_and_metadata(self) -> str:
        """All the text in which to look for addresses, which are often in an id or in metadata."""
        unescaped_json = self._json.replace("\\/", "/").replace("\\n", " ")
        return " ".join([*self.texts.values(), unescaped_json])

    @lazy_property
    def addresses(self) -> set[str]:
        """The links and e-mail addresses that an answer may give, in their plain form."""
        return addresses.known(self._texts_and_metadata)

    @lazy_property
    def has_any_address(self) -> bool:
        """Whether the sources have some link or e-mail address."""
        return any(addresses.stated(self._texts_and_metadata))

    def evidence(self, source_span: SourceSpan, *, judged: bool = True) -> Evidence:
        """Turn a span of `texts` into evidence that quotes the source as the caller gave it.

        `judged` says that a model scored the claim by this passage, rather than that the passage
        only shares words with the claim.
        """
        source = source_span.source
        start, end = self._edited[source].original_span(source_span.span)
        return Evidence(
            source=source,
            span=(start, end),
            text=self.originals[source][start:end],
            id=self._sources[source].id,
            kind="judged" if judged else "closest",
        )


def parse_json_list(name: str, text: str) -> list[Any]:
    """Parse the input called `name`, and raise `InputError` unless it is a JSON list."""
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the {name} must be a JSON list, and are no JSON: {error}") from None
    if not isinstance(value, list):
        raise InputError(f"the {name} must be a JSON list, even of one")
    return value


def _parse_source(index: int, value: Any) -> _Source:
    """Read one element of the caller's list."""
    if isinstance(value, str):
        return _Source(value)
    if not isinstance(value, dict):
        type_name = "null" if value is None else type(value).__name__
        raise InputError(f"the source at {index} must be a str or an object, not {type_name}")
    for document in (value, *map(value.get, _WRAPPER_KEYS)):
        if not isinstance(document, dict):
            continue
        for key in _TEXT_KEYS:
            if isinstance(document.get(key), str):
                return _Source(document[key], _id_of(document), _title_of(document))
    if all(value[key] is None for key in value.keys() - {"id", "id_"}):  # as {"text": null}
        return _Source("", _id_of(value))
    return _Source(msgspec.json.encode(value).decode(), _id_of(value))


def _id_of(document: dict[str, Any]) -> str | int | None:
    source_id = document.get("id", document.get("id_"))
    if source_id is None or type(source_id) is int:
        return source_id
    return str(source_id)


def _title_of(document: dict[str, Any]) -> str:
    for fields in (document, document.get("metadata"), document.get("meta")):
        if isinstance(fields, dict) and isinstance(fields.get("title"), str):
            return str(fields["title"]).strip()
    return ""


def _edit_for_reading(source: _Source) -> EditedText:
    edits = []
    if source.title and not source.text.lstrip("# ").startswith(source.title):
        # On the same line, so that a model which reads short passages gets it with the first.
        edits.append(Edit(0, 0, f"{source.title}: "))
    edits += [Edit(*match.span(), "") for match in _WORD_BREAK.finditer(source.text)]
    return EditedText(source.text, edits)
