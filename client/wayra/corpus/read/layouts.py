"""What other programs keep in a corpus's folder that is not, or is no longer, its rows."""

import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from wayra.corpus.read.locations import Location
from wayra.protocol.errors import InputError

# By name, since people also begin the names of real data with an underscore.
_LITTER = re.compile(
    r"/(_temporary|_te?mp([._-][^/]*)?|_task_tmp\.[^/]*|_(impala_insert_)?staging|__magic[^/]*"
    r"|_spark_metadata|_delta_log|_change_data|_checkpoints?|_logs|__MACOSX|__pycache__)/"
    r"|/(_(common_)?metadata|_(started|committed)_[^/]*|_SUCCESS\.[^/]*)$"
    r"|(_\$folder\$|\._COPYING_)$"
)
_DESCRIPTION = re.compile(
    r"(dataset_(infos?|dict)|dataset-metadata|datapackage|croissant)\.json"
    r"|(readme|licen[cs]e|changelog|citation|requirements)(\.(txt|md|cff))?"
    r"|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow",  # what `datasets` keeps of a map or filter
    re.IGNORECASE,
)
_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "an Apache Hudi"}


def is_litter(path: str) -> bool:
    """Whether a job left this behind: an attempt that was not committed, a log or a marker."""
    return _LITTER.search(f"/{path}") is not None


def beside_the_rows(fs: Any, paths: Sequence[str]) -> set[str]:
    """The files that describe a data set, and Arrow files that `save_to_disk` does not list."""
    others = {path for path in paths if _DESCRIPTION.fullmatch(posixpath.basename(path))}
    arrow = [path for path in paths if path.endswith(".arrow")]
    listed = {}
    for folder in set(map(posixpath.dirname, arrow)):
        state = posixpath.join(folder, "state.json")
        try:
            files = json.loads(fs.cat_file(state))["_data_files"]
            listed[folder] = {posixpath.join(folder, each["filename"]) for each in files}
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            continue  # not a folder of `datasets`
        if missing := [path for path in sorted(listed[folder]) if not fs.exists(path)]:
            raise InputError(
                f"{Location(fs, state)} lists {Location(fs, missing[0])}, which is gone"
            )
        others.add(state)
    others |= {path for path in arrow if path not in listed.get(posixpath.dirname(path), [path])}
    return others.intersection(paths)


def refuse_tables(top: str, files: Sequence[Location], checked: set[Location]) -> None:
    """Only a table's log says which of its files, and which rows in them, still count."""
    for file in files:
        folder = file.parent
        while file.name.endswith(".parquet") and folder not in checked:
            checked.add(folder)
            if kind := _table_at(folder):
                raise InputError(
                    f"{folder} is {kind} table, whose files may hold deleted rows; export its "
                    "live rows to Parquet, or add --ignore-table-log to read the files as they are"
                )
            # Above the folder that was named, only a partition leads on to a table.
            if len(folder.path) > len(top) or "=" in folder.name or folder.name == "data":
                folder = folder.parent


def _table_at(folder: Location) -> str | None:
    for log, kind in _LOGS.items():
        if folder.fs.isdir((folder / log).path):
            return kind
    metadata = (folder / "metadata").path
    names = folder.fs.ls(metadata, detail=False) if folder.fs.isdir(metadata) else []
    return "an Apache Iceberg" if any(name.endswith(".metadata.json") for name in names) else None
