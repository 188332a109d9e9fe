"""One answer with its sources, and what is known of its words.

Labels come in three strengths. The best say which words are unsupported. Others say only that some
part of a sentence, or of the whole answer, is. And few tell the words that claim nothing from the
supported ones.

These are the training data of a *checker*, a model that marks the words of an answer that its
sources do not support. A span is a `(start, end)` of characters in the answer.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from wayra.protocol.schema import Span

_TAGGED = re.compile(r"<([unf])>(.*?)</\1>", re.DOTALL)


def without_tags(tagged: str) -> str:
    """Return the plain words of a text that has the tags of `Example.from_tagged`."""
    return re.sub("</?[unf]>", "", tagged)


@dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    """A labelled answer. Words outside all of its spans are not unsupported."""

    sources: list[Any]
    """Texts or objects, as `grounding` takes them."""
    question: str = ""
    answer: str
    unsupported: list[Span] = field(default_factory=list)
    """Every word in these spans is unsupported."""
    faulty: list[Span] = field(default_factory=list)
    """Some word in these spans is unsupported, but it is not known which."""
    no_claim: list[Span] | None = None
    """The words that claim nothing, or None if those were not labelled."""
    group: str = ""
    """Examples of one group share a source, and so are held out together."""

    @classmethod
    def from_tagged(cls, tagged: str, sources: list[Any], question: str, group: str) -> Self:
        """Read an answer in which <u> is unsupported, <f> is faulty, and <n> claims nothing."""
        spans: dict[str, list[Span]] = {"u": [], "f": [], "n": []}
        answer = ""
        position = 0
        for match in _TAGGED.finditer(tagged):
            answer += tagged[position : match.start()]
            spans[match[1]].append((len(answer), len(answer) + len(match[2])))
            answer += match[2]
            position = match.end()
        return cls(
            sources=sources,
            question=question,
            answer=answer + tagged[position:],
            unsupported=spans["u"],
            faulty=spans["f"],
            no_claim=spans["n"],
            group=group,
        )

    @property
    def is_supported(self) -> bool:
        return not (self.unsupported or self.faulty)

    @property
    def sources_json(self) -> str:
        return msgspec.json.encode(self.sources).decode()
