"""The apostrophe that keeps a spreadsheet from running a CSV cell as a formula.

`protect` adds it when a cell is written, and `restore` takes it off when the cell is read. A text
that itself begins with such an apostrophe gets another, so that every text comes back as it was.
"""

import re

# A spreadsheet runs a cell that begins with one of these, in its ASCII or its full-width form.
_FORMULA_AFTER_APOSTROPHES = re.compile(r"'*+([\t\r]|\s*[-+=@\uff0d\uff0b\uff1d\uff20])")
_NUMBER = re.compile(r"[-+]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?")


def protect(text: str) -> str:
    """Return the cell to write for a text. A number needs no protection, even with a sign."""
    if _FORMULA_AFTER_APOSTROPHES.match(text) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def restore(cell: str) -> str:
    """Return the text that `protect` wrote as this cell."""
    if cell.startswith("'") and _FORMULA_AFTER_APOSTROPHES.match(cell):
        return cell[1:]
    return cell
