"""The options of the commands that read and write a corpus."""

import argparse
import codecs
import io
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wayra.corpus.io import formats
from wayra.protocol.errors import InputError

if TYPE_CHECKING:
    from wayra.corpus.io.fields import Field
    from wayra.corpus.io.readers import Reading
    from wayra.corpus.io.sources import Source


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


def find_sources(args: argparse.Namespace) -> list["Source"]:
    from wayra.corpus.io import sources

    if not args.inputs and sys.stdin.isatty():
        raise InputError("name a file, folder, glob or URL to read, or pipe rows in")
    return sources.find(args.inputs or ["-"], args.format, args.whole_files)


def reading(args: argparse.Namespace, fields: tuple["Field", ...]) -> "Reading":
    from wayra.corpus.io.readers import Reading

    return Reading(fields, args.encoding, args.quotes, args.whole_files)


def settings(args: argparse.Namespace, fields: Sequence["Field"]) -> dict[str, Any]:
    """The shared options that change what an output holds."""
    return {
        **{field.option: field.path for field in fields if field.required},
        "--encoding": args.encoding,
        "--no-quotes": args.quotes is False or None,
        "--whole-files": args.whole_files or None,
        "--prefix": args.prefix or None,
    }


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
