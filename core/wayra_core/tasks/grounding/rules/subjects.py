"""Supplies the subject of a sentence that does not name it, so that it can be judged alone.

When an answer is cut into claims, `as_reply` joins a short first sentence, such as "In 1952." or
"Yes.", to the question. `resolved` replaces a later sentence's opening pronoun with the name that
the sentence before offers for it.
"""

import re

from wayra_core.text.sentences import sentence_spans
from wayra_core.text.words import FUNCTION_WORDS

_PRONOUN = re.compile(
    r"(?:(?:Also|Additionally|Plus|Además|Além disso), |(?![a-zé]))"
    r"(?:(?P<thing>[Ii]t)(?!(?:'s| is| was) \w+ (?:to|that)\b| appears| seems)"
    r"|[Hh]e|[Ss]he|[Éé]l|[Ee]l(?:la|e|a)|This (?P<noun>[a-z]+))(?= |'s )"
)
_NAME = r"[A-ZÀ-Þ][\w&'\u2019-]*"
_NOUN = rf"(?!(?:{'|'.join(sorted(FUNCTION_WORDS))}|can|will|also|only|\w+ed|\w+[^s]s)\b)[a-z]+"
_THING = re.compile(rf"The(?: {_NAME})+(?: {_NOUN})?(?=[ ,])")
_NAMED = re.compile(
    rf"(?!The )(?:(?:El|La|O|A) [a-zà-ÿ]+ {_NAME}|{_NAME} {_NAME})(?: {_NAME})*(?=[ ,])"
)
_RIVAL = re.compile(rf"(?<!\d) (?:an?|una?|uma?) | {_NAME}")
"""Something else that the pronoun may stand for. "$10 a month" is not."""
_SURELY = r"(?:of course|absolutely|certainly|definitely|claro|por supuesto|com certeza)"
_YES_OR_NO = re.compile(
    rf"(?i)¡?(?:(?:yes|sí|sim)|(?P<no>no|não))(?:,? (?:{_SURELY}(?: not)?|"
    r"(?:it|they|s?he|there|you) (?:do|does|did|is|are|was|were|has|have|can|will|won)"
    r"(?: not|n?['\u2019]t)?))?\W*"
)
_ONLY_SURELY = re.compile(rf"(?i)¡?{_SURELY}(?P<no> not)?\W*")
_AUXILIARY = re.compile(r"(?i)^(?:¿|(?:do|does|did|is|are|was|were) )")
_REQUEST = re.compile(r"(?i)(?:can|could|would) you|¿?(?:me |você )?(?:puedes?|pode(?:ria)?) ")
_SHORT = 4
_LONGEST_QUESTION = 300


def as_reply(said: str, claimed: str, question: str, alone: bool) -> str:
    """What an answer's first sentence claims: with the question's last, if it says little without.

    "Of course!" is a yes only where it is the whole answer.
    """
    question = " ".join(question[-2 * _LONGEST_QUESTION :].split())
    asked = [question[slice(*span)] for span in sentence_spans(question)]
    question = next((each for each in reversed(asked) if each.endswith("?")), question)
    if not 0 < len(question) <= _LONGEST_QUESTION:
        return claimed
    if found := _YES_OR_NO.fullmatch(said) or (alone and _ONLY_SURELY.fullmatch(said)):
        stated = _AUXILIARY.sub("", question).rstrip("?")
        stated = f"It is not true that {stated}." if found["no"] else f"{stated}."
        return "" if _REQUEST.match(question) and not alone else stated
    if claimed and (len(claimed.split()) <= _SHORT or _PRONOUN.match(claimed)):
        return f"{question.rstrip('?')}? {claimed}"
    return claimed


def resolved(sentence: str, before: str) -> str:
    """With its opening pronoun replaced, where the sentence before offers one name for it."""
    if not (pronoun := _PRONOUN.match(sentence)):
        return sentence
    is_thing = pronoun["thing"] or pronoun["noun"]
    subject = (is_thing and _THING.match(before)) or _NAMED.match(before)
    if not subject or subject[0][-2:] in ("'s", "\u2019s") or _RIVAL.search(before, subject.end()):
        return sentence
    if pronoun["noun"] and not subject[0].endswith(f" {pronoun['noun']}"):
        return sentence
    return subject[0] + sentence[pronoun.end() :]
