"""Finds the links and e-mail addresses in a text.

A model can't tell an invented address from a real one, so grounding compares them as strings. Each
address that `stated` finds in an answer must be among those that `known` finds in the sources.
Both give an address's *plain form*: in lower case, without a scheme, "www." or final punctuation.
"""

import re
from collections.abc import Iterator

from wayra.protocol.schema import Span

_PART = r"[^\s<>()\[\]{}\"'*`|\\“”«»\u2018\u2019,;]"
_ADDRESS = re.compile(rf"(?:https?://|\bwww\.){_PART}++|(?<![\w.+-])[\w.+-]++@[\w-]++\.[\w.-]++")
_BARE = re.compile(rf"(?<![\w.@/-])[\w-]++\.[\w.-]++(?:/{_PART}*+)?")
_DEEPEST = 8


def stated(text: str) -> Iterator[tuple[Span, str]]:
    """Yield each address's span, and its plain form."""
    may_have = "://" in text or "www." in text or "@" in text  # far quicker than the pattern
    for found in _ADDRESS.finditer(text) if may_have and "." in text else ():
        yield (found.start(), found.start() + len(found[0].rstrip(".:!?"))), _plain(found[0])


def known(text: str) -> set[str]:
    """The plain forms that a source vouches for: its own, and the pages above them."""
    forms = set()
    for address in map(_plain, [*_ADDRESS.findall(text), *_BARE.findall(text)]):
        steps = re.split(r"(?=[/?#])", address, maxsplit=_DEEPEST)
        forms |= {"".join(steps[: count + 1]).rstrip("/") for count in range(len(steps))}
    return forms


def _plain(address: str) -> str:
    return re.sub(r"^(?:https?://)?(?:www\.)?", "", address.casefold()).rstrip("/.:!?")
