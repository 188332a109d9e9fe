"""The options and the exit status that all the commands which read or write a corpus share.

A command builds its parser with the `add_` functions. When it runs, `find_sources`, `read_options`
and `settings` interpret the parsed arguments, and `status` ends the job. The modules that need
pyarrow or fsspec are imported inside the functions, so that `wayra --help` starts quickly.

A source is one input, and a shard is the output file made from it. A row that can't be used is
rejected: it goes to a separate file of rejects with its reason, and the job carries on.
"""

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
    from wayra.corpus.read.locations import Location
    from wayra.corpus.read.readers import ReadOptions
    from wayra.corpus.read.sources import Source
    from wayra.corpus.write.base import Output

EXIT_WITH_REJECTS = 3
"""The exit status of a job that finished, but rejected some rows or skipped some files."""
EXIT_STATUS_HELP = (
    "The exit status is 0 when the job is done, 1 after an error, 2 for wrong usage,\n"
    f"and {EXIT_WITH_REJECTS} when it is done but some rows were rejected."
)


def add_input(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the inputs, --quiet and the reading options. Return the group, for a command's fields."""
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a file, folder, glob or URL (default: standard input)",
    )
    parser.add_argument(
        "-q", "--quiet", action="store_true", help="show no progress bar or summary"
    )
    parser.set_defaults(whole_files=False)  # Only some commands add --whole-files.
    group = parser.add_argument_group("input", "A field may be nested, as in meta.text.")
    group.add_argument(
        "--format",
        type=_parse_format,
        help=f"{formats.DESCRIPTION} (default: by suffix; jsonl for a pipe)",
    )
    group.add_argument(
        "--encoding", type=_parse_encoding, help="the files' encoding (default: UTF-8)"
    )
    group.add_argument(
        "--quotes",
        action=argparse.BooleanOptionalAction,
        help="whether quotation marks in CSV and TSV enclose cells (default: they do, but the "
        "job stops to ask if that looks wrong)",
    )
    group.add_argument(
        "--skip-bad-files",
        action="store_true",
        help="record a file that can't be read, and go on with the next",
    )
    group.add_argument(
        "--ignore-table-log",
        action="store_true",
        help="read the files of a Delta Lake, Iceberg or Hudi table, deleted rows included",
    )
    return group


def add_field(group: argparse._ArgumentGroup, name: str, optional: str | None = None) -> None:
    """Add the option --NAME-field, which says where a row has one of the command's values.

    The option's default is `name`. For a field that is read only if the user names it, pass its
    help text as `optional`.
    """
    flag = f"--{name}-field"
    if optional:
        group.add_argument(flag, metavar="FIELD", help=optional)
    else:
        group.add_argument(
            flag,
            default=name,
            metavar="FIELD",
            help=f"the field that holds the {name} (default: {name})",
        )


def add_output(parser: argparse.ArgumentParser) -> None:
    """Add the options that say where the rows are written, and how."""
    group = parser.add_argument_group("output")
    group.add_argument(
        "-o",
        "--output",
        help="a file, or a folder that gets one file for each input (default: print JSON Lines)",
    )
    group.add_argument(
        "--output-format",
        type=_parse_format,
        metavar="FORMAT",
        help="the format of the files in an output folder (default: that of the input)",
    )
    group.add_argument(
        "--prefix", default="", help="text to put before the name of each added field"
    )
    group.add_argument(
        "--overwrite",
        action="store_true",
        help="replace outputs made from another input, model or options",
    )


def add_processes(group: argparse._ActionsContainer) -> None:
    """Add --processes, for a command that can share its work among several."""
    group.add_argument(
        "--processes",
        type=options.positive_int,
        metavar="N",
        help="how many processes share the work (default: as many as the job can use)",
    )


def find_sources(args: argparse.Namespace, names: list[str] | None = None) -> list["Source"]:
    """Find the files of `names`, or else of the inputs, or else take standard input."""
    from wayra.corpus.read import sources

    names = names or args.inputs
    if not names and sys.stdin.isatty():
        raise InputError("name a file, folder, glob or URL to read, or pipe rows in")
    return sources.find(
        names or ["-"],
        args.format,
        whole_files=args.whole_files,
        ignore_table_log=args.ignore_table_log,
    )


def read_options(args: argparse.Namespace, fields: tuple["Field", ...]) -> "ReadOptions":
    """Return how to read the inputs, for a job that needs these fields of each row."""
    from wayra.corpus.read.readers import ReadOptions

    return ReadOptions(
        fields,
        encoding=args.encoding,
        quotes=args.quotes,
        whole_files=args.whole_files,
        skipped={} if args.skip_bad_files else None,
    )


def settings(args: argparse.Namespace, fields: Sequence["Field"]) -> dict[str, Any]:
    """Return the values of the shared options that change what an output holds.

    They are stored with each output, which is resumed only by a run with the same values. An
    option that is not used is None, which compares as equal to one that was never stored.
    """
    return {
        **{field.option: field.path for field in fields if field.required},
        "--encoding": args.encoding,
        "--no-quotes": True if args.quotes is False else None,
        "--whole-files": True if args.whole_files else None,
        "--prefix": args.prefix or None,
    }


def status(outputs: Sequence["Output"]) -> int:
    """Say which rows and files a finished job left out, and return the job's exit status."""
    from wayra.corpus.write.record import BAD_FILES

    rejected_rows, rejects_files = _count_and_locate(outputs, "rejects")
    if rejected_rows:
        note(f"rejected {counted(rejected_rows, 'row')}, {_describe_rejects(rejects_files)}")
    bad_files, rejects_files = _count_and_locate(outputs, BAD_FILES)
    if bad_files:
        note(f"skipped {counted(bad_files, 'bad file')}, recorded in {_name_files(rejects_files)}")
    return EXIT_WITH_REJECTS if rejected_rows or bad_files else 0


def _count_and_locate(outputs: Sequence["Output"], key: str) -> tuple[float, list["Location"]]:
    """Return the total of one of the outputs' counts, and the rejects files that tell of it."""
    affected = [output for output in outputs if output.record.counts.get(key)]
    total = sum(output.record.counts[key] for output in affected)
    # Outputs that are printed all share one rejects file.
    return total, list(dict.fromkeys(output.rejects for output in affected))


def _describe_rejects(rejects_files: Sequence["Location"]) -> str:
    """Say where the rejected rows are, and why the first of them was rejected."""
    where = _name_files(rejects_files)
    if not rejects_files[0].exists():  # An earlier run wrote it, and it has been deleted.
        return f"once kept in {where}"
    with rejects_files[0].open() as file:
        # An entry with the key "after" stands for a bad file, and not for a row.
        first = next(entry for entry in map(json.loads, file) if "after" not in entry)
    unit = "line" if "line" in first else "row"
    return f"kept in {where}; the first is {first['file']}, {unit} {first[unit]}: {first['reason']}"


def _name_files(files: Sequence["Location"]) -> str:
    if len(files) == 1:
        return str(files[0])
    return f"{files[0]} and {len(files) - 1:,} more"


def _parse_format(name: str) -> formats.Format:
    try:
        return formats.parse(name)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parse_encoding(name: str) -> str | None:
    """Return an encoding's canonical name, or None for UTF-8, which is the default."""
    try:
        io.TextIOWrapper(io.BytesIO(), name)  # Unlike `codecs.lookup`, this refuses base64.
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding") from None
    canonical_name = codecs.lookup(name).name
    return None if canonical_name in ("utf-8", "utf-8-sig") else canonical_name
