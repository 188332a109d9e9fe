"""The resume record: what an output file is made from, and how much of it is done.

Each output file NAME has its record, as JSON, in .wayra/NAME.record beside it. While the file is
unfinished, its rows and its rejects are in two append-only files called journals, and the record
says how much of them is valid. docs/reference/formats.md describes the format, which later releases
must go on reading.

The *signals* are fields such as `junk` and `language`, which `wayra signals` adds to rows. A
model's *fingerprint* is a hash of its weights, tokenizer, window and labels.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Self

from wayra.corpus.read.locations import Location
from wayra.corpus.read.sources import WORK_FOLDER
from wayra.corpus.write.lineage import Lineage

VERSION = 1
"""The version of the record, of the journals, and of the fields of an output and its rejects."""
SIGNALS_VERSION_KEY = "signals version"
"""The setting of a job that adds the signals, which says how they are computed."""
CLEANING_VERSION_KEY = "cleaning version"
"""The setting of a job that cleans its texts, which says how their lines are chosen."""
BAD_FILES = "bad files"
"""The key in `Record.counts` whose value is 1 if the input could not be read to its end."""
CHATS = "chats"
"""The key in `Record.counts` for the number of rows that were scored as chats."""
CHAT_TEMPLATE = "chat template"
"""The setting that holds the model's `chat_fingerprint`. It matters only to rows that are chats."""
LATER_WINDOWS = "later windows"
"""The setting of a job whose windows all begin with the model's BOS token."""
GROUNDING_RULES = "grounding rules"
"""The setting that holds the version of the rules by which answers are cut and judged."""

_OPTIONS_THAT_CHANGE_SCORES = (
    "--max-tokens",
    "--stride",
    "--passages",
    LATER_WINDOWS,
    GROUNDING_RULES,
)


@dataclass(slots=True)
class Record:
    """The state of one output, as of its last checkpoint if it was read from disk."""

    settings: dict[str, Any]
    """The command, the model's fingerprint and the options that change what the output holds."""
    input_stamp: str | None
    """A hash of the input's name, size and version, or None for a pipe."""
    version: int = VERSION
    origin: str | None = None
    """The input's canonical path or URL, or None for a pipe."""
    signals: int | None = None
    """The version of the signals that this job or an earlier one added to the rows, if any did."""
    row_number: int = 0
    """The row number of the last input row that is done. A resumed job continues after it."""
    input_bytes: float = 0
    """About how many bytes of the input are done, for the progress bar."""
    rows_bytes: int = 0
    """How many bytes of the rows' journal are valid."""
    rejects_bytes: int = 0
    """How many bytes of the rejects' journal are valid."""
    counts: dict[str, float] = field(default_factory=dict)
    """The totals for the job's summary, such as "rows" and "rejects"."""
    complete: bool = False
    """Whether all the input is done, so that at most the move to the final name remains."""
    output_bytes: int = 0
    """The size of the complete output, by which a later change to it is noticed."""
    models: dict[str, str] = field(default_factory=dict)
    """The names of the models that scored the rows, in this job or before, by `scoring_key`."""
    input_lineage: Lineage = field(default_factory=Lineage)
    """How earlier jobs computed the fields that the input already had."""

    @classmethod
    def read(cls, location: Location) -> Self:
        """Load a record of any release. A damaged one raises ValueError, LookupError or TypeError.

        Keys that this release does not know are ignored. Of a record of a later version, only
        that version is returned, so that the caller can refuse it.
        """
        stored = json.loads(location.read_bytes())
        if stored["version"] > VERSION:
            return cls(settings={}, input_stamp=None, version=stored["version"])
        stored = _migrate(stored)
        return cls(
            settings=stored["settings"],
            input_stamp=stored["input"],
            version=stored["version"],
            origin=stored["origin"],
            signals=stored["signals"],
            row_number=stored["place"],
            input_bytes=stored["input_bytes"],
            rows_bytes=stored["rows_bytes"],
            rejects_bytes=stored["rejects_bytes"],
            counts=stored["counts"],
            complete=stored["complete"],
            output_bytes=stored["output_bytes"],
            models=stored["models"],
            input_lineage=Lineage.from_json(stored["input_fields"], tuple(stored["input_cleaned"])),
        )

    def to_json(self) -> str:
        """Return the text to store. Its keys are part of the format, and never change."""
        stored = {
            "settings": self.settings,
            "input": self.input_stamp,
            "version": self.version,
            "origin": self.origin,
            "signals": self.signals,
            "place": self.row_number,
            "input_bytes": self.input_bytes,
            "rows_bytes": self.rows_bytes,
            "rejects_bytes": self.rejects_bytes,
            "counts": self.counts,
            "complete": self.complete,
            "output_bytes": self.output_bytes,
            "models": self._models_of_rows(),
            "input_fields": self.input_lineage.fields_to_json(),
            "input_cleaned": self.input_lineage.cleaned_texts,
        }
        return json.dumps(stored, indent=2)

    def lineage(self) -> Lineage:
        """Return how this job and the earlier ones computed the output's fields."""
        lineage = self.input_lineage.after_job(self.settings, self._own_models(), self.signals)
        origins = lineage.fields.values()
        placed = {key for origin in origins for key in origin.models}
        other_models = {key: name for key, name in self.models.items() if key not in placed}
        has_placed_signals = any(origin.signals for origin in origins)
        other_signals = None if has_placed_signals else self.signals
        return replace(lineage, other_models=other_models, other_signals=other_signals)

    def _own_models(self) -> dict[str, str]:
        """Return the entries of `models` that stand for this job's model."""
        text_key = scoring_key(self.settings)
        keys = {text_key, _chat_key(self.settings)}
        # A finished shard that `carry_over` brought up to date also has the key that it had before.
        earlier_key = scoring_key(self.settings | {LATER_WINDOWS: None})
        if not any(earlier_key in origin.models for origin in self.input_lineage.fields.values()):
            keys.add(earlier_key)
        return {key: name for key, name in self.models.items() if key in keys}

    def _models_of_rows(self) -> dict[str, str]:
        """Return `models`, with the job's own model once for plain texts and once for chats.

        Only the kinds of row that the output has are listed. So cut-offs that were chosen on chats
        are bound to the template, and those for plain texts are not. An empty output suits both.
        """
        template = self.settings.get(CHAT_TEMPLATE)
        text_key = scoring_key(self.settings)
        chat_key = _chat_key(self.settings)
        name = self.models.get(text_key, self.models.get(chat_key))
        if not template or name is None:
            return self.models
        rows, chats = self.counts.get("rows", 0), self.counts.get(CHATS, 0)
        models = {key: each for key, each in self.models.items() if key not in (text_key, chat_key)}
        if rows > chats or not rows:
            models[text_key] = name
        if chats or (self.complete and not rows):
            models[chat_key] = name
        return models


def _chat_key(settings: dict[str, Any]) -> str:
    return f"{scoring_key(settings)} {CHAT_TEMPLATE} {settings.get(CHAT_TEMPLATE)}"


def _migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Fill in the keys that the records of earlier releases may lack."""
    stored = {"signals": 1 if "--signals" in stored["settings"] else None} | stored
    stored = {"origin": None, "input_bytes": 0, "models": {}} | stored
    stored = {"input_fields": {}, "input_cleaned": []} | stored
    # Release 1 stored its own model's fingerprint in the settings, but no model's name.
    key = scoring_key(stored["settings"])
    if key and CHAT_TEMPLATE not in stored["settings"]:
        stored["models"] = {key: "a model"} | stored["models"]
    return stored


def record_of(target: Location) -> Location:
    """Return where the record of an output file is kept."""
    return target.parent / WORK_FOLDER / f"{target.name}.record"


def scoring_key(settings: dict[str, Any]) -> str:
    """Return the model's fingerprint and the options that change its scores, as one string.

    An example is "0a1b2c --stride 8". The result is empty for a job that has no model.
    """
    if "model" not in settings:
        return ""
    options = [
        f"{name} {settings[name]}" for name in _OPTIONS_THAT_CHANGE_SCORES if settings.get(name)
    ]
    return " ".join([settings["model"], *options])


def first_difference(old: dict[str, Any], new: dict[str, Any]) -> tuple[str, str] | None:
    """Describe the first setting that differs, or return None if none does.

    The result is the setting with its old value, and its new value: ("--stride 8", "none").
    If it had no old value, the result is like ("no --stride", "--stride 8").
    """
    for name in new | old:
        old_value, new_value = old.get(name), new.get(name)
        if old_value == new_value:
            continue
        if old_value is None:
            return f"no {name}", f"{name} {new_value}"
        return f"{name} {old_value}", "none" if new_value is None else str(new_value)
    return None
