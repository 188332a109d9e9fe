"""File formats, which are named as their suffixes are: `parquet`, `jsonl.gz`."""

from dataclasses import dataclass

from wayra._errors import InputError

_KINDS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
    "parquet": "parquet",
    "csv": "csv",
    "tsv": "tsv",
    "txt": "txt",
    "text": "txt",
}
_CODECS = {"gz": "gzip", "zst": "zstd", "zstd": "zstd"}
NAMES = "jsonl, parquet, csv, tsv or txt, with .gz or .zst if compressed"


@dataclass(frozen=True, slots=True)
class Format:
    kind: str
    codec: str | None = None

    def __str__(self) -> str:
        return self.kind + {None: "", "gzip": ".gz", "zstd": ".zst"}[self.codec]


def split(name: str) -> tuple[str, Format | None]:
    """A file name without the suffixes that tell its format, and that format."""
    stem, dot, suffix = name.rpartition(".")
    if codec := _CODECS.get(suffix.lower()):
        stem, dot, suffix = stem.rpartition(".")
    kind = _KINDS.get(suffix.lower())
    if not (dot and kind) or (kind == "parquet" and codec):
        return name, None
    return stem, Format(kind, codec)


def named(name: str) -> Format:
    stem, found = split(f".{name}")
    if stem or found is None:
        raise InputError(f"{name!r} is not a format; choose {NAMES}")
    return found


def codec_of(name: str) -> str | None:
    return _CODECS.get(name.rpartition(".")[2].lower())
