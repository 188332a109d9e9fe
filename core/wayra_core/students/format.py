"""A student's folder, and how its bytes become rows of its table. Format 1; see docs/students.md.

Every constant here is part of the format: stored weights mean nothing without it.
"""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from wayra.protocol.constants import VERSION
from wayra.protocol.errors import SetupError

FORMAT = 1
MODEL_TYPE = "wayra-student"
CONFIG, WEIGHTS = "config.json", "model.safetensors"

PATCH, BLOCK = 8, 64
"""Bytes that the layers read together; and bytes that have one output, which is a token's part."""
WINDOW = 256
"""Blocks. No byte knows of another window."""
PADDING = 0xFF
"""Fills a text's last block. UTF-8 has no such byte, and its row of the table is zero."""
NGRAMS = (3, 5, 7, 10)
"""For each byte, the runs of these lengths that end there are looked up by their hashes."""
REPEATS, REACH = (4, 7, 11, 20), 4096
"""Runs of these lengths are flagged if they also ended up to this many bytes earlier."""
MULTIPLIER = 0x9E3779B1
"""A run's hash is its length plus each byte, the last first, times this, its square and so on."""
MIXER = 0x85EBCA6B
"""The top bits of a hash times this are its row."""

LOOKUPS = 2 + len(NGRAMS)
"""Rows for each byte: its own; one for its flags and its place's bit length; and its runs'."""
FIRST_FLAGS_ROW = 256
FIRST_NGRAM_ROW = FIRST_FLAGS_ROW + (16 << len(REPEATS))

SUMS, MEAN = 4, 2
"""Values for each block. A text's result is always a ratio of their sums.

`SUMS` are a teacher's loss and tokens, and the same without the repeated tokens. `MEAN` is a
field's value times a weight, and that weight.
"""


def table_size(bits: int) -> int:
    return FIRST_NGRAM_ROW + (len(NGRAMS) << bits)


def table_bits(size: int) -> int:
    return max((size - FIRST_NGRAM_ROW) // len(NGRAMS), 2).bit_length() - 1


@dataclass(frozen=True, kw_only=True)
class StudentConfig:
    task: str
    """That serves it."""
    labels: list[str]
    """For a learnt field: its name if it is a number, and else `false` and `true`."""
    teacher: dict[str, Any]
    training: dict[str, Any]
    held_out: dict[str, Any]
    warnings: list[str]
    format: int = 1
    weights_sha256: str | None = None
    problem_type: str | None = None

    @classmethod
    def parse(cls, name: str, stored: dict[str, Any]) -> Self:
        if isinstance(found := stored.get("format"), int) and found > FORMAT:
            raise SetupError(
                f"{name} is a student of format {found}, from Wayra {stored.get('wayra')}; this "
                f"version reads up to format {FORMAT}, so upgrade it"
            )
        names = [each.name for each in fields(cls)][:6]
        if missing := [each for each in ("format", *names) if stored.get(each) is None]:
            raise SetupError(f'the {CONFIG} of the student {name} lacks "{missing[0]}"')
        return cls(**{each: stored[each] for each in names})

    def save(self, folder: Path) -> None:
        stored = {"model_type": MODEL_TYPE, "format": FORMAT, "wayra": VERSION, **asdict(self)}
        (folder / CONFIG).write_text(json.dumps(stored, indent=1, allow_nan=False) + "\n")


def is_student_folder(folder: Path) -> bool:
    """Return whether a folder's config says that it holds a student. It may still be damaged."""
    try:
        config = json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(config, dict) and config.get("model_type") == MODEL_TYPE
