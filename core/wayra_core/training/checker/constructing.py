"""Constructing labelled answers from plain documents.

A constructed answer has a few sentences of a passage, which is its source. Half of the answers get
one fault: a changed word, a sentence that is left out of the source, or one that the source quotes
only to deny it. Such answers teach a checker a team's vocabulary, but little about paraphrase.

A *checker* is the model that `wayra train-checker` trains to mark an answer's unsupported words. An
answer is written with its labels as tags: `<u>...</u>` is around unsupported words, and `no_claim`
puts `<n>...</n>` around words that claim nothing. `Example.from_tagged` turns the tags into spans.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from random import Random

from wayra_core.text.sentences import sentence_spans
from wayra_core.training.checker import polar, written
from wayra_core.training.checker.dressing import as_clause, dress, no_claim
from wayra_core.training.checker.errors import add_error, spell_numbers
from wayra_core.training.checker.examples import Example

_PASSAGE_CHARACTERS = 800
_USABLE_SENTENCE = re.compile(r"[A-ZÀ-Þ][^<>{}\n]{25,350}\.")
_ASIDE = re.compile(r" \([^()<>]*\)")
_EXTRA_SOURCE_COUNTS = (0, 0, 0, 0, 1, 1, 1, 2, 2, 4)


@dataclass(frozen=True, slots=True)
class Passage:
    """A few consecutive sentences of a document."""

    sentences: list[str]
    language: str
    group: str
    """Names the passage's document. The examples that are made from it carry this name."""
    translation: str = ""
    """The same passage in another language, which can be the source in its place."""

    @property
    def text(self) -> str:
        return " ".join(self.sentences)

    @property
    def usable(self) -> list[str]:
        """The sentences that are whole statements, and so can stand in an answer."""
        return [sentence for sentence in self.sentences if _USABLE_SENTENCE.fullmatch(sentence)]


def passages(document: str, group: str) -> Iterator[Passage]:
    """Cut a document into the passages that have a usable sentence."""
    language = written.language_of(document)
    sentences: list[str] = []
    spans = sentence_spans(document)
    for index, (start, end) in enumerate(spans):
        sentences.append(" ".join(document[start:end].split()))
        if sum(map(len, sentences)) >= _PASSAGE_CHARACTERS or index == len(spans) - 1:
            passage = Passage(sentences, language, group)
            if passage.usable:
                yield passage
            sentences = []


def construct(pool: Sequence[Passage], count: int, rng: Random) -> list[Example]:
    """Make `count` answers, drawing on each passage about equally often."""
    by_language = defaultdict(list)
    for passage in pool:
        by_language[passage.language].append(passage)
    positions = [
        (siblings, index) for siblings in by_language.values() for index in range(len(siblings))
    ]
    rng.shuffle(positions)
    return [_Draft(*position, rng).example() for position in islice(cycle(positions), count)]


class _Draft:
    """One answer in the making, from the passage `pool[index]`."""

    def __init__(self, pool: Sequence[Passage], index: int, rng: Random) -> None:
        self._rng = rng
        self._passage = pool[index]
        self._language = self._passage.language
        self._phrases = written.phrases(self._language)
        self._source_sentences = list(self._passage.sentences)
        self._is_translated = bool(self._passage.translation) and rng.random() < 0.7
        # Neighbours in the pool are often of the same document, as a retriever's results would be.
        nearby = [other for other in pool[max(0, index - 4) : index + 5] if other != self._passage]
        rng.shuffle(nearby)
        extra_count = rng.choice(_EXTRA_SOURCE_COUNTS)
        self._extra_sources = nearby[:extra_count]
        self._unseen = nearby[extra_count:]

    def example(self) -> Example:
        """Make a refusal, a yes or no, or most often some statements, and add the sources."""
        draw = self._rng.random()
        if draw < 0.04:
            question, answer = self._refusal()
        elif draw < 0.2:
            question, answer = self._yes_or_no()
        else:
            question, answer = self._statements()
        own = self._passage.translation if self._is_translated else " ".join(self._source_sentences)
        sources = [own, *(other.text for other in self._extra_sources)]
        self._rng.shuffle(sources)
        if draw < 0.01:
            sources = []  # A retriever that finds nothing is the usual cause of a refusal.
        return Example.from_tagged(answer, sources, question, self._passage.group)

    def _statements(self) -> tuple[str, str]:
        """Answer with a few of the passage's sentences, of which one may have a fault.

        Some answers get a question that has the words of that sentence, and supports none of them.
        """
        rng = self._rng
        usable = self._passage.usable
        chosen = rng.sample(usable, min(len(usable), rng.choice([1, 1, 1, 2, 2, 3, 4])))
        sentences = [_ASIDE.sub("", sentence) for sentence in chosen]
        draw = rng.random()
        if draw < 0.28:
            sentences[0] = self._with_error(sentences[0]) or sentences[0]
        elif draw < 0.42:
            sentences[0] = self._unfounded(chosen[0]) or sentences[0]
        elif draw < 0.48:
            sentences[0] = self._with_added_clause(sentences[0])
        elif draw < 0.62 and not self._is_translated:
            sentences[0] = self._quoted_by_the_source(chosen[0])
        if rng.random() < 0.2:
            sentences = [spell_numbers(sentence, self._language) for sentence in sentences]
        question = ""
        if rng.random() < 0.3:
            ask = rng.choice([polar.question, polar.leading_question])
            question = ask(sentences[0], self._language, rng)
        rng.shuffle(sentences)
        return question, dress(sentences, self._language, rng)

    def _yes_or_no(self) -> tuple[str, str]:
        """Ask whether a true, a changed or an unfounded sentence holds, and reply."""
        rng = self._rng
        sentence = min(rng.choices(self._passage.usable, k=3), key=len)
        standing: polar.Standing = "supported"
        draw = rng.random()
        if draw < 0.3 and (changed := self._with_error(sentence)):
            sentence, standing = changed, "contradicted"
        elif draw < 0.6 and (unfounded := self._unfounded(sentence)):
            sentence, standing = unfounded, "absent"
        if rng.random() < 0.06:  # Without its question, nothing can support a reply.
            return "", f"<u>{rng.choice(self._phrases.yes + self._phrases.no)}</u>"
        reply = polar.reply(sentence, standing, self._language, rng)
        if rng.random() < 0.2:
            reply += f" {no_claim(rng.choice(self._phrases.closings))}"
        return polar.question(sentence, self._language, rng), reply

    def _refusal(self) -> tuple[str, str]:
        """Return an empty question, and an answer that declines to answer and so claims nothing."""
        rng, phrases = self._rng, self._phrases
        named_topic = rng.choice(phrases.topic_refusals).format(rng.choice(phrases.topics))
        parts = [rng.choice([rng.choice(phrases.refusals), named_topic])]
        if rng.random() < 0.3:
            parts.insert(0, rng.choice(phrases.openings))
        if rng.random() < 0.3:
            parts.append(rng.choice(phrases.closings))
        return "", no_claim(" ".join(parts))

    def _with_error(self, sentence: str) -> str | None:
        """Change a number, a name, a word or a negation, or return None if there is none."""
        context = " ".join(passage.text for passage in (self._passage, *self._extra_sources))
        return add_error(sentence, context, self._language, self._rng)

    def _unfounded(self, sentence: str) -> str | None:
        """Take the sentence out of the source, or else use one of a passage that is no source."""
        if len(self._source_sentences) > 2 and not self._is_translated:
            self._source_sentences.remove(sentence)
            return f"<u>{sentence}</u>"
        if self._unseen:
            return f"<u>{self._rng.choice(self._unseen[0].usable)}</u>"
        return None

    def _with_added_clause(self, sentence: str) -> str:
        """End a sentence with the last clause of one that is in no source."""
        for passage in self._unseen:
            for other in passage.usable:
                _, comma, clause = other.rpartition(", ")
                if comma and len(clause.split()) >= 5:
                    return f"{sentence[:-1]}, <u>{clause[:-1]}</u>."
        return sentence

    def _quoted_by_the_source(self, sentence: str) -> str:
        """Have the source report a sentence as hearsay, and then either deny it or confirm it."""
        is_denied = self._rng.random() < 0.5
        frame = self._rng.choice(
            self._phrases.denials if is_denied else self._phrases.confirmations
        )
        index = self._source_sentences.index(sentence)
        self._source_sentences[index] = frame.format(as_clause(sentence))
        return f"<u>{sentence}</u>" if is_denied else sentence
