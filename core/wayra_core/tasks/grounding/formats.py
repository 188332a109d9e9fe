"""How each checker wants its input, as its makers' code writes it; and telling which one it is."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from wayra.protocol.errors import SetupError
from wayra.protocol.grounding import FORMATS

_MARKS = ["supported", "unsupported"]
_GOOD = re.compile(r"(?i)o|supported|faithful|grounded|(no[nt]?)[\W_]?hallucinat\w+")


def _marker(sources: list[str], question: str) -> str:
    return "\n".join(filter(None, [question, *sources]))


def _lettucedetect(sources: list[str], question: str) -> str:
    """`lettucedetect/prompts/`, in English."""
    passages = "\n".join(f"passage {n}: {text}" for n, text in enumerate(sources, 1))
    if not question:
        return f"Summarize the following text:\n{passages}\noutput:"
    return (
        f"Briefly answer the following question:\n{question}\nBear in mind that your response "
        f"should be strictly based on the following {len(sources)} passages:\n{passages}\nIn case "
        "the passages do not contain the necessary information to answer the question, please "
        'reply with: "Unable to answer based on given passages."\noutput:'
    )


PROMPTS: dict[str, Callable[[list[str], str], str]] = {
    "marker": _marker,
    "lettucedetect": _lettucedetect,
}
"""Of token markers. The answer is the second text of a pair."""


@dataclass(frozen=True)
class JudgeFormat:
    chunk: int
    """Tokens of the sources."""
    after_chunk: str | None
    """With a place for the claim. None for the tokenizer's closing token and then the claim."""
    sentence_a_line: bool


JUDGES = {
    "minicheck": JudgeFormat(400, None, sentence_a_line=False),  # minicheck/inference.py
    "factcg": JudgeFormat(  # factcg/utils.py. Its chunks have 550 words.
        600,
        '\n\nChoose your answer: based on the paragraph above can we conclude that "{}"?\n\n'
        "OPTIONS:\n- Yes\n- No\nI think the answer is ",
        sentence_a_line=True,
    ),
}


def recognise(model: str, config: dict[str, Any]) -> str:
    if (stated := config.get("grounding_format")) in FORMATS:
        return str(stated)
    if "ForTokenClassification" in str(config.get("architectures")):
        return "lettucedetect"
    if named := [each for each in JUDGES if each in model.rstrip("/").rpartition("/")[2].lower()]:
        return named[0]
    if "entail" in str(config.get("id2label")).lower():
        return "nli"
    raise SetupError(
        f"can't tell how {model} wants its input; give --grounding-format, one of "
        f"{', '.join(FORMATS)}"
    )


def marks(model: str, own: list[str], given: Sequence[str] | None) -> list[str]:
    """The second class is the mark, unless its name says otherwise."""
    _require_two(model, own, "a token marker")
    return _MARKS[::-1] if _GOOD.fullmatch(str(own[1])) else _MARKS


def classes(model: str, own: list[str], given: Sequence[str] | None) -> list[str]:
    _require_two(model, own, "a claim judge")
    return _MARKS[::-1]


def _require_two(model: str, own: list[str], kind: str) -> None:
    if len(own) != len(_MARKS):
        raise SetupError(f"{model} has {len(own)} classes, and {kind} has two")
