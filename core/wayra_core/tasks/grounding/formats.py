"""The input formats of grounding models, and how a checkpoint's format is recognised.

A model scores well only on input that is written as in its training, so each published format
here follows its makers' code. A *token marker* reads a prompt that holds the sources, paired with
the answer, and labels each token of the answer. A *claim judge* reads a chunk of the sources and
one claim as a single text, and labels that text. The format "nli" is for an ordinary NLI model,
which needs no prompt.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from wayra.protocol.errors import SetupError
from wayra.protocol.grounding import FORMATS

SUPPORTED = "supported"
UNSUPPORTED = "unsupported"
NO_CLAIM = "no claim"
OWN_FORMAT = "wayra"
"""The format of the shipped checker, and of those that `wayra train-checker` makes."""
OWN_LABELS = [SUPPORTED, UNSUPPORTED, NO_CLAIM]

_SUPPORTED_LABEL = re.compile(r"(?i)o|supported|faithful|grounded|(no[nt]?)[\W_]?hallucinat\w+")
"""Matches the names that checkpoints give the class of supported tokens."""


def _own_prompt(sources: list[str], question: str) -> str:
    """Number the sources, and end with the question, so that it stands just before the answer."""
    lines = [f"[{number}] {text}" for number, text in enumerate(sources, 1)]
    return "\n".join([*lines, f"Question: {question}"] if question else lines)


def _plain_prompt(sources: list[str], question: str) -> str:
    """Write the question, if there is one, and the sources on a line each."""
    return "\n".join(filter(None, [question, *sources]))


def _lettucedetect_prompt(sources: list[str], question: str) -> str:
    """Write the English prompt of `lettucedetect/prompts/`."""
    passages = "\n".join(f"passage {n}: {text}" for n, text in enumerate(sources, 1))
    if not question:
        return f"Summarize the following text:\n{passages}\noutput:"
    return (
        f"Briefly answer the following question:\n{question}\nBear in mind that your response "
        f"should be strictly based on the following {len(sources)} passages:\n{passages}\nIn case "
        "the passages do not contain the necessary information to answer the question, please "
        'reply with: "Unable to answer based on given passages."\noutput:'
    )


MARKER_PROMPTS: dict[str, Callable[[list[str], str], str]] = {
    OWN_FORMAT: _own_prompt,
    "marker": _plain_prompt,
    "lettucedetect": _lettucedetect_prompt,
}
"""For each format of token marker, the function that writes the sources and the question."""


@dataclass(frozen=True)
class JudgeFormat:
    """How a claim judge's input is written."""

    chunk_tokens: int
    """The most tokens of the sources that the model reads at once."""
    claim_template: str | None
    """The text after the chunk, with `{}` for the claim.

    None stands for the tokenizer's closing token and then the claim.
    """
    one_sentence_per_line: bool
    """Whether each sentence of a chunk gets a line. Otherwise each source does."""


JUDGE_FORMATS = {
    # As in minicheck/inference.py.
    "minicheck": JudgeFormat(chunk_tokens=400, claim_template=None, one_sentence_per_line=False),
    # As in factcg/utils.py, whose chunks have 550 words.
    "factcg": JudgeFormat(
        chunk_tokens=600,
        claim_template=(
            '\n\nChoose your answer: based on the paragraph above can we conclude that "{}"?\n\n'
            "OPTIONS:\n- Yes\n- No\nI think the answer is "
        ),
        one_sentence_per_line=True,
    ),
}


def recognise(model: str, config: dict[str, Any]) -> str:
    """Return a checkpoint's format, judging by its name and its config.json."""
    stated_format = config.get("grounding_format")
    if stated_format in FORMATS:
        return str(stated_format)
    if "ForTokenClassification" in str(config.get("architectures")):
        return "lettucedetect"
    base_name = model.rstrip("/").rpartition("/")[2].lower()
    for judge_format in JUDGE_FORMATS:
        if judge_format in base_name:
            return judge_format
    if "entail" in str(config.get("id2label")).lower():
        return "nli"
    raise SetupError(
        f"can't tell how {model} wants its input; give --grounding-format, one of "
        f"{', '.join(FORMATS)}"
    )


def marker_labels(
    model: str, checkpoint_labels: list[str], user_labels: Sequence[str] | None
) -> list[str]:
    """Name a token marker's classes. The second is "unsupported" unless its name says otherwise."""
    _require_two_classes(model, checkpoint_labels, "a token marker")
    if _SUPPORTED_LABEL.fullmatch(str(checkpoint_labels[1])):
        return [UNSUPPORTED, SUPPORTED]
    return [SUPPORTED, UNSUPPORTED]


def own_labels(
    model: str, checkpoint_labels: list[str], user_labels: Sequence[str] | None
) -> list[str]:
    """Name the classes of one of Wayra's own checkers, which are always the same three."""
    return OWN_LABELS


def judge_labels(
    model: str, checkpoint_labels: list[str], user_labels: Sequence[str] | None
) -> list[str]:
    """Name a claim judge's classes, of which the second always means "supported"."""
    _require_two_classes(model, checkpoint_labels, "a claim judge")
    return [UNSUPPORTED, SUPPORTED]


def _require_two_classes(model: str, labels: list[str], kind: str) -> None:
    if len(labels) != 2:
        raise SetupError(f"{model} has {len(labels)} classes, and {kind} has two")
