"""The commands that run a task over a corpus: one for each, with its schema's fields and flags."""

import argparse
import time
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from wayra.cli import files, options
from wayra.tasks import COMMANDS
from wayra.tasks.calls import Command
from wayra.text.terminal import counted, note

if TYPE_CHECKING:
    from wayra.corpus.scoring import Scorer

REJECTS = files.REJECTS
_STATUS = f"Exit status: 0 done, 1 error, 2 wrong usage, {REJECTS} done but with rejects."


def register(commands: options.Commands) -> None:
    for command in COMMANDS:
        schema, about = command.schema, command.about
        parser = commands.add_parser(command.name, help=about, description=about, epilog=_STATUS)
        group = files.add_input(parser)
        for text in schema.texts:
            word = command.field_flags.get(text.name, text.name)
            files.add_field(group, word, text.about if text.optional else None)
        if len(schema.required) == 1:
            group.add_argument("--whole-files", action="store_true", help="each file is one text")
        files.add_output(parser)
        group = parser.add_argument_group("scoring")
        for each in (each for each in schema.options if each.name in command.flags):
            flag = options.flag(each.name)
            if each.dtype == "bool":
                group.add_argument(flag, action="store_true", help=each.about)
            else:
                group.add_argument(flag, type=options.positive_int, metavar="N", help=each.about)
        for column, purpose in command.on_request.items():
            group.add_argument(options.flag(column), action="store_true", help=purpose)
        options.add_connection(parser)
        options.add_private_server(parser, schema)
        parser.set_defaults(run=partial(_run, command))


def scorer_for(command: Command, args: argparse.Namespace) -> "Scorer":
    from wayra.corpus.io.fields import Field
    from wayra.corpus.scoring import Scorer

    fields = {}
    for text in command.schema.texts:
        option = f"{command.field_flags.get(text.name, text.name)}_field"
        if (path := getattr(args, option)) is not None:
            fields[text.name] = Field(path, options.flag(option))
    chosen = {name: getattr(args, name) or None for name in command.flags}
    left_out = {column for column in command.on_request if not getattr(args, column)}
    return Scorer(command, fields, chosen, args.prefix, left_out, options.model_name(args))


def _run(command: Command, args: argparse.Namespace) -> int:
    from wayra.corpus.io import job, outputs, readers

    scorer, task = scorer_for(command, args), command.schema.name
    sources, reading = files.find_sources(args), files.reading(args, scorer.fields)
    chosen = outputs.choose(sources, args.inputs, args.output, args.output_format)
    if sources[0].stamp:  # a wrong option should show before a model is built, not after
        for rows, _ in islice(readers.read(sources[0], reading), 1):
            scorer.require_free(rows, sources[0].label)
    with options.connect_or_start(args, task) as client:
        client._driver.finish(client._session.meet())
        model = client._session.model(task, options.model_name(args))
        settings: dict[str, object] = {"command": task, "model": model.fingerprint}
        settings |= {options.flag(name): value for name, value in scorer.options.items()}
        settings |= {options.flag(name): getattr(args, name) or None for name in command.on_request}
        settings |= files.settings(args, scorer.fields)
        outputs.plan(chosen, args.output, settings, args.overwrite)
        earlier, started = job.totals(chosen)["rows"], time.monotonic()
        job.run(chosen, reading, partial(scorer.score, client), args.quiet)
        seconds = time.monotonic() - started
    counts = job.totals(chosen)
    if not args.quiet:
        scored = counted(counts["rows"], "row")
        note(f"scored {scored} with {model.name}: {command.summary(counts)}")
        rate = (counts["rows"] - earlier) / seconds
        resumed = f"; {counted(earlier, 'row')} came from an earlier run" if earlier else ""
        note(f"took {seconds:,.1f} s, {counted(rate, 'row')} a second{resumed}")
    return files.status(chosen)
