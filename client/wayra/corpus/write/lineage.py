"""Which job wrote each field of a shard, with which model, and from which text.

A *shard* is an output file, and its *record* holds the *settings* of the job that wrote it. Those
say which fields that job added. The record also keeps what the input's own record said, so a
shard's *lineage* reaches back through all the jobs that its rows went through.

A model's *identity* is its fingerprint followed by any options that change its scores, as in
"3fa9c1 --max-tokens 512". The *signals* are fields such as `junk`, which `wayra signals` adds.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from wayra.corpus.read.fields import Field

# A record does not list the fields that its job added, so these tables say it. A test compares them
# with what the commands write.
_FIELDS_BY_TASK = {
    "perplexity": ("perplexity", "log_likelihood", "n_tokens", "bits_per_byte", "truncated"),
    "classify": ("label", "score", "truncated"),
    "nli": ("label", "entailment", "neutral", "contradiction", "span", "conflict"),
    "grounding": ("score", "confidence", "supported", "claims"),
}
_OPTIONAL_FIELDS_BY_TASK = {
    "perplexity": {"--signals": "unrepeated_perplexity", "--ifd": "ifd"},
    "classify": {"--scores": "scores"},
    "grounding": {
        "--supported-share": "supported_share",
        "--unsupported-claims": "unsupported_claims",
    },
}
_ZERO_SHOT_FIELDS = ("label", "score", "scores")
_SIGNALS_OF_EVERY_VERSION = ("repetition", "junk")
"""`language` is not followed, since a language's code means the same however it was found."""
_OPTIONS_WITH_VALUES = ("--labels", "--template", "--multi-label", "--threshold")
_OPTIONS_THAT_NAME_FIELDS = ("--context-field", "--pair-field")
"""It matters that these were given, but another corpus may have other names for the fields."""


@dataclass(frozen=True, slots=True)
class FieldOrigin:
    """How one field's values were computed. None stands for what no record says.

    The names of these attributes are keys in records and saved cut-offs, so they must not change.
    """

    models: dict[str, str] = field(default_factory=dict)
    """The model's name by its identity. It has two identities if it scored both texts and chats.

    There are several models if shards differ in theirs, or if a record does not say which it was.
    """
    task: str | None = None
    """The model's task, such as "perplexity"."""
    options: str | None = None
    """The options that say what the model was asked, such as the labels of `wayra zero-shot`."""
    signals: int | None = None
    """The version of the signals, if the field is one of those."""
    cleaned: bool | None = None
    """Whether the text had been cleaned by then."""

    @property
    def fingerprints(self) -> set[str]:
        """These are the models without their options."""
        return {identity.split()[0] for identity in self.models}


@dataclass(frozen=True, slots=True)
class Lineage:
    """What is known of how the fields of some rows were computed."""

    fields: dict[str, FieldOrigin] = field(default_factory=dict)
    """The origin of each field that a model wrote or that is a signal, by the field's name."""
    cleaned_texts: tuple[str, ...] = ()
    """The fields whose texts have been cleaned."""
    other_models: dict[str, str] = field(default_factory=dict)
    """The models that scored the rows under an earlier release, which did not note the fields."""
    other_signals: int | None = None
    """Likewise, the version of any signals that were added then."""

    def origin_of(self, path: str) -> FieldOrigin | None:
        """Return the origin of a value such as `scores.toxic`, or None if nothing is known."""
        if match := Field(path, "").split_path(self.fields):
            return self.fields[match[0]]
        if self.other_signals and path.lower().endswith(_SIGNALS_OF_EVERY_VERSION):
            return FieldOrigin(signals=self.other_signals)
        if self.other_models and tasks_that_may_write(path):
            return FieldOrigin(models=self.other_models)
        return None

    def after_job(
        self, settings: Mapping[str, Any], models: dict[str, str], signals: int | None
    ) -> "Lineage":
        """Add what a job did to the rows. `models` has its model, and `signals` their version."""
        prefix = settings.get("--prefix") or ""
        text_field = (settings.get("--text-field") or "").lower()
        cleaned_texts = self.cleaned_texts
        if settings.get("--clean") and text_field not in cleaned_texts:
            cleaned_texts += (text_field,)
        cleaned = text_field in cleaned_texts

        fields = dict(self.fields)
        scores = FieldOrigin(models, settings.get("command"), _options(settings), cleaned=cleaned)
        for name in _scored_fields(settings):
            fields[prefix + name] = scores
        for name in _signal_fields(settings, signals):
            fields[prefix + name] = FieldOrigin(signals=signals, cleaned=cleaned)
        return Lineage(fields, cleaned_texts)

    def fields_to_json(self) -> dict[str, Any]:
        """Return `fields` as records and saved cut-offs store them."""
        return {name: asdict(origin) for name, origin in self.fields.items()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any], cleaned_texts: tuple[str, ...] = ()) -> Self:
        """Read what `fields_to_json` returned. Keys that a later release adds are ignored."""
        origins = {
            name: FieldOrigin(
                models=dict(stored["models"]),
                task=stored["task"],
                options=stored["options"],
                signals=stored["signals"],
                cleaned=stored["cleaned"],
            )
            for name, stored in fields.items()
        }
        return cls(origins, cleaned_texts)


def tasks_that_may_write(path: str) -> list[str]:
    """Name the tasks that write a field like this one, with some `--prefix`."""
    parts = path.lower().split(".")
    tasks = []
    for task, names in _FIELDS_BY_TASK.items():
        names += tuple(_OPTIONAL_FIELDS_BY_TASK.get(task, {}).values())
        if task == "nli":
            names += _ZERO_SHOT_FIELDS
        # The language identifier's score is a signal, though its name ends as a classifier's does.
        if any(part.endswith(names) and not part.endswith("language_score") for part in parts):
            tasks.append(task)
    return tasks


def _scored_fields(settings: Mapping[str, Any]) -> list[str]:
    """Name the fields that a job's model wrote, without their prefix."""
    if settings.get("--labels"):
        return list(_ZERO_SHOT_FIELDS)
    task = settings.get("command", "")
    optional = _OPTIONAL_FIELDS_BY_TASK.get(task, {})
    chosen = [name for option, name in optional.items() if settings.get(option)]
    return [*_FIELDS_BY_TASK.get(task, ()), *chosen]


def _signal_fields(settings: Mapping[str, Any], version: int | None) -> list[str]:
    """Name the signals that a job added, without their prefix."""
    if not settings.get("--signals"):
        return []
    if version == 1 or settings.get("--no-language"):
        return list(_SIGNALS_OF_EVERY_VERSION)
    return [*_SIGNALS_OF_EVERY_VERSION, "language_score"]


def _options(settings: Mapping[str, Any]) -> str:
    words = [f"{name} {settings[name]}" for name in _OPTIONS_WITH_VALUES if settings.get(name)]
    words += [name for name in _OPTIONS_THAT_NAME_FIELDS if settings.get(name)]
    return " ".join(words)
