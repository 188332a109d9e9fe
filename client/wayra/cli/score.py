"""Running a task over a corpus: what `wayra score`, `nli`, `classify` and `ground` have in common.

A run finds its inputs, makes a client, plans its outputs (resuming any that are half done), streams
the rows through the client into them, and prints a summary. What differs by task is in `tasks/`.

The signals are a text's language, repetition and junk, which `--signals` adds beside its scores. A
student is a small, fast model made by `wayra distill`.
"""

import argparse
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from wayra import WayraClient
from wayra.cli import clean, explain, files, options
from wayra.cli.hints import Hints
from wayra.cli.tasks import COMMANDS
from wayra.cli.tasks.base import UNSCORED, TaskCommand
from wayra.cli.tasks.perplexity import ScoreCommand
from wayra.protocol.cores import cores
from wayra.protocol.errors import InputError, UnavailableError
from wayra.protocol.info import ModelInfo
from wayra.protocol.perplexity import NO_TEMPLATE
from wayra.terminal import counted, note

if TYPE_CHECKING:
    from wayra.corpus.cleaning.step import Cleaning
    from wayra.corpus.run.sampling import Sample
    from wayra.corpus.run.scoring import Scorer
    from wayra.corpus.signals.columns import Signals
    from wayra.corpus.write.base import RowBatch

_CORES_PER_PROCESS = 3
"""One process that parses and writes can keep about this many cores supplied with texts."""
_MAX_NLI_PROCESSES = 4


def register(commands: options.Commands) -> None:
    """Add each scoring command to the command line, with the shared options and its own."""
    for command in COMMANDS:
        parser = commands.add_parser(
            command.name,
            help=command.about,
            description=command.about,
            epilog=files.EXIT_STATUS_HELP,
        )
        command.add_field_arguments(files.add_input(parser))
        files.add_output(parser)
        group = parser.add_argument_group("scoring")
        command.add_scoring_arguments(group)
        group.add_argument(
            "--sample",
            type=options.positive_int,
            metavar="N",
            help="score only N rows, drawn from all inputs, and say how long all would take",
        )
        files.add_processes(group)
        options.add_connection(parser)
        options.add_own_model(parser, command.schema)
        parser.set_defaults(run=partial(_run, command), explain=False, clean=False)
        if command is ScoreCommand:
            group.add_argument(
                "--clean", action="store_true", help="first keep the main text, as `wayra clean`"
            )
            parser.add_argument(
                "--explain", action="store_true", help="show each text, shaded by surprise"
            )


def _run(command_type: type[TaskCommand], args: argparse.Namespace) -> int:
    """Run or resume one scoring command, and return its exit status."""
    from wayra.corpus.read import readers
    from wayra.corpus.read.sources import rereadable
    from wayra.corpus.run import carry_over, job, processes
    from wayra.corpus.run.sampling import Sample
    from wayra.corpus.run.scoring import Scorer
    from wayra.corpus.write import outputs

    if args.explain and args.clean:
        raise InputError("--explain can't go with --clean; pipe `wayra clean` into it instead")
    if args.explain:
        return explain.run(args)
    command = command_type(args)
    task, signals = command.schema.name, command.signals()
    cleaning = clean.cleaning_from_args(args) if args.clean else None
    scorer = Scorer(command, args.prefix, options.model_name(args))
    sources = files.find_sources(args)
    read_options = files.read_options(args, tuple(command.fields.values()))
    with ExitStack() as stack:
        if args.sample:
            sources = stack.enter_context(rereadable(sources))
        targets = outputs.choose(sources, args.inputs, args.output, args.output_format)
        # A wrong option should show before a model is built. A pipe can't be read twice, though.
        begins_with_chats = False
        if sources[0].stamp:  # Only a pipe has no stamp, which is a hash of a file's version.
            for rows, _ in islice(readers.read(sources[0], read_options), 1):
                scorer.check_no_name_clash(rows, sources[0].label)
                command.preview(rows)
                begins_with_chats = 0 < len(rows) == len(command.chats(rows))
                if cleaning:
                    cleaning.check_no_name_clash(rows, sources[0].label)
                if signals:
                    signals.check_no_name_clash(rows, sources[0].label)

        client = stack.enter_context(options.connect_or_start(args, task))
        model = client.model_info(task, options.model_name(args))
        if begins_with_chats and not model.chat_fingerprint:
            raise InputError(f"{model.name} {NO_TEMPLATE}")
        sample = Sample(sources, read_options, args.sample, args.quiet) if args.sample else None
        # An output that exists is resumed only if it was begun with the same settings.
        settings = {
            "command": task,
            "model": model.fingerprint,
            "--sample": f"{args.sample} of {sample.total_rows}" if sample else None,
            **files.settings(args, read_options.fields),
            **command.settings(),
            **command.method_settings(model),
            **(cleaning.settings if cleaning else {}),
            **(signals.settings if signals else {}),
        }
        # An output from before a change to how chats or long texts are scored can still be resumed,
        # if that change affects none of its finished rows.
        carry_over.update_records(targets, args.output, settings, read_options, model.window)
        stack.enter_context(
            outputs.plan(targets, args.output, settings, args.overwrite, model.name)
        )

        wanted = _wanted_processes(args, command, client, model)
        process_count = 1 if sample else processes.count(targets, wanted, args.processes)
        transform = partial(_transform, scorer, client, sample, cleaning, signals)
        earlier_rows = job.totals(targets)["rows"]
        started = time.monotonic()
        try:
            processes.run(targets, read_options, transform, args.quiet, process_count)
        except UnavailableError as error:
            if not processes.resumable(targets):
                raise
            raise UnavailableError(f"{error}; run the same command again to carry on") from None
        seconds = time.monotonic() - max(started, sample.started_at if sample else 0)

    if not args.quiet:
        counts = job.totals(targets)
        note(
            f"scored {counted(counts['rows'], 'row')} with {model.name}: {command.summary(counts)}"
        )
        if model.student and counts[UNSCORED]:
            note(
                f"{counted(counts[UNSCORED], 'row')} got no score (null): the student never saw "
                "their script or language"
            )
        for line in command.notes():
            note(line)
        _print_rate(counts, earlier_rows, seconds, sample)
        if args.output not in (None, "-"):
            is_delimited = any(target.is_delimited for target in targets)
            for line in command.hints(model, Hints(args.output, args.prefix, is_delimited)):
                note(line)
    return files.status(targets)


def _wanted_processes(
    args: argparse.Namespace, command: TaskCommand, client: WayraClient, model: ModelInfo
) -> int:
    """Return how many processes the job could keep busy, each with its own copy of the client."""
    is_served = bool(options.server_url(args)) or not options.runs_in_process(args)
    if model.student and is_served:
        return cores() // _CORES_PER_PROCESS
    if model.student:
        # The student's own threads fill a few cores, and start sooner than processes would.
        only_scores = not (args.clean or command.signals())
        return 1 if only_scores and cores() <= _CORES_PER_PROCESS else cores()
    # A GPU scores short pairs faster than one process can parse and write them.
    if is_served and command.schema.name == "nli" and client.info().engine != "cpu":
        return min(cores() // _CORES_PER_PROCESS, _MAX_NLI_PROCESSES)
    return 1


def _transform(
    scorer: "Scorer",
    client: WayraClient,
    sample: "Sample | None",
    cleaning: "Cleaning | None",
    signals: "Signals | None",
    batches: Iterator["RowBatch"],
) -> Iterator["RowBatch"]:
    """Add the scores, and any signals, to all the rows or to the sampled ones."""
    if sample:
        batches = sample.select(batches)
    if cleaning:
        batches = cleaning.clean(batches)
    batches = scorer.score(client, batches)
    return signals.add(batches) if signals else batches


def _print_rate(
    counts: Mapping[str, float], earlier_rows: float, seconds: float, sample: "Sample | None"
) -> None:
    """Print this run's speed and, after a sample, how long all the rows would take."""
    rate = (counts["rows"] - earlier_rows) / seconds
    resumed = f"; {counted(earlier_rows, 'row')} came from an earlier run" if earlier_rows else ""
    pace = f"{1 / rate:,.1f} s a row" if 0 < rate < 1 else f"{counted(rate, 'row')} a second"
    note(f"took {seconds:,.1f} s, {pace}{resumed}")
    if sample and (seconds_for_all := sample.seconds_for_all(seconds)):
        duration = timedelta(seconds=round(seconds_for_all))
        note(f"all {counted(sample.total_rows, 'row')} would take about {duration} (h:mm:ss)")
