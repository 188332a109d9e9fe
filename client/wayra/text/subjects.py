"""What a sentence is about when it does not say: the question, or the sentence before it."""

import re

from wayra.text.words import FUNCTION_WORDS

_PRONOUN = re.compile(r"(?:(It)(?! (?:is|was) \w+ (?:to|that)\b)|He|She|Él|Ella|Ele|Ela) ")
_NAME = r"[A-ZÀ-Þ][\w&'\u2019-]*"
_NOUN = rf"(?!(?:{'|'.join(sorted(FUNCTION_WORDS))}|can|will|also|only|\w+ed|\w+[^s]s)\b)[a-z]+"
_THING = re.compile(rf"The(?: {_NAME})+(?: {_NOUN})?(?=[ ,])")
_NAMED = re.compile(
    rf"(?!The )(?:(?:El|La|O|A) [a-zà-ÿ]+ {_NAME}|{_NAME} {_NAME})(?: {_NAME})*(?=[ ,])"
)
_RIVAL = re.compile(rf"(?<!\d) (?:an?|una?|uma?) | {_NAME}")
"""Something else that the pronoun may stand for. "$10 a month" is not."""
is_yes_or_no = re.compile(r"(?i)¡?(?:(yes|sí|sim)|no|não)\W*").fullmatch
_AUXILIARY = re.compile(r"(?i)^(?:¿|do(?:es)? |did )")
_SHORT = 4
_LONGEST_QUESTION = 300


def as_reply(sentence: str, question: str) -> str | None:
    """An answer's first sentence together with its question, if it says little without."""
    question = " ".join(question.split())
    if not 0 < len(question) <= _LONGEST_QUESTION:
        return None
    if found := is_yes_or_no(sentence):
        asked = _AUXILIARY.sub("", question).rstrip("?")
        return f"{asked}." if found[1] else f"It is not true that {asked}."
    if len(sentence.split()) <= _SHORT or _PRONOUN.match(sentence):
        return f"{question.rstrip('?')}? {sentence}"
    return None


def resolved(sentence: str, before: str) -> str:
    """With its opening pronoun replaced, where the sentence before offers one name for it."""
    if not (pronoun := _PRONOUN.match(sentence)):
        return sentence
    subject = (pronoun[1] and _THING.match(before)) or _NAMED.match(before)
    if not subject or _RIVAL.search(before, subject.end()):
        return sentence
    return f"{subject[0]} {sentence[pronoun.end() :]}"
