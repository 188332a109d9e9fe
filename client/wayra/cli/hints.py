"""The hints with which a command that labels rows ends: how to filter the rows that it wrote.

A classifier's `score` is its confidence in each row's own label, whichever that is. So filtering by
it keeps the rows that are surely bad beside those that are surely good. Each hint is a whole `wayra
filter` command that names the right field and direction.
"""

import re
import shlex
from dataclasses import dataclass

from wayra.terminal import printable

_HIGHEST = ("--min-percentile", "70")
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'["$`\\!]')


@dataclass(frozen=True)
class FilterHint:
    """One way to filter a command's output."""

    kept: str
    """These words say which rows it keeps."""
    options: tuple[str, ...]
    """These are the options of `wayra filter`."""

    def line(self, output: str) -> str:
        """Write the hint for the rows in `output`, with a command that a shell can take."""
        arguments = " ".join(map(_shell_word, [output, *self.options]))
        return printable(f"to keep {self.kept}: wayra filter {arguments} -o kept/")


def for_one_output(prefix: str, meaning: str) -> list[FilterHint]:
    """Hint at keeping the highest scores of a model that has no labels."""
    return [FilterHint(f"the 30% {meaning}", ("--field", f"{prefix}score", *_HIGHEST))]


def for_label(
    prefix: str, label: str, *, has_scores: bool, is_one_of_two: bool
) -> list[FilterHint]:
    """Hint at keeping the rows of one label and, if the rows allow it, at ranking them by that.

    Args:
        has_scores: Whether the rows have `scores`, with a value for every label.
        is_one_of_two: Whether there is only one other label, whose score is 1 minus this one's.
    """
    has_label = f"{_sql_name(prefix + 'label')} = {_sql_text(label)}"
    hints = [FilterHint(f"the rows labelled {label}", ("--where", has_label))]
    likeliest = f"the 30% likeliest to be {label}"
    if is_one_of_two:
        score = _sql_name(prefix + "score")
        probability = f"if({has_label}, {score}, 1 - {score})"
        hints.append(FilterHint(likeliest, ("--field", probability, *_HIGHEST)))
    elif has_scores:
        own_score = f"{_sql_name(prefix + 'scores')}.{_sql_name(label)}"
        hints.append(FilterHint(likeliest, ("--field", own_score, *_HIGHEST)))
    return hints


def _sql_name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else '"' + name.replace('"', '""') + '"'


def _sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _shell_word(word: str) -> str:
    """Quote a word for a shell. SQL's single quotes are easier to read within double ones."""
    if "'" in word and not _SPECIAL_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'
    return shlex.quote(word)
