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
class Hints:
    """Writes the hints for one command's output.

    Args:
        output: The value of `-o`.
        prefix: The value of `--prefix`, which the added fields' names begin with.
        is_delimited: Whether the output is CSV or TSV, in which `scores` is a text of JSON.
    """

    output: str
    prefix: str
    is_delimited: bool

    def for_one_output(self, meaning: str) -> list[str]:
        """Hint at keeping the highest scores of a model that has no labels."""
        return [self._line(f"the 30% {meaning}", "--field", f"{self.prefix}score", *_HIGHEST)]

    def for_label(self, label: str, *, has_scores: bool, is_one_of_two: bool) -> list[str]:
        """Hint at keeping the rows of one label and, if the rows allow it, at ranking them by that.

        Args:
            has_scores: Whether the rows have `scores`, with a value for every label.
            is_one_of_two: Whether there is one other label, whose score is 1 minus this one's.
        """
        has_label = f"{_sql_name(self.prefix + 'label')} = {_sql_text(label)}"
        lines = [self._line(f"the rows labelled {label}", "--where", has_label)]
        score, scores = _sql_name(self.prefix + "score"), _sql_name(self.prefix + "scores")
        if is_one_of_two:
            own_score = f"if({has_label}, {score}, 1 - {score})"
        elif not has_scores:
            return lines
        elif self.is_delimited:
            json_pointer = "/" + label.replace("~", "~0").replace("/", "~1")
            own_score = f"({scores}->>{_sql_text(json_pointer)})::double"
        else:
            own_score = f"{scores}.{_sql_name(label)}"
        likeliest = f"the 30% likeliest to be {label}"
        return [*lines, self._line(likeliest, "--field", own_score, *_HIGHEST)]

    def _line(self, kept: str, *options: str) -> str:
        arguments = " ".join(map(_shell_word, [self.output, *options]))
        return printable(f"to keep {kept}: wayra filter {arguments} -o kept/")


def _sql_name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else '"' + name.replace('"', '""') + '"'


def _sql_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _shell_word(word: str) -> str:
    """Quote a word for a shell. SQL's single quotes are easier to read within double ones."""
    if "'" in word and not _SPECIAL_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'
    return shlex.quote(word)
