"""Finds the links and e-mail addresses in a text.

A model can't tell an invented address from a real one, so grounding compares them as strings. Each
address that `stated` finds in an answer must be among those that `known` finds in the sources.
Both give an address's *plain form*: in lower case, without a scheme, "www." or final punctuation.
"""

import re
from collections.abc import Iterator

from wayra.protocol.schema import Span

_CHARACTER = r"[^\s<>()\[\]{}\"'*`|\\“”«»\u2018\u2019,;]"
_ADDRESS = re.compile(
    rf"(?:https?://|\bwww\.){_CHARACTER}++|(?<![\w.+-])[\w.+-]++@[\w-]++\.[\w.-]++"
)
_BARE_DOMAIN = re.compile(rf"(?<![\w.@/-])[\w-]++\.[\w.-]++(?:/{_CHARACTER}*+)?")
_MAX_PARENT_PAGES = 8


def stated(text: str) -> Iterator[tuple[Span, str]]:
    """Yield each address's span, and its plain form."""
    if not ("://" in text or "www." in text or "@" in text):
        return  # which is far quicker to see than with the pattern
    for match in _ADDRESS.finditer(text):
        length = len(match[0].rstrip(".:!?"))
        yield (match.start(), match.start() + length), _plain_form(match[0])


def known(text: str) -> set[str]:
    """Return the plain forms that a source vouches for: its own, and the pages above them."""
    forms = set()
    for address in map(_plain_form, [*_ADDRESS.findall(text), *_BARE_DOMAIN.findall(text)]):
        steps = re.split(r"(?=[/?#])", address, maxsplit=_MAX_PARENT_PAGES)
        forms |= {"".join(steps[: count + 1]).rstrip("/") for count in range(len(steps))}
    return forms


def _plain_form(address: str) -> str:
    return re.sub(r"^(?:https?://)?(?:www\.)?", "", address.casefold()).rstrip("/.:!?")
