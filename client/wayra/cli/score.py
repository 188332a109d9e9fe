"""The commands that run a task over a corpus: one for each, with its schema's fields and flags."""

import argparse
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from wayra._client import WayraClient
from wayra.cli import files, options, signals
from wayra.protocol.errors import InputError, UnavailableError
from wayra.tasks import COMMANDS
from wayra.tasks.calls import Command
from wayra.terminal import counted, note

if TYPE_CHECKING:
    from wayra.corpus.run.job import RowBatch
    from wayra.corpus.run.sampling import Sample
    from wayra.corpus.run.scoring import Scorer
    from wayra.corpus.signals.columns import Signals


def register(commands: options.Commands) -> None:
    for command in COMMANDS:
        schema, about = command.schema, command.about
        parser = commands.add_parser(
            command.name, help=about, description=about, epilog=files.STATUS
        )
        group = files.add_input(parser)
        for text in schema.texts:
            word = command.field_flags.get(text.name, text.name)
            named = text.optional and text.name not in command.assumed
            files.add_field(group, word, text.about if named else None)
        if command.separated:
            about = r"put between it and the text, such as ' ' or '\n' (default: nothing)"
            flag = f"--{command.separated}-separator"
            group.add_argument(flag, dest="separator", type=_unescaped, metavar="TEXT", help=about)
        parser.set_defaults(separator="")
        if len(schema.required) == 1:
            group.add_argument("--whole-files", action="store_true", help="each file is one text")
        files.add_output(parser)
        group = parser.add_argument_group("scoring")
        for each in (each for each in schema.options if each.name in command.flags):
            flag = options.flag(each.name)
            if each.dtype == "bool":
                group.add_argument(flag, action="store_true", help=each.about)
            elif each.dtype == "float32":
                group.add_argument(flag, type=float, metavar="X", help=each.about)
            else:
                group.add_argument(flag, type=options.positive_int, metavar="N", help=each.about)
        for column, purpose in command.on_request.items():
            group.add_argument(options.flag(column), action="store_true", help=purpose)
        about = "score only N rows, drawn from all inputs, and say how long all would take"
        group.add_argument("--sample", type=options.positive_int, metavar="N", help=about)
        files.add_processes(group)
        if command.signal_option:
            added = schema.details_by_option[command.signal_option]
            about = f"also add the fields of `wayra signals`, and {added}"
            group.add_argument("--signals", action="store_true", help=about)
            signals.add_options(group)
        options.add_connection(parser)
        options.add_private_server(parser, schema)
        parser.set_defaults(run=partial(_run, command))


def scorer_for(command: Command, args: argparse.Namespace) -> "Scorer":
    from wayra.corpus.read.fields import Field
    from wayra.corpus.run.scoring import Scorer

    fields = {}
    for text in command.schema.texts:
        option = f"{command.field_flags.get(text.name, text.name)}_field"
        if (path := getattr(args, option)) is not None:
            required = not (text.name in command.assumed and path == text.name)
            fields[text.name] = Field(path, options.flag(option), required)
    chosen = {name: getattr(args, name) for name in command.flags}
    chosen = {name: None if value is False else value for name, value in chosen.items()}
    if command.signal_option and args.signals:
        chosen[command.signal_option] = True
    if args.separator and command.separated not in fields:
        raise InputError(f"--{command.separated}-separator needs --{command.separated}-field")
    left_out = {column for column in command.on_request if not getattr(args, column)}
    return Scorer(
        command, fields, chosen, args.prefix, left_out, options.model_name(args), args.separator
    )


def _unescaped(text: str) -> str:
    return re.sub(r"\\([nt\\])", lambda at: {"n": "\n", "t": "\t"}.get(at[1], at[1]), text)


def _added(
    scorer: "Scorer",
    client: WayraClient,
    sample: "Sample | None",
    cheap: "Signals | None",
    cores: int,
    blocks: Iterator["RowBatch"],
) -> Iterator["RowBatch"]:
    scored = scorer.score(client, sample.of(blocks) if sample else blocks)
    return cheap.add(scored, cores) if cheap else scored


def _run(command: Command, args: argparse.Namespace) -> int:
    from wayra.corpus.read import readers
    from wayra.corpus.read.sources import rereadable
    from wayra.corpus.run import job, processes
    from wayra.corpus.run.sampling import Sample
    from wayra.corpus.write import outputs

    scorer, task = scorer_for(command, args), command.schema.name
    cheap = signals.chosen(args) if command.signal_option and args.signals else None
    sources, read_options = files.find_sources(args), files.read_options(args, scorer.fields)
    with ExitStack() as stack:
        sources = stack.enter_context(rereadable(sources)) if args.sample else sources
        chosen = outputs.choose(sources, args.inputs, args.output, args.output_format)
        if sources[0].stamp:  # a wrong option should show before a model is built, not after
            for rows, _ in islice(readers.read(sources[0], read_options), 1):
                scorer.require_free(rows, sources[0].label)
                if cheap:
                    cheap.require_free(rows, sources[0].label)
        client = stack.enter_context(options.connect_or_start(args, task))
        model = client._model(task, options.model_name(args))
        on_gpu = client._session.on_gpu
        sample = Sample(sources, read_options, args.sample, args.quiet) if args.sample else None
        settings: dict[str, object] = {"command": task, "model": model.fingerprint}
        settings |= {options.flag(name): scorer.options[name] for name in command.flags}
        settings |= {options.flag(name): getattr(args, name) or None for name in command.on_request}
        if args.separator:
            settings[f"--{command.separated}-separator"] = repr(args.separator)
        settings["--sample"] = sample and f"{args.sample} of {sample.rows}"
        settings |= files.settings(args, scorer.fields) | (cheap.settings if cheap else {})
        outputs.plan(chosen, args.output, settings, args.overwrite, model.name)
        earlier, started = job.totals(chosen)["rows"], time.monotonic()
        # Only a student on a GPU scores faster than one process reads and writes.
        wanted = processes.cores() // processes.CORES_EACH if model.student and on_gpu else 1
        count = 1 if sample else processes.count(chosen, wanted, args.processes)
        transform = partial(_added, scorer, client, sample, cheap, -(-processes.cores() // count))
        try:
            processes.run(chosen, read_options, transform, args.quiet, count)
        except UnavailableError as error:
            if not processes.resumable(chosen):
                raise
            raise UnavailableError(f"{error}; run the same command again to carry on") from None
        seconds = time.monotonic() - max(started, sample.began if sample else 0)
    counts = job.totals(chosen)
    if not args.quiet:
        scored = counted(counts["rows"], "row")
        note(f"scored {scored} with {model.name}: {command.summary(counts)}")
        rate = (counts["rows"] - earlier) / seconds
        resumed = f"; {counted(earlier, 'row')} came from an earlier run" if earlier else ""
        note(f"took {seconds:,.1f} s, {counted(rate, 'row')} a second{resumed}")
        if sample and (whole := sample.seconds_for_all(seconds)):
            duration = timedelta(seconds=round(whole))
            note(f"all {counted(sample.rows, 'row')} would take about {duration} (h:mm:ss)")
    return files.status(chosen)
