"""Reads the JSON Lines files that evaluate.py and compare_scores.py are given."""

import json
import sys
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def read_rows(path: Path, required_fields: list[str]) -> list[Row]:
    """Read a JSON Lines file, or exit with a message unless every row has the fields."""
    try:
        rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except ValueError as error:
        sys.exit(f"{path} is not JSON Lines: {error}")
    if not rows:
        sys.exit(f"{path} has no rows")
    for number, row in enumerate(rows, 1):
        for field in required_fields:
            if not isinstance(row, dict) or field not in row:
                sys.exit(f'{path} has no "{field}" in row {number:,}')
    return rows
