"""The options of the commands that read and write a corpus."""

import argparse
import codecs
import io
import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wayra.cli import options
from wayra.corpus.read import formats
from wayra.protocol.errors import InputError
from wayra.terminal import counted, note

if TYPE_CHECKING:
    from wayra.corpus.read.fields import Field
    from wayra.corpus.read.readers import ReadOptions
    from wayra.corpus.read.sources import Source
    from wayra.corpus.run.job import Output

REJECTS = 3
STATUS = f"Exit status: 0 done, 1 error, 2 wrong usage, {REJECTS} done but with rejects."


def add_input(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    parser.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="file, folder, glob or URL (default: -, a pipe)"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="no progress bar or summary")
    parser.set_defaults(whole_files=False)
    group = parser.add_argument_group("input (a field may be nested: meta.text)")
    group.add_argument(
        "--format", type=_format, help=f"{formats.NAMES} (default: by suffix; jsonl for a pipe)"
    )
    group.add_argument("--encoding", type=_encoding, help="default: UTF-8")
    group.add_argument(
        "--quotes",
        action=argparse.BooleanOptionalAction,
        help="whether quotation marks in CSV and TSV enclose cells (default: unless in doubt)",
    )
    about = "record a file that can't be read, and go on with the next"
    group.add_argument("--skip-bad-files", action="store_true", help=about)
    about = "read the files of a Delta Lake, Iceberg or Hudi table, deleted rows included"
    group.add_argument("--ignore-table-log", action="store_true", help=about)
    return group


def add_field(group: argparse._ArgumentGroup, name: str, optional: str | None = None) -> None:
    """`optional` is the help of a field that has no default."""
    default, about = (None, optional) if optional else (name, f"default: {name}")
    group.add_argument(f"--{name}-field", default=default, metavar="FIELD", help=about)


def add_output(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    about = "a file, or a folder for one shard an input (default: print JSON Lines)"
    group.add_argument("-o", "--output", help=about)
    about = "in a folder (default: as the input)"
    group.add_argument("--output-format", type=_format, metavar="FORMAT", help=about)
    group.add_argument("--prefix", default="", help="put before the name of each added field")
    about = "replace outputs made from another input, model or options"
    group.add_argument("--overwrite", action="store_true", help=about)


def add_processes(group: argparse._ActionsContainer) -> None:
    about = "that read and write shards at once (default: as many as the job can use)"
    group.add_argument("--processes", type=options.positive_int, metavar="N", help=about)


def find_sources(args: argparse.Namespace) -> list["Source"]:
    from wayra.corpus.read import sources

    if not args.inputs and sys.stdin.isatty():
        raise InputError("name a file, folder, glob or URL to read, or pipe rows in")
    return sources.find(args.inputs or ["-"], args.format, args.whole_files, args.ignore_table_log)


def read_options(args: argparse.Namespace, fields: tuple["Field", ...]) -> "ReadOptions":
    from wayra.corpus.read.readers import ReadOptions

    skipped: dict[str, str] | None = {} if args.skip_bad_files else None
    return ReadOptions(fields, args.encoding, args.quotes, args.whole_files, skipped=skipped)


def settings(args: argparse.Namespace, fields: Sequence["Field"]) -> dict[str, Any]:
    """The shared options that change what an output holds."""
    return {
        **{field.option: field.path for field in fields if field.required},
        "--encoding": args.encoding,
        "--no-quotes": args.quotes is False or None,
        "--whole-files": args.whole_files or None,
        "--prefix": args.prefix or None,
    }


def status(outputs: Sequence["Output"]) -> int:
    """Say what a finished job left out, and return its exit status."""
    from wayra.corpus.write.record import BAD_FILES

    code = 0
    for count, verb, noun in (("rejects", "rejected", "row"), (BAD_FILES, "skipped", "bad file")):
        if those := [each for each in outputs if each.record.counts.get(count)]:
            number = counted(sum(each.record.counts[count] for each in those), noun)
            note(f"{verb} {number}, {_whereabouts(those, count == BAD_FILES)}")
            code = REJECTS
    return code


def _whereabouts(outputs: Sequence["Output"], of_files: bool) -> str:
    from wayra.corpus.read.locations import open_file

    places = list(dict.fromkeys(each.rejects for each in outputs))
    where = f"in {places[0]}" + (f" and {len(places) - 1:,} more" if places[1:] else "")
    if of_files:
        return f"recorded {where}"
    if not places[0].fs.exists(places[0].path):
        return f"once kept {where}"
    with open_file(places[0]) as file:
        first = next(entry for entry in map(json.loads, file) if "after" not in entry)
    unit = "line" if "line" in first else "row"
    return f"kept {where}; the first is {first['file']}, {unit} {first[unit]}: {first['reason']}"


def _format(name: str) -> formats.Format:
    try:
        return formats.named(name)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _encoding(name: str) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    known = codecs.lookup(name).name
    return None if known in ("utf-8", "utf-8-sig") else known
