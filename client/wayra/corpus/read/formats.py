"""File formats, which are named as their suffixes are: `parquet`, `jsonl.gz`."""

import re
from dataclasses import dataclass

from wayra.protocol.errors import InputError

_KINDS = {kind: kind for kind in ("jsonl", "parquet", "csv", "tsv", "txt", "arrow", "wet")}
_KINDS |= {"ndjson": "jsonl", "json": "jsonl", "text": "txt", "feather": "arrow"}
_CODECS = {"gz": "gzip", "zst": "zstd", "zstd": "zstd", "xz": "xz", "bz2": "bz2"}
_SUFFIXES = {None: "", "gzip": ".gz", "zstd": ".zst", "xz": ".xz", "bz2": ".bz2"}
_UNSUPPORTED = re.compile(
    r"\.(xls[xmb]?|ods|arrow|feather|ipc|orc|avro|pq|db|sqlite3?|duckdb|pkl|pickle|npy|npz|h5|hdf5"
    r"|xml|html?|ya?ml|md|pdf|docx?|gz|gzip|zstd?|bz2|xz|lzma|lz4|br|snappy|zip|tar|tgz|7z|rar)$",
    re.IGNORECASE,
)
NAMES = "jsonl, parquet, arrow, csv, tsv, txt or wet, with .gz, .zst, .xz or .bz2 if compressed"
WRITTEN_AS = {"txt": "jsonl", "wet": "jsonl", "arrow": "parquet"}
"""The kinds that are only read, and what their shards become."""


@dataclass(frozen=True, slots=True)
class Format:
    kind: str
    codec: str | None = None

    def __str__(self) -> str:
        return self.kind + _SUFFIXES[self.codec]


def split(name: str) -> tuple[str, Format | None]:
    """A file name without the suffixes that tell its format, and that format."""
    stem, dot, suffix = name.rpartition(".")
    if codec := _CODECS.get(suffix.lower()):
        stem, dot, suffix = stem.rpartition(".")
    kind = _KINDS.get(suffix.lower())
    if not (dot and kind) or (kind in ("parquet", "arrow") and codec):
        return name, None
    return stem, Format(kind, codec)


def named(name: str) -> Format:
    stem, found = split(f".{name}")
    if stem or found is None:
        raise InputError(f"{name!r} is not a format; choose {NAMES}")
    return found


def is_unsupported(name: str) -> bool:
    """Whether this is plainly the name of a file, in none of these formats."""
    return split(name)[1] is None and _UNSUPPORTED.search(name) is not None


def codec_of(name: str) -> str | None:
    return _CODECS.get(name.rpartition(".")[2].lower())
