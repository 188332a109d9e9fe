"""A student's folder and its config, and the constants of format 2. See docs/students.md.

Every constant here is part of the format, since stored weights mean nothing without it.
`reference.py` shows how each is used.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from wayra.protocol.constants import VERSION
from wayra.protocol.errors import SetupError

FORMAT = 2
MODEL_TYPE = "wayra-student"
CONFIG = "config.json"
WEIGHTS = "model.safetensors"

WIDTH = 32
"""The number of values in a row of any table, and of a word's features."""
CHECK_COLUMN = WIDTH - 1
"""In the large table, this column holds eight more bits of the hash of the row's key."""
HEAD_INPUTS = WIDTH + 1
"""A head reads the mean of a text's features, and a constant 1."""

WORD_BYTES = 16
SPACE, LETTER, DIGIT, OTHER = range(4)
"""These are the kinds of byte. A word ends where the kind changes, except after a space."""

KEYS = 8
PAIR_KEY = 1
"""Of a word's keys, this one is for the word together with the word before it."""
MULTIPLIERS = tuple(pow(0x9E3779B97F4A7C15, power, 2**64) for power in range(1, 11))
"""Each kind of hash has an odd multiplier of its own."""

HISTORY_BITS = 15
"""Repeats are found through a hash table of 2 ** 15 entries, in which newer ones replace older."""
NO_MATCH, STEM_MATCH, WORD_MATCH, PAIR_MATCH, TRIPLE_MATCH = range(5)
MATCHES = 8
"""A word's *match* says what its text has had before: nothing, its first five bytes, the word,
or the last two or three words. The values above those are for longer runs of such triples."""

TRAITS = 4
POSITION_TRAIT, SHAPE_TRAIT = range(2)
MAX_BIT_LENGTH = 11
"""A position or a distance, in words, is known by its bit length, up to this."""
LETTER_SHAPES = 3
SHAPES = 6
FIRST_POSITION = 0
FIRST_SHAPE = FIRST_POSITION + MAX_BIT_LENGTH + 1
FIRST_LAST_MATCH = FIRST_SHAPE + SHAPES * 2 * WORD_BYTES
FIRST_DISTANCE = FIRST_LAST_MATCH + MATCHES
"""The four traits share one range of values. A trait's row is `value * MATCHES + match`."""
TRAIT_ROWS = (FIRST_DISTANCE + (MAX_BIT_LENGTH + 1) * 4) * MATCHES
FIRST_ROW_WITHOUT_LETTERS = (FIRST_SHAPE + LETTER_SHAPES * 2 * WORD_BYTES) * MATCHES


def kind_of(byte: int) -> int:
    """Return a byte's kind. Every byte of a character beyond ASCII counts as a letter."""
    if byte == ord(" "):
        return SPACE
    if byte >= 128 or bytes([byte]).isalpha():
        return LETTER
    return DIGIT if bytes([byte]).isdigit() else OTHER


def shape_of(byte: int) -> int:
    """Return the shape of a word that begins with this byte. The first three are of letters."""
    single = bytes([byte])
    tests = [single.islower(), single.isupper(), byte >= 128, single.isdigit(), single.isspace()]
    return tests.index(True) if any(tests) else len(tests)


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """What a student has seen. `coverage.py` uses it to find the texts that get no score."""

    languages: list[str]
    scripts: list[str]
    min_familiarity: float
    """A text that is at least this familiar to the student is scored without further tests."""


@dataclass(frozen=True, kw_only=True)
class StudentConfig:
    """The contents of a student's `config.json`."""

    format: int = FORMAT
    task: str
    """The task that serves this student: "perplexity" or "classify"."""
    labels: list[str]
    """A field's name if it holds numbers, or `false` and `true`, or `like`. Perplexity has none."""
    problem_type: str | None = None
    """As in transformers. It is set where the one label's score is a probability."""
    teacher: dict[str, Any]
    training: dict[str, Any]
    held_out: dict[str, Any]
    warnings: list[str]
    coverage: Coverage | None = None
    weights_sha256: str | None = None
    """Format 1 has neither this nor a coverage."""

    @classmethod
    def parse(cls, name: str, stored: dict[str, Any]) -> Self:
        """Check the config of the student `name`, which may be of any format up to today's."""
        found = stored.get("format")
        if isinstance(found, int) and found > FORMAT:
            raise SetupError(
                f"{name} is a student of format {found}, from Wayra {stored.get('wayra')}; this "
                f"version reads up to format {FORMAT}, so upgrade it"
            )
        required = ["format", "task", "labels", "teacher", "training", "held_out", "warnings"]
        if found != 1:
            required += ["coverage", "weights_sha256"]
        if missing := [key for key in required if stored.get(key) is None]:
            raise SetupError(f'the {CONFIG} of the student {name} lacks "{missing[0]}"')
        try:
            return msgspec.convert(stored, cls)
        except msgspec.ValidationError as error:
            raise SetupError(f"the {CONFIG} of the student {name} is damaged: {error}") from None

    def save(self, folder: Path) -> None:
        stored = {"model_type": MODEL_TYPE, "wayra": VERSION, **asdict(self)}
        (folder / CONFIG).write_text(json.dumps(stored, indent=1, allow_nan=False) + "\n")


def is_student_folder(folder: Path) -> bool:
    """Return whether a folder's config says that it holds a student. It may still be damaged."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(config, dict) and config.get("model_type") == MODEL_TYPE
