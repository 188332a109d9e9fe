"""Recognizing the files that other programs keep in a corpus's folder beside its rows.

Spark, Hive and Hadoop leave working files, and Hugging Face `datasets` leaves descriptions and
caches. Table formats such as Delta Lake keep Parquet files whose rows have since been deleted.
The search for a job's inputs uses these checks, so that none of that is read as data.
"""

import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from wayra.corpus.read import stores
from wayra.corpus.read.locations import Location
from wayra.protocol.errors import InputError

# These are listed by name, since people also begin the names of real data with an underscore.
_WORKING_FILE = re.compile(
    r"/(_temporary|_te?mp([._-][^/]*)?|_task_tmp\.[^/]*|_(impala_insert_)?staging|__magic[^/]*"
    r"|_spark_metadata|_delta_log|_change_data|_checkpoints?|_logs|__MACOSX|__pycache__)/"
    r"|/(_(common_)?metadata|_(started|committed)_[^/]*|_SUCCESS\.[^/]*)$"
    r"|(_\$folder\$|\._COPYING_)$"
)
_ACCOMPANYING_FILE_NAME = re.compile(
    r"(dataset_(infos?|dict)|dataset-metadata|datapackage|croissant)\.json"
    r"|(readme|licen[cs]e|changelog|citation|requirements)(\.(txt|md|cff))?"
    r"|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow",  # `datasets` caches a map or a filter in these.
    re.IGNORECASE,
)
_TABLE_FORMAT_BY_LOG_FOLDER = {"_delta_log": "a Delta Lake", ".hoodie": "an Apache Hudi"}


def is_working_file(path: str) -> bool:
    """Return whether a path is another program's uncommitted attempt, log or marker."""
    return _WORKING_FILE.search(f"/{path}") is not None


def accompanying_files(fs: Any, paths: Sequence[str]) -> set[str]:
    """Return those of the paths, on the fsspec file system `fs`, that only accompany a data set.

    These are descriptions such as a README. In a folder that `datasets` has saved, they are also
    its state.json, and the Arrow files that state.json does not list.
    """
    accompanying = {
        path for path in paths if _ACCOMPANYING_FILE_NAME.fullmatch(posixpath.basename(path))
    }
    arrow_paths_by_folder: dict[str, set[str]] = {}
    for path in paths:
        if path.endswith(".arrow"):
            arrow_paths_by_folder.setdefault(posixpath.dirname(path), set()).add(path)
    for folder, arrow_paths in arrow_paths_by_folder.items():
        state = Location(fs, folder) / "state.json"
        data_paths = _listed_data_files(state)
        if data_paths is not None:
            accompanying.add(state.path)
            accompanying |= arrow_paths - data_paths
    return accompanying.intersection(paths)


def _listed_data_files(state: Location) -> set[str] | None:
    """Return the paths that a state.json of `datasets` lists, or None if there is no such file."""
    try:
        entries = json.loads(state.read_bytes())["_data_files"]
        paths = {(state.parent / entry["filename"]).path for entry in entries}
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None
    for path in sorted(paths):
        if not Location(state.fs, path).exists():
            raise InputError(f"{state} lists {Location(state.fs, path)}, which is gone")
    return paths


def refuse_logged_tables(
    named_folder: str, files: Sequence[Location], checked_folders: set[Location]
) -> None:
    """Raise InputError if any Parquet file belongs to a Delta Lake, Hudi or Iceberg table.

    Only such a table's log says which of its files, and which rows in them, still count. The log
    is sought from each file's folder up to `named_folder`, the one that the user named, and above
    that as long as the folders look like parts of a table. `checked_folders` is updated, so that
    several calls look at each folder only once.
    """
    for file in files:
        if not file.name.endswith(".parquet") or stores.is_web(file.fs):
            continue
        folder = file.parent
        while folder not in checked_folders:
            checked_folders.add(folder)
            table_format = _table_format_at(folder)
            if table_format:
                raise InputError(
                    f"{folder} is {table_format} table, whose files may hold deleted rows; export "
                    "its live rows to Parquet, or add --ignore-table-log to read the files as "
                    "they are"
                )
            is_below_named_folder = len(folder.path) > len(named_folder)
            may_be_part_of_table = "=" in folder.name or folder.name == "data"
            if not (is_below_named_folder or may_be_part_of_table):
                break
            folder = folder.parent


def _table_format_at(folder: Location) -> str | None:
    """Return the name, with its article, of the table format whose log is in this folder."""
    for log_folder, table_format in _TABLE_FORMAT_BY_LOG_FOLDER.items():
        if (folder / log_folder).is_dir():
            return table_format
    metadata = folder / "metadata"
    if metadata.is_dir():
        with metadata.explained("read"):
            names = folder.fs.ls(metadata.path, detail=False)
        if any(name.endswith(".metadata.json") for name in names):
            return "an Apache Iceberg"
    return None
