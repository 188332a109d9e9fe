"""Makes docs/reference/commands.md from the parsers of the `wayra` command."""

import argparse
import re
from collections import Counter
from collections.abc import Iterator

from manual.markdown_table import table
from wayra import cli
from wayra.cli.examples import format_examples

_INTRODUCTION = """\
# Commands

This page has what `wayra COMMAND --help` prints. Options that several commands share are described
once, [at the end](#shared-options). [Added fields](fields.md) lists what each command writes.

| Exit status | Meaning |
|---|---|
| 0 | The command is done |
| 1 | It stopped with an error, which it printed. Finished files stay |
| 2 | The usage was wrong, as when an option that takes one value is given twice |
| 3 | It is done, but it [rejected some rows](../files.md#rejects) or skipped some files |"""

_MIN_COMMANDS_TO_SHARE = 4
"""An option that reads the same in this many commands is described only once."""

_Row = tuple[str, str]


def blocks() -> Iterator[str]:
    """Yield the page's headings, paragraphs and tables."""
    _, parsers = cli.build_parser()
    rows = {name: list(_option_rows(parser)) for name, parser in parsers.items()}
    counts = Counter(row for own_rows in rows.values() for row in own_rows)
    shared = [row for row, count in counts.items() if count >= _MIN_COMMANDS_TO_SHARE]

    yield _INTRODUCTION
    yield table(
        ["Command", "What it does"],
        [(f"[`{name}`](#wayra-{name})", _summary(parser)) for name, parser in parsers.items()],
    )
    for name, parser in parsers.items():
        yield f"## wayra {name}"
        yield _summary(parser)
        yield f"```sh\n{format_examples(name)}\n```"
        if own_rows := [row for row in rows[name] if row not in shared]:
            yield table(["Option", "Meaning"], own_rows)
        flags = [re.split("[ `]", row[0])[1] for row in rows[name] if row in shared]
        listed = ", ".join(f"`{flag}`" for flag in flags)
        yield f"It also takes these [shared options](#shared-options): {listed}."
    yield "## Shared options"
    yield table(["Option", "Meaning"], shared)


def _summary(parser: argparse.ArgumentParser) -> str:
    """Return the paragraph of a command's description that comes before its examples."""
    return " ".join((parser.description or "").partition("\n\n")[0].split())


def _option_rows(parser: argparse.ArgumentParser) -> Iterator[_Row]:
    """Yield the spelling and the help of each of a command's options."""
    for action in parser._actions:
        if action.dest == "help" or action.help == argparse.SUPPRESS:
            continue
        value = action.metavar or action.dest.upper()
        if not action.option_strings:
            spellings = [str(value)]
        elif action.nargs == 0:
            spellings = list(action.option_strings)
        else:
            spellings = [f"{flag} {value}" for flag in action.option_strings]
        meaning = (action.help or "") % {"default": action.default}
        if action.choices:
            meaning += f". One of {', '.join(f'`{choice}`' for choice in action.choices)}"
        yield ", ".join(f"`{each}`" for each in spellings), _as_markdown(meaning)


def _as_markdown(help_text: str) -> str:
    """Begin a help text with a capital, and mark its flags and variables as code."""
    parts = help_text.split("`")
    # The even parts lie outside the backticks that the text already has.
    parts[::2] = [re.sub(r"(--[a-z-]+|\$[A-Z_]+)", r"`\1`", part) for part in parts[::2]]
    text = "`".join(parts)
    return text if text.startswith(("gRPC", "jsonl")) else text[:1].upper() + text[1:]
