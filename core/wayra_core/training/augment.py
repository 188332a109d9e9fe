"""Makes altered copies of texts, to add to the sample that `wayra distill` trains on.

A clean sample of whole texts would never show a student the bad text that it is meant to catch, and
would show it few short texts. The teacher scores the copies like any other text.
"""

from collections.abc import Callable, Iterator, Sequence
from random import Random

_SPOILT_BYTES = 3000
"""A spoilt copy is made from at most this many bytes at the start of its text."""
_EXCERPT_SOURCE_BYTES = 12_000


def copies(texts: Sequence[bytes], seed: int) -> Iterator[bytes]:
    """Yield the copies, which have about a seventh as many bytes as the texts."""
    rng = Random(seed)
    for text in texts:
        words = _words(text, _EXCERPT_SOURCE_BYTES)
        made = []
        if rng.random() < 0.06:
            spoil = rng.choice((_shuffled, _mistyped, _looped, _templated))
            made.append(" ".join(spoil(_words(text, _SPOILT_BYTES), rng)))
        if rng.random() < 0.5:
            made.append(_excerpt(words, 8, 300, rng))
        if rng.random() < 0.05:
            made.append(_menu(words, rng))
        if rng.random() < 0.02:
            change_case: Callable[[str], str] = rng.choice([str.upper, str.lower, str.title])
            made.append(change_case(_excerpt(words, 8, 300, rng)))
        if rng.random() < 0.1:
            made.append(_patchwork(words, texts, rng))
        yield from (copy.encode() for copy in made if copy.strip())


def _words(text: bytes, size: int) -> list[str]:
    return text[:size].decode(errors="ignore").split(" ")


def _excerpt(words: list[str], fewest: int, most: int, rng: Random) -> str:
    """Take a run of words, from a sentence's start if one is near. Short runs are commonest."""
    length = int(fewest * (most / fewest) ** rng.random())
    start = rng.randrange(max(len(words) - length, 1))
    ahead = range(start, min(start + 40, len(words) - 1))
    start = next((index + 1 for index in ahead if words[index].endswith(".")), start)
    return " ".join(words[start : start + length])


def _menu(words: list[str], rng: Random) -> str:
    """List short phrases, as a page's links and headings do."""
    cases: list[Callable[[str], str]] = [str, str.title, str.capitalize]
    change_case = rng.choice(cases)
    starts = rng.choices(range(len(words)), k=rng.randint(4, 80))
    phrases = [" ".join(words[start : start + rng.randint(1, 6)])[:80] for start in starts]
    return rng.choice(["\n", " ", " | ", ", "]).join(map(change_case, phrases))


def _patchwork(words: list[str], texts: Sequence[bytes], rng: Random) -> str:
    """Join excerpts of this text and of others, as a page of summaries or comments does."""
    excerpts = []
    for _ in range(rng.randint(2, 6)):
        own = words if rng.random() < 0.5 else _words(rng.choice(texts), _EXCERPT_SOURCE_BYTES)
        excerpts.append(_excerpt(own, 5, 80, rng)[:_SPOILT_BYTES])
    return rng.choice(" \n").join(excerpts)


def _shuffled(words: list[str], rng: Random) -> list[str]:
    """Reorder the words, either among their neighbours or across the whole text."""
    reach = rng.choice((3, 10, len(words)))
    return [words[n] for n in sorted(range(len(words)), key=lambda n: n + reach * rng.random())]


def _mistyped(words: list[str], rng: Random) -> list[str]:
    """Replace some characters with random ones of the same text, and return it as one string."""
    text, rate = " ".join(words), rng.choice((0.02, 0.08, 0.4))
    return ["".join(rng.choice(text) if rng.random() < rate else each for each in text)]


def _looped(words: list[str], rng: Random) -> list[str]:
    """Repeat one run of the words to about the text's length, perhaps after its opening."""
    run = max(round(len(words) ** rng.random() / 2), 1)
    start = rng.randrange(len(words) - run + 1)
    opening = words[: start * rng.randrange(2)]
    return opening + words[start : start + run] * max((len(words) - len(opening)) // run, 2)


def _templated(words: list[str], rng: Random) -> list[str]:
    """Repeat one phrase with some of its words replaced each time, as spam and listings do."""
    rate = rng.choice((0.05, 0.15, 0.3))
    return [rng.choice(words) if rng.random() < rate else word for word in _looped(words, rng)]
