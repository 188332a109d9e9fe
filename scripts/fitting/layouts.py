"""Making examples of the texts that cleaning must spare, from the words of marked articles.

News pages alone would teach that every short line is a menu's. So each article is also laid out
as verse, dialogue, hard-wrapped paragraphs, lists, tables and code, both alone and within its page.
The model reads only a line's form, so it does not matter that these make no sense.
"""

import textwrap
from collections.abc import Callable, Iterator
from itertools import chain, cycle
from random import Random
from typing import TypeVar

from fitting.articles import Line

T = TypeVar("T")

_MIN_ARTICLE_WORDS = 80
_MAX_EXAMPLE_LINES = 60
_LEAD_IN_LINES = 10
"""About this many lines above an article belong to it, with its headline and its author."""
_MIN_PARAGRAPH_WORDS = 15
_MAX_ITEM_WORDS = 3
_MAX_ITEM_CHARACTERS = 25
_CODE_LINES = (
    "{} = {}({}, {})", "def {}_{}({}):", "if {} > 0:", "return {}", "}}", "{}.{}({});", "else:",
    "for {} in {}:", "import {}", "# {} {} {} {}", "int {}_{} = 0;", "{}[{}] += 1", ")", '"{}": 1,',
    "while ({} < {}) {{", "// {} {} {}", "{}_{} = {}", 'print("{} {}")', "#include <{}.h>", "```",
)  # fmt: skip


class _Writer:
    """Writes passages in each layout, with the words of one article."""

    def __init__(self, paragraphs: list[str], rng: Random) -> None:
        start = rng.randrange(len(paragraphs))
        paragraphs = paragraphs[start:] + paragraphs[:start]
        self._paragraphs = cycle(paragraphs)
        self._words = cycle(" ".join(paragraphs).split())
        self._rng = rng

    def prose(self, most: int = 3) -> list[str]:
        return [next(self._paragraphs) for _ in range(self._rng.randint(1, most))]

    def wrapped(self) -> list[str]:
        width = self._rng.randint(35, 100)
        return [line for paragraph in self.prose(8) for line in textwrap.wrap(paragraph, width)]

    def verse(self) -> list[str]:
        rng = self._rng
        fewest = rng.randint(2, 7)
        longest_word = rng.choice([4, 5, 6, 20])
        capitals = rng.choice([0.1, 0.3, 1])
        endings = rng.choice([[""], ["", "", "", ",", "."], ["", ",", ",", ";", ".", "!"]])
        lines = []
        for _ in range(rng.randint(3, 30)):
            # The words of a poem are shorter than those of the news.
            words = self._phrase(fewest, fewest + 3, rng.random() < capitals).split()
            lines.append(" ".join(word[:longest_word] for word in words) + rng.choice(endings))
        if rng.random() < 0.3:  # a refrain
            lines += lines[: rng.randint(1, 4)]
        return self._maybe_heading() + lines

    def dialogue(self) -> list[str]:
        rng = self._rng
        form = rng.choice(
            ["—{1}", "—{1}", "- {1}", "--{1}", "“{1}”", "{1}", "{0}: {1}", "{0}.—{1}", "{0}\n{1}"]
        )
        case = rng.choice([str.upper, str.title])
        speakers = [case(self._phrase(1, 2)) for _ in range(rng.randint(2, 3))]
        longest = rng.choice([4, 8, 25])
        lines = self._maybe_heading()
        for turn in range(rng.randint(4, 24)):
            words = self._phrase(1, longest) + rng.choice([".", ".", ".", "?", "?", "!", "..."])
            lines += form.format(speakers[turn % len(speakers)], words).split("\n")
        return lines

    def sections(self) -> list[str]:
        lines = []
        for _ in range(self._rng.randint(2, 5)):
            lines += [self._heading(), *self.prose(2)]
        return lines

    def listing(self) -> list[str]:
        rng = self._rng
        marker = rng.choice(["- ", "* ", "• ", "{}. ", "{}) ", "{}0 ", "", "", ""])
        longest, is_capitalized = rng.choice([2, 4, 9]), rng.random() < 0.6
        items = [
            marker.format(number) + self._phrase(1, longest, is_capitalized)
            for number in range(1, rng.randint(4, 13))
        ]
        introduction = rng.choice([self._heading(), self._phrase(1, 14) + ":"])
        # With nothing to mark it, a list at a text's end can't be told from a menu.
        is_marked = marker or introduction.endswith(":")
        ending = [] if is_marked and rng.random() < 0.4 else self._maybe_heading() + self.prose()
        return [*self.prose(2), introduction, *items, *ending]

    def recipe(self) -> list[str]:
        rng = self._rng
        ingredients = [
            rng.choice(["1 ", "2 ", "250 ", "- ", ""]) + self._phrase(1, 5, False)
            for _ in range(rng.randint(3, 10))
        ]
        marker = rng.choice(["{}. ", ""])
        steps = [f"{marker.format(n)}{self._phrase(4, 25)}." for n in range(1, rng.randint(3, 8))]
        return [self._phrase(1, 1), *ingredients, self._phrase(1, 3), *steps]

    def sentences(self) -> list[str]:
        return [f"{self._phrase(3, 25)}." for _ in range(self._rng.randint(3, 12))]

    def table(self) -> list[str]:
        rng = self._rng
        edge, separator = rng.choice([("|", " | "), ("", " | "), ("", "\t"), ("", ","), ("", "  ")])
        columns = rng.randint(2, 5)
        rows = [[self._phrase(1, 1) for _ in range(columns + 1)]]
        for _ in range(rng.randint(3, 15)):
            numbers = [str(rng.randrange(10 ** rng.randint(1, 4))) for _ in range(columns)]
            rows.append([self._phrase(1, 2), *numbers])
        return [edge + separator.join(row) + edge for row in rows]

    def code(self) -> list[str]:
        forms = self._rng.choices(_CODE_LINES, k=self._rng.randint(4, 40))
        return [form.format(*(self._phrase(1, 1, False) for _ in range(4))) for form in forms]

    def _phrase(self, fewest: int, most: int, is_capitalized: bool = True) -> str:
        words = (next(self._words) for _ in range(self._rng.randint(fewest, most)))
        phrase = " ".join("".join(filter(str.isalpha, word)) or "a" for word in words).lower()
        return phrase.capitalize() if is_capitalized else phrase

    def _heading(self) -> str:
        cases: list[Callable[[str], str]] = [str, str, str, str.title, str.upper]
        case = self._rng.choice(cases)
        return self._rng.choice(["", "", "", "## ", "2. "]) + case(self._phrase(1, 6))

    def _maybe_heading(self) -> list[str]:
        return [self._heading() for _ in range(self._rng.choice([0, 0, 1, 1, 2]))]


def with_article_of(other: list[Line], page: list[Line], rng: Random) -> list[Line]:
    """Return a page with the start of another's article, and its title, in the place of its own.

    That keeps the model from learning a site's menus together with its articles' lengths.
    """
    header, _, footer = _split(page)
    other_header, body, _ = _split(other)
    body = body[: rng.choice([2, 4, 8, 16, len(body)])]
    title, lead_in = other_header[:1], other_header[1:][-_LEAD_IN_LINES:]
    return title + header[1:-_LEAD_IN_LINES] + lead_in + body + footer


def with_short_article(page: list[Line], rng: Random) -> list[Line]:
    """Return a page with its article cut to the first one, two or three paragraphs."""
    header, body, footer = _split(page)
    return header + _as_main(_paragraphs(body)[: rng.randint(1, 3)]) + footer


def small_page(page: list[Line], rng: Random) -> list[Line]:
    """Return one to three of a page's paragraphs, directly between a few items of its menus.

    The marked pages are all large. Without these, the only small ones would have verse or a list
    for their main text, and the model would take the short lines of any small page for those.
    """
    header, body, footer = _split(page)
    paragraphs = _some_in_a_row(_paragraphs(body), rng.randint(1, 3), rng)
    if rng.random() < 0.5:  # A brief notice has short paragraphs too.
        paragraphs = [_first_sentence(paragraph) for paragraph in paragraphs]
    return _between_menu_items(header, paragraphs, footer, rng)


def _between_menu_items(
    header: list[Line], main_lines: list[str], footer: list[Line], rng: Random
) -> list[Line]:
    above = _some_in_a_row(_menu_items(header), rng.randint(2, 10), rng)
    below = _some_in_a_row(_menu_items(footer), rng.randint(0, 7), rng)
    if rng.random() < 0.3:
        above += header[:1]  # The page's title serves as a headline.
    return above + _as_main(main_lines) + below


def _paragraphs(body: list[Line]) -> list[str]:
    """Return the lines of an article that are long enough for a paragraph, or else all of them."""
    article = [line.text for line in body if line.is_main]
    return [line for line in article if len(line.split()) >= _MIN_PARAGRAPH_WORDS] or article


def _first_sentence(paragraph: str) -> str:
    end = paragraph.find(". ", 60)  # An earlier full stop is often an abbreviation's.
    return paragraph if end < 0 else paragraph[: end + 1]


def _menu_items(lines: list[Line]) -> list[Line]:
    short_lines = (line for line in lines if len(line.text) <= _MAX_ITEM_CHARACTERS)
    return [line for line in short_lines if len(line.text.split()) <= _MAX_ITEM_WORDS]


def _some_in_a_row(items: list[T], count: int, rng: Random) -> list[T]:
    start = rng.randint(0, max(len(items) - count, 0))
    return items[start : start + count]


def variants(page: list[Line], rng: Random) -> Iterator[list[Line]]:
    """Yield labelled texts that are made from one labelled page, which must have an article."""
    header, body, footer = _split(page)
    article = [line.text for line in body if line.is_main]

    def within_small_page(lines: list[str]) -> list[Line]:
        above, below = rng.choice([2, 4, 8, 20, 40]), rng.choice([1, 3, 8, 20, 40])
        return header[1 : 1 + above] + _as_main(lines) + footer[-below:]

    yield _as_main(article)
    yield within_small_page(article[: rng.randint(2, 10)])
    menus = [line for line in header + footer if len(line.text) < 40]
    yield menus[: rng.randint(5, 60)]
    yield menus[: rng.randint(3, 15)] + menus[-rng.randint(3, 15) :]
    yield _some_in_a_row(menus, rng.randint(5, 30), rng)

    paragraphs = [line for line in article if len(line.split()) >= _MIN_PARAGRAPH_WORDS]
    if sum(len(paragraph.split()) for paragraph in paragraphs) < _MIN_ARTICLE_WORDS:
        return
    writer = _Writer(paragraphs, rng)
    layouts: list[Callable[[], list[str]]] = [
        writer.wrapped, writer.verse, writer.dialogue, writer.sections, writer.listing,
        writer.table, writer.code, writer.recipe, writer.sentences,
    ]  # fmt: skip
    for layout in layouts:
        yield _as_main(layout())
    for layout in rng.sample(layouts, 2):
        yield _as_main(writer.sections()[:3] + layout() + rng.choice([[], writer.prose()]))
    for layout in rng.sample(layouts, 5):
        yield within_small_page(writer.prose() + layout() + writer.prose())
    for layout in (writer.wrapped, writer.verse, writer.verse, writer.dialogue, writer.recipe):
        yield within_small_page(layout())
    yield _between_menu_items(header, writer.verse()[: rng.randint(4, 12)], footer, rng)
    if rng.random() < 0.3:  # several times as long as any of the articles
        chapters = [_as_main(writer.sections() + rng.choice(layouts)()) for _ in range(12)]
        yield header[:40] + list(chain.from_iterable(chapters)) + footer[-40:]
    yield header + _as_main(writer.prose() + rng.choice(layouts)() + writer.prose()) + footer


def _split(page: list[Line]) -> tuple[list[Line], list[Line], list[Line]]:
    """Return the lines before a page's article, those that it spans, and those after it."""
    main_indices = [index for index, line in enumerate(page) if line.is_main]
    start, end = main_indices[0], main_indices[-1] + 1
    return page[:start], page[start:end], page[end:]


def _as_main(lines: list[str]) -> list[Line]:
    return [Line(line.strip(), True) for line in lines[:_MAX_EXAMPLE_LINES]]
