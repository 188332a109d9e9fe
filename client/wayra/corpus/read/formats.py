"""The file formats that Wayra knows, and how a file's name tells its format.

A format is written the way that its suffixes are, such as `parquet` or `jsonl.gz`. The command
line imports this module to build its help, so it must not import pyarrow or fsspec.
"""

import re
from dataclasses import dataclass

from wayra.protocol.errors import InputError

DESCRIPTION = (
    "jsonl, parquet, arrow, csv, tsv, txt or wet, with .gz, .zst, .xz or .bz2 if compressed"
)
"""The list of formats that help and error messages show."""
WRITTEN_AS = {"txt": "jsonl", "wet": "jsonl", "arrow": "parquet"}
"""The kinds that Wayra only reads, and the kind in which it writes their rows by default."""

_KIND_BY_SUFFIX = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
    "parquet": "parquet",
    "csv": "csv",
    "tsv": "tsv",
    "txt": "txt",
    "text": "txt",
    "arrow": "arrow",
    "feather": "arrow",
    "wet": "wet",
}
_CODEC_BY_SUFFIX = {"gz": "gzip", "zst": "zstd", "zstd": "zstd", "xz": "xz", "bz2": "bz2"}
_SUFFIX_BY_CODEC = {None: "", "gzip": ".gz", "zstd": ".zst", "xz": ".xz", "bz2": ".bz2"}
_WELL_KNOWN_FILE_SUFFIX = re.compile(
    r"\.(xls[xmb]?|ods|arrow|feather|ipc|orc|avro|pq|db|sqlite3?|duckdb|pkl|pickle|npy|npz|h5|hdf5"
    r"|xml|html?|ya?ml|md|pdf|docx?|gz|gzip|zstd?|bz2|xz|lzma|lz4|br|snappy|zip|tar|tgz|7z|rar)$",
    re.IGNORECASE,
)
_WORKBOOK_SUFFIX = re.compile(r"\.(xls[xmb]?|ods|numbers)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Format:
    """How a file lays out its rows, and how it is compressed."""

    kind: str
    """One of "jsonl", "parquet", "arrow", "csv", "tsv", "txt" and "wet"."""
    codec: str | None = None
    """One of "gzip", "zstd", "xz" and "bz2", or None for no compression."""

    def __str__(self) -> str:
        return self.kind + _SUFFIX_BY_CODEC[self.codec]


def split_suffixes(file_name: str) -> tuple[str, Format | None]:
    """Split a file name into its stem and its format: "a.csv.gz" gives "a" and csv.gz.

    If the name tells no format, the result is the whole name and None.
    """
    stem, dot, suffix = file_name.rpartition(".")
    codec = _CODEC_BY_SUFFIX.get(suffix.lower())
    if codec:
        stem, dot, suffix = stem.rpartition(".")
    kind = _KIND_BY_SUFFIX.get(suffix.lower())
    if not dot or kind is None:
        return file_name, None
    if codec and kind in ("parquet", "arrow"):  # These compress their own content.
        return file_name, None
    return stem, Format(kind, codec)


def format_of(file_name: str) -> Format | None:
    """Return the format that a file's name tells, if it tells one."""
    return split_suffixes(file_name)[1]


def codec_of(file_name: str) -> str | None:
    """Return the codec that the last suffix of a file's name tells, if it tells one."""
    return _CODEC_BY_SUFFIX.get(file_name.rpartition(".")[2].lower())


def parse(name: str) -> Format:
    """Return the format that a user has typed, such as "jsonl.gz", or raise InputError."""
    stem, format = split_suffixes(f".{name}")
    if stem or format is None:
        raise InputError(f"{name!r} is not a format; choose {DESCRIPTION}")
    return format


def is_workbook(name: str) -> bool:
    """Return whether a name is that of a spreadsheet program's own file, such as in.xlsx."""
    return _WORKBOOK_SUFFIX.search(name) is not None


def is_unsupported(name: str) -> bool:
    """Return whether a name, such as out.xlsx, is plainly a file's but tells no format of ours."""
    return format_of(name) is None and _WELL_KNOWN_FILE_SUFFIX.search(name) is not None
