"""`clean` and `compute_signals`, which do for Python strings what their commands do for files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, overload

from wayra.corpus.cleaning.step import clean_values
from wayra.corpus.read.batching import group_by_size
from wayra.corpus.signals import columns
from wayra.protocol import chat
from wayra.protocol.constants import MAX_TEXT_BYTES
from wayra.protocol.errors import InputError
from wayra.protocol.validation import text_fault


@dataclass(frozen=True, slots=True)
class Cleaned:
    """What is left of a text after cleaning."""

    text: str
    """The lines that stay, unchanged and in their order. It is empty if none does."""
    removed: float
    """The share of the text's characters that were taken out."""


@dataclass(frozen=True, slots=True)
class Signals:
    """The language of one text, how much it repeats, and how much it looks like junk."""

    repetition: float
    """The share of characters that repeat an earlier passage."""
    junk: float
    """From 0 for prose to 1 for boilerplate."""
    language: str | None = None
    """A code such as "es". It is None if the text has no letters, or if none was asked for."""
    language_score: float | None = None
    """How sure that language is, from 0 to 1. It is None if no language was asked for."""


@overload
def clean(texts: str) -> Cleaned: ...  # type: ignore[overload-overlap]
@overload
def clean(texts: Iterable[str]) -> list[Cleaned]: ...
def clean(texts: str | Iterable[str]) -> Cleaned | list[Cleaned]:
    r"""Remove the lines of menus, teasers and footers from web pages, as `wayra clean` does.

    Args:
        texts: One text, or several, which is much faster than a call for each. A chat is left as
            it is.

    Returns:
        A `Cleaned` for one text, or a list with one for each.

    Raises:
        InputError: If a text is not a str, is not valid Unicode, or is over 16 MiB.

    Example:
        >>> page = clean("Home\nNews\nSport\n" + article + "\nContact\nPrivacy Policy")
        >>> page.text == article
        True
    """
    if isinstance(texts, str):
        return clean([texts])[0]
    results = []
    for batch in _checked_batches(texts):
        text_by_index, removed = clean_values(batch)
        for index, text in enumerate(batch):
            results.append(Cleaned(text_by_index.get(index, text), removed[index]))
    return results


@overload
def compute_signals(texts: str, *, language: bool = True) -> Signals: ...  # type: ignore[overload-overlap]
@overload
def compute_signals(texts: Iterable[str], *, language: bool = True) -> list[Signals]: ...
def compute_signals(
    texts: str | Iterable[str], *, language: bool = True
) -> Signals | list[Signals]:
    """Compute the language, repetition and junk of texts, as `wayra signals` does.

    Args:
        texts: One text, or several, which is much faster than a call for each. The signals of a
            chat are those of the assistant's turns.
        language: Whether to identify the language. False is the same as `--no-language`.

    Returns:
        A `Signals` for one text, or a list with one for each.

    Raises:
        InputError: If a text is not a str, is not valid Unicode, or is over 16 MiB.
        SetupError: If this install lacks the language identifier's model.

    Example:
        >>> compute_signals("El viento baja de la cordillera al caer la tarde.").language
        'es'
    """
    if isinstance(texts, str):
        return compute_signals([texts], language=language)[0]
    results = []
    for batch in _checked_batches(texts):
        table = columns.compute(list(map(chat.prose, batch)), language)
        results += [Signals(**row) for row in table.to_pylist()]
    return results


def why_unusable(value: Any) -> str | None:
    """Say why a value is neither a text nor a chat that these calls can take, or return None."""
    return text_fault("text", chat.prose(value), MAX_TEXT_BYTES)


def _checked_batches(texts: Iterable[Any]) -> Iterable[list[Any]]:
    """Cut texts into batches of a bounded size, and refuse the first that is unusable."""
    is_table = isinstance(texts, Mapping) or hasattr(texts, "columns")
    if is_table or isinstance(texts, bytes) or not isinstance(texts, Iterable):
        raise InputError(f"expected a text or a list of texts, not a {type(texts).__name__}")

    def with_size(index: int, text: Any) -> tuple[Any, int]:
        if reason := why_unusable(text):
            raise InputError(reason, index=index)
        return text, len(text)

    return group_by_size(with_size(index, text) for index, text in enumerate(texts))
