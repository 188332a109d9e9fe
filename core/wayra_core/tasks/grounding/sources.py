"""An answer's sources: as the caller gave them, and as a model reads them."""

import re
from typing import Any

import orjson

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Evidence
from wayra_core.tasks.grounding.gathering import Gatherer, Place
from wayra_core.tasks.grounding.lazy import lazy
from wayra_core.tasks.grounding.records import Rendered
from wayra_core.tasks.grounding.rules import addresses
from wayra_core.text.words import stems

_TEXT_KEYS = ("text", "content", "page_content")
_LEAST_SIZE = 100  # each source costs a pass of its own for each claim
_BRACKETED = re.compile(r"[\[(【]([^][()【】\n]{1,200}+)[\])】](?!\()")


class Sources:
    def __init__(self, given: str) -> None:
        """A JSON list. Each is a text, an object with a text and an `id`, or a record."""
        read = [_read(index, each) for index, each in enumerate(json_list("sources", given))]
        self._given, self._ids = given, [own for _, own in read]
        self.texts = {n: text for n, (text, _) in enumerate(read) if any(map(str.isalnum, text))}
        """By the caller's index, without those that have no word: nothing is no evidence."""
        self.size = sum(max(len(text), _LEAST_SIZE) for text in self.texts.values())

    @lazy
    def _rendered(self) -> dict[int, Rendered]:
        return {index: Rendered(text) for index, text in self.texts.items()}

    @lazy
    def prose(self) -> dict[int, str]:
        """With records and tables as statements. A `Place` lies in these."""
        return {index: each.text for index, each in self._rendered.items()}

    @lazy
    def gatherer(self) -> Gatherer:
        return Gatherer(self.prose)

    @lazy
    def _vocabulary(self) -> set[str]:
        return stems(" ".join(self.prose.values()))

    @lazy
    def _searched(self) -> str:
        """With their ids and metadata."""
        return " ".join([*self.prose.values(), self._given.replace("\\/", "/").replace("\\n", " ")])

    @lazy
    def addresses(self) -> set[str]:
        return addresses.known(self._searched)

    @lazy
    def have_addresses(self) -> bool:
        return any(addresses.stated(self._searched))

    def use(self, phrase: str) -> bool:
        """Whether they have all its words."""
        return bool(words := stems(phrase)) and not self.lack(words)

    def lack(self, words: set[str]) -> set[str]:
        """Of these stems."""
        return words - self._vocabulary

    def without_their_ids(self, answer: str) -> str:
        """Spaces stand in the place of each citation by an id, such as `[faq-7]`."""
        names = {each for each in self._ids if isinstance(each, str) and not each.isdigit()}

        def blank(found: re.Match[str]) -> str:
            cited = {each.strip() for each in re.split("[,;]", found[1])}
            return " " * len(found[0]) if cited <= names else found[0]

        return _BRACKETED.sub(blank, answer) if names else answer

    def evidence(self, place: Place, *, judged: bool = True) -> Evidence:
        source, span = place.source, self._rendered[place.source].original(place.span)
        text = self.texts[source][slice(*span)]
        return Evidence(source, span, text, self._ids[source], "judged" if judged else "closest")


def json_list(name: str, text: str) -> list[Any]:
    try:
        found = orjson.loads(text)
    except ValueError as error:
        raise InputError(f"the {name} must be a JSON list, and are no JSON: {error}") from None
    if not isinstance(found, list):
        raise InputError(f"the {name} must be a JSON list, even of one")
    return found


def _read(index: int, source: Any) -> tuple[str, str | int | None]:
    if isinstance(source, str):
        return source, None
    if not isinstance(source, dict):
        found = "null" if source is None else type(source).__name__
        raise InputError(f"the source at {index} must be a str or an object, not {found}")
    own = source.get("id")
    own = own if own is None or type(own) in (str, int) else str(own)
    texts = [source[key] for key in _TEXT_KEYS if isinstance(source.get(key), str)]
    return texts[0] if texts else orjson.dumps(source).decode(), own
