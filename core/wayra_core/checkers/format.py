"""A checker's folder: `checker.json`, and the adapter's weights. See docs/reference/formats.md.

The format's version also covers the prompt and the three classes of `tasks/grounding/formats.py`,
without which the weights mean nothing.

A *checker* is a model that marks the words of an answer that its sources do not support. It is
stored as a small LoRA adapter, and names the encoder that the adapter is put on. One is shipped
with Wayra, and `wayra train-checker` makes others.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from wayra.protocol.constants import VERSION
from wayra.protocol.errors import SetupError
from wayra.protocol.grounding import SHIPPED_CHECKER

FORMAT = 1
CONFIG = "checker.json"
WEIGHTS = "adapter.safetensors"
SHIPPED_FOLDER = Path(__file__).parent / "shipped"


@dataclass(frozen=True, kw_only=True)
class CheckerConfig:
    """The contents of `checker.json`."""

    base: str
    """The encoder that the adapter changes: `owner/name@revision`, or a folder."""
    training: dict[str, Any] = field(default_factory=dict)
    """What it was trained on, for the reader."""
    held_out: dict[str, Any] = field(default_factory=dict)
    """How it did on answers that it was not trained on, for the reader."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the config. Raise `SetupError` if it is damaged or too new, or has no weights."""
        try:
            stored = json.loads((folder / CONFIG).read_bytes())
            if stored["format"] > FORMAT:
                raise SetupError(
                    f"{folder} is a checker of format {stored['format']}, from Wayra "
                    f"{stored['wayra']}; this version reads up to format {FORMAT}, so upgrade it"
                )
            config = cls(
                base=str(stored["base"]), training=stored["training"], held_out=stored["held_out"]
            )
        except (ValueError, LookupError, TypeError) as error:
            raise SetupError(f"{folder / CONFIG} is damaged ({error!r})") from None
        if not (folder / WEIGHTS).is_file():
            raise SetupError(f"the checker {folder} has no {WEIGHTS}")
        return config

    def save(self, folder: Path) -> None:
        stored = {"format": FORMAT, "wayra": VERSION, **asdict(self)}
        (folder / CONFIG).write_text(json.dumps(stored, indent=1, allow_nan=False) + "\n")


def folder_of(name: str) -> Path | None:
    """Return the folder of the checker that a user names, or None if the name is no checker's."""
    folder = SHIPPED_FOLDER if name == SHIPPED_CHECKER else Path(name).expanduser().absolute()
    return folder if (folder / CONFIG).is_file() else None
