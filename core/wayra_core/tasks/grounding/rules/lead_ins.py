"""Decides which of the lines above a claim a model must read with it.

A *lead-in* is a heading, a label or a line that ends in a colon. Some are needed: without
"Marie Curie:", the item "Won the prize" may be true of somebody else. Others do harm: no source
supports an answer's talk about itself, such as "Key features:", which would fail a true claim.

When an answer is cut into claims, `from_line` and `from_title` classify each lead-in, and
`LeadIn.introduces` decides for each claim under it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

Known = Callable[[str], bool]
"""Whether the sources use all the words of a phrase."""

_ANNOUNCEMENT = re.compile(
    r"""(?:\W?\w+[,!]\ )?(?:
        here(?:\ is|\ are|['\u2019]s) | below\ (?:is|are) | (?:the\ )?following\ table
        | aquí\ (?:están?|tienes?|hay) | la\ siguiente\ tabla
        | a\ continuación(?=[,:]|\ (?:se|te|les?|una?|present\w+)\b)
        | aqui\ (?:está|estão) | eis | a\ tabela\ abaixo
        | seguem?(?=:|\ (?:abaixo|uma?|[oa]s?|algu\w+)\b)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_ABOUT_ITSELF = re.compile(
    r"""\b(?:facts|points|takeaways|highlights|details|overview|breakdown|answer|found|know|table
        | summary|comparison|datos|hechos|puntos|detalles|respuesta|tabla|fatos|pontos|detalhes
        | resposta|tabela|resum(?:en|o)|compara(?:ción|ção)|informa\w+)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_DENIAL = re.compile(
    r"""\b(?:not?|cannot|never|nunca|não|without|sin|sem|myths?|mitos?|wrong)\b | n['\u2019]t\b
    | \b(?:fals[eoa]|incorre|lack|falta|avoid|evit|exclu|unavail|prohib|proib)""",
    re.IGNORECASE | re.VERBOSE,
)
_ARTICLE = re.compile(r"(?:The|An?|El|L[ao]s?|Una?|Os?|As|Uma?) ")
_FEW_WORDS = 3


@dataclass(frozen=True, slots=True)
class LeadIn:
    words: str
    """They end in a colon."""
    always: bool
    """Then it says something by itself, too."""
    before_fragments: bool

    def introduces(self, sentence: str, known: Known) -> bool:
        if self.always or (self.before_fragments and not stands_alone(sentence)):
            return True
        names_subject = not (stands_alone(sentence) and _ARTICLE.match(sentence))
        return names_subject and known(self.words)


def from_line(words: str) -> LeadIn:
    """A line or a bold label that ends in a colon."""
    if _DENIAL.search(words):
        return LeadIn(words, always=True, before_fragments=True)
    if _ANNOUNCEMENT.match(words):
        return LeadIn(words, always=False, before_fragments=not _ABOUT_ITSELF.search(words))
    is_label = len(words.split()) <= _FEW_WORDS and not any(map(str.isdigit, words))
    return LeadIn(words, always=not is_label, before_fragments=True)


def from_title(words: str) -> LeadIn:
    """A heading, or an item with a list under it."""
    return LeadIn(f"{words}:", always=bool(_DENIAL.search(words)), before_fragments=False)


def stands_alone(sentence: str) -> bool:
    return sentence[0].isupper() and len(sentence.split()) > _FEW_WORDS and not sentence.istitle()
