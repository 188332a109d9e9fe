"""The sources that an answer is checked against, as the caller gave them and as a model reads them.

The caller sends a JSON list. Each source in it is a string; an object with a text and perhaps an
`id`; or any other object, which is a *record* whose JSON is its text. Models misread JSON and
tables, so each source also has a *prose* form, in which those are rewritten as sentences. Evidence
that is found in the prose is mapped back, so that it points into the text that the caller gave.

All that is derived from the sources is computed on first use, since each kind of model needs only
some of it.
"""

import re
from typing import Any

import msgspec

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Evidence
from wayra.protocol.grounding_items import check_source_id
from wayra_core.tasks.grounding.lazy import lazy_property
from wayra_core.tasks.grounding.records import RenderedSource
from wayra_core.tasks.grounding.rules import addresses
from wayra_core.tasks.grounding.sentence_index import SentenceIndex, SourceSpan
from wayra_core.text.words import stems

_TEXT_KEYS = ("text", "content", "page_content")
_MIN_COUNTED_CHARACTERS = 100
"""A shorter source counts as this long, since it still costs a sequence for each claim."""
_BRACKETED = re.compile(r"[\[(【]([^][()【】\n]{1,200}+)[\])】](?!\()")
"""Captures the text between brackets of any kind, unless it is the text of a Markdown link."""


class Sources:
    """One list of sources, which several answers may share."""

    def __init__(self, sources_json: str) -> None:
        """Parse the caller's JSON list, and raise `InputError` if it is malformed."""
        self._json = sources_json
        self._ids: list[str | int | None] = []
        self.texts: dict[int, str] = {}
        """The text of each source by its index. One with no word is no evidence, so is left out."""
        for index, source in enumerate(parse_json_list("sources", sources_json)):
            text, source_id = _text_and_id(index, source)
            check_source_id(index, source_id)
            self._ids.append(source_id)
            if any(map(str.isalnum, text)):
                self.texts[index] = text
        self.size = sum(
            max(len(text), len(str(self._ids[index])), _MIN_COUNTED_CHARACTERS)
            for index, text in self.texts.items()
        )
        """The number of characters, as the limit on the work for one answer counts them.

        An id counts in place of a shorter text, since each claim's evidence repeats it.
        """

    @lazy_property
    def _rendered(self) -> dict[int, RenderedSource]:
        return {index: RenderedSource(text) for index, text in self.texts.items()}

    @lazy_property
    def prose(self) -> dict[int, str]:
        """The text of each source by its index, with records and tables written as sentences."""
        return {index: rendered.text for index, rendered in self._rendered.items()}

    @lazy_property
    def sentence_index(self) -> SentenceIndex:
        """The sentences of the prose, searchable by a claim's words."""
        return SentenceIndex(self.prose)

    @lazy_property
    def _stems(self) -> set[str]:
        return stems(" ".join(self.prose.values()))

    @lazy_property
    def _prose_and_metadata(self) -> str:
        """All the text in which to look for addresses, which are often in an id or in metadata."""
        unescaped_json = self._json.replace("\\/", "/").replace("\\n", " ")
        return " ".join([*self.prose.values(), unescaped_json])

    @lazy_property
    def addresses(self) -> set[str]:
        """The links and e-mail addresses that an answer may give, in their normalized form."""
        return addresses.known(self._prose_and_metadata)

    @lazy_property
    def has_any_address(self) -> bool:
        """Whether the sources have some link or e-mail address."""
        return any(addresses.stated(self._prose_and_metadata))

    def has_all_words(self, phrase: str) -> bool:
        """Return whether the phrase has some content word, and the sources use all that it has."""
        phrase_stems = stems(phrase)
        return bool(phrase_stems) and not self.missing_stems(phrase_stems)

    def missing_stems(self, word_stems: set[str]) -> set[str]:
        """Return those of the stems that no source has."""
        return word_stems - self._stems

    def blank_cited_ids(self, answer: str) -> str:
        """Replace each citation by a source's id, such as `[faq-7]`, with as many spaces."""
        named_ids = {name for name in self._ids if isinstance(name, str) and not name.isdigit()}
        if not named_ids:
            return answer

        def blank_if_citation(match: re.Match[str]) -> str:
            cited = {name.strip() for name in re.split("[,;]", match[1])}
            return " " * len(match[0]) if cited <= named_ids else match[0]

        return _BRACKETED.sub(blank_if_citation, answer)

    def evidence(self, source_span: SourceSpan, *, judged: bool = True) -> Evidence:
        """Turn a span of the prose into evidence that quotes the source as the caller gave it.

        `judged` says that a model scored the claim by this passage, rather than that the passage
        only shares words with the claim.
        """
        source = source_span.source
        start, end = self._rendered[source].original_span(source_span.span)
        return Evidence(
            source=source,
            span=(start, end),
            text=self.texts[source][start:end],
            id=self._ids[source],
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


def _text_and_id(index: int, source: Any) -> tuple[str, str | int | None]:
    """Return the text of one element of the caller's list, and its id if it has one."""
    if isinstance(source, str):
        return source, None
    if not isinstance(source, dict):
        type_name = "null" if source is None else type(source).__name__
        raise InputError(f"the source at {index} must be a str or an object, not {type_name}")
    source_id = source.get("id")
    if source_id is not None and type(source_id) not in (str, int):
        source_id = str(source_id)
    for key in _TEXT_KEYS:
        if isinstance(source.get(key), str):
            return source[key], source_id
    return msgspec.json.encode(source).decode(), source_id
