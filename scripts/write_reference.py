"""Write the two pages of the manual that come from the source.

    python scripts/write_reference.py

docs/reference/python.md is made from the docstrings, and docs/reference/commands.md from the
parsers. They are committed, so that they can be read on a code host. A test fails when they are out
of date.
"""

from pathlib import Path

from manual import commands_page, python_page

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
_NOTICE = "<!-- Written by scripts/write_reference.py. Change the source, and run that script. -->"


def pages() -> dict[Path, str]:
    """Return the text of each generated page, by its path."""
    blocks = {"python.md": python_page.blocks(), "commands.md": commands_page.blocks()}
    return {FOLDER / name: "\n\n".join([*parts, _NOTICE]) + "\n" for name, parts in blocks.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
