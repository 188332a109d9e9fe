"""Choosing where each input's rows go: a shard of its own, or standard output."""

import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from wayra.corpus.read import formats
from wayra.corpus.read.formats import Format
from wayra.corpus.read.locations import Location
from wayra.corpus.read.sources import REJECTS, Source
from wayra.corpus.run.job import Output, RowBatch
from wayra.corpus.write import mixing
from wayra.corpus.write.shard import Shard
from wayra.protocol.errors import InputError
from wayra.terminal import printable

_STANDARD_OUTPUT = (None, "-", "/dev/stdout")


class Printed(Output):
    """JSON Lines on standard output. Rejects go to a temporary file, made when it is needed."""

    def __init__(self, source: Source, rejects: list[Path]) -> None:
        super().__init__(source)
        self._rejects = rejects

    @property
    def rejects(self) -> Location:
        if not self._rejects:
            self._rejects.append(Path(mkdtemp(prefix="wayra-"), f"stdout{REJECTS}"))
        return Location.parse(str(self._rejects[0]))

    def write(self, block: RowBatch) -> None:
        sys.stdout.buffer.write(block.rows.json_lines(block.added))
        sys.stdout.buffer.flush()
        if block.rejects:
            with Path(self.rejects.path).open("ab") as file:
                file.write(block.rejects)
        super().write(block)


def choose(
    sources: Sequence[Source], inputs: Sequence[str], output: str | None, format: Format | None
) -> Sequence[Output]:
    """One output a source. `output` is a file if its suffix is a format's, and else a folder."""
    if output is None or output in _STANDARD_OUTPUT:
        if format not in (None, Format("jsonl")):
            raise InputError(f"standard output takes JSON Lines; for {format}, add -o")
        rejects: list[Path] = []
        return [Printed(source, rejects) for source in sources]
    place, output = Location.parse(output), printable(output)
    is_folder = output.endswith("/") or place.fs.isdir(place.path)
    by_suffix = None if is_folder else formats.split(place.name)[1]
    kinds = {each.kind for each in (by_suffix, format) if each}
    if "txt" in kinds:
        raise InputError("plain text has no room for scores; write jsonl, parquet, csv or tsv")
    if kinds & formats.WRITTEN_AS.keys() or (not is_folder and formats.is_unsupported(place.name)):
        raise InputError(
            f"can't write the format {format or f'of {output}'}; choose jsonl, csv or tsv (with "
            ".gz, .zst, .xz or .bz2 to compress) or parquet, or end a folder's name with /"
        )
    if by_suffix:
        if len(sources) > 1:
            raise InputError(
                f"{len(sources):,} inputs give one shard each, so -o must be a folder: {output}"
            )
        if format not in (None, by_suffix):
            raise InputError(f"--output-format {format} contradicts the name {output}")
        shards = [Shard(sources[0], place, by_suffix)]
    else:
        if place.fs.exists(place.path) and not place.fs.isdir(place.path):
            raise InputError(f"{output} is no folder, and its name does not end in a format")
        shards = [_shard_in(place, source, format) for source in sources]
    protect(sources, [place for shard in shards for place in (shard.target, shard.rejects)])
    require_outside(output, inputs)
    return shards


def require_outside(output: str, inputs: Sequence[str]) -> None:
    place = Location.parse(output)
    for folder in (Location.parse(given) for given in inputs if given != "-"):
        if f"{place.identity}/".startswith(f"{folder.identity.rstrip('/')}/"):
            raise InputError(f"{place} lies within the input {folder}; write somewhere else")


def plan(
    outputs: Sequence[Output],
    output: str | None,
    settings: dict[str, Any],
    overwrite: bool,
    model: str | None = None,
) -> None:
    """Decide where each of the outputs chosen for `output` starts, or refuse them all."""
    if output is not None and (shards := [each for each in outputs if isinstance(each, Shard)]):
        for shard in shards:
            shard.plan(settings, overwrite, model)
        sources, targets = [each.source for each in shards], [each.target for each in shards]
        mixing.check_folder(Location.parse(output), sources, targets, settings)


def protect(sources: Sequence[Source], targets: Sequence[Location]) -> None:
    """No output may replace an input, or another output."""
    inputs = {file.identity for source in sources for file in source.files}
    if any(source.stamp is None for source in sources):
        inputs.add(Location.parse("/dev/stdin").identity)  # the file behind a shell's <
    seen = set()
    for target in targets:
        if (identity := target.identity) in inputs:
            raise InputError(f"{target} is an input, which is never overwritten; write elsewhere")
        if identity in seen:
            raise InputError(f"two inputs would both become {target}; rename one")
        seen.add(identity)


def _shard_in(folder: Location, source: Source, format: Format | None) -> Shard:
    stem, by_suffix = formats.split(source.name)
    if format is None:
        kind = source.format.kind
        format = Format(formats.WRITTEN_AS.get(kind, kind), source.format.codec)
    name = source.name if format == by_suffix else f"{stem}.{format}"
    return Shard(source, folder / name, format, partitioned=True)
