"""`wayra score` and `wayra nli`."""

import argparse
import json
import os
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from wayra.cli import files, options
from wayra.protocol.errors import InputError, ServerError

if TYPE_CHECKING:
    from wayra.corpus.io.job import Output
    from wayra.corpus.tasks import Perplexity, Task

_REJECTS = 3
_STATUS = f"Exit status: 0 done, 1 error, 2 wrong usage, {_REJECTS} done but with rejected rows."


def register(commands: options.Commands) -> None:
    summary = "add each text's perplexity to its row"
    score = commands.add_parser("score", help=summary, description=summary, epilog=_STATUS)
    group = files.add_input(score)
    files.add_field(group, "text")
    group.add_argument("--context-field", metavar="FIELD", help="read before the text, not scored")
    group.add_argument("--whole-files", action="store_true", help="each file is one text")
    files.add_output(score).add_argument(
        "--explain", action="store_true", help="show each text, shaded by surprise"
    )
    group = score.add_argument_group("scoring")
    for flag, meaning in (
        ("--stride", "tokens that each later window scores (default: the whole window)"),
        ("--max-tokens", "score only the start of each text"),
    ):
        group.add_argument(flag, type=options.positive_int, metavar="N", help=meaning)
    score.set_defaults(run=_score)

    summary = "add to each row whether its premise entails its hypothesis"
    nli = commands.add_parser("nli", help=summary, description=summary, epilog=_STATUS)
    group = files.add_input(nli)
    files.add_field(group, "premise")
    files.add_field(group, "hypothesis")
    files.add_output(nli)
    nli.add_argument_group("scoring").add_argument(
        "--passages", action="store_true", help="split every premise, not only those that don't fit"
    )
    nli.set_defaults(run=_nli)

    for parser, task in ((score, "perplexity"), (nli, "nli")):
        options.add_connection(parser)
        options.add_private_server(parser, task)


def _score(args: argparse.Namespace) -> int:
    from wayra.corpus.io.fields import Field
    from wayra.corpus.tasks import Perplexity

    fields = [Field(args.text_field, "--text-field")]
    if args.context_field is not None:
        fields.append(Field(args.context_field, "--context-field"))
    task = Perplexity(tuple(fields), args.stride, args.max_tokens)
    return _explain(args, task) if args.explain else _run(args, task)


def _nli(args: argparse.Namespace) -> int:
    from wayra.corpus.io.fields import Field
    from wayra.corpus.tasks import Nli

    premise = Field(args.premise_field, "--premise-field")
    hypothesis = Field(args.hypothesis_field, "--hypothesis-field")
    return _run(args, Nli((premise, hypothesis), args.passages))


def _run(args: argparse.Namespace, task: "Task") -> int:
    from wayra.corpus.io import job, readers
    from wayra.corpus.scoring import Scorer
    from wayra.corpus.terminal import counted, note

    sources, reading = files.find_sources(args), files.reading(args, task.fields)
    outputs, scorer = files.choose_outputs(args, sources), Scorer(task, args.prefix)
    if sources[0].stamp:  # a wrong option should show before a model is built, not after
        for rows, _ in islice(readers.read(sources[0], reading), 1):
            scorer.require_free(rows, sources[0].label)
    with options.connect_or_start(args, task.name) as client:
        if (model := client.info().models.get(task.name)) is None:
            raise ServerError(f"{client.url} serves no {task.name} model; see wayra serve --help")
        settings = {"command": task.name, "model": model.fingerprint}
        settings |= task.settings | files.settings(args, task.fields)
        files.plan(args, outputs, settings)
        earlier = job.totals(outputs)["rows"]
        started = time.monotonic()
        job.run(outputs, reading, partial(scorer.score, client), args.quiet)
        seconds = time.monotonic() - started
    counts = job.totals(outputs)
    if not args.quiet:
        note(f"scored {counted(counts['rows'], 'row')} with {model.name}: {task.summary(counts)}")
        rate = (counts["rows"] - earlier) / seconds
        resumed = f"; {counted(earlier, 'row')} came from an earlier run" if earlier else ""
        note(f"took {seconds:,.1f} s, {counted(rate, 'row')} a second{resumed}")
    if counts["rejects"]:
        note(f"rejected {counted(counts['rejects'], 'row')}, {_whereabouts(outputs)}")
    return _REJECTS if counts["rejects"] else 0


def _whereabouts(outputs: Sequence["Output"]) -> str:
    from wayra.corpus.io.sources import open_file

    places = list({str(o.rejects): o.rejects for o in outputs if o.counts.get("rejects")}.values())
    where = f"kept in {places[0]}" + (f" and {len(places) - 1:,} more" if places[1:] else "")
    if not places[0].fs.exists(places[0].path):
        return f"once {where}"
    with open_file(places[0]) as file:
        first = json.loads(file.readline())
    unit = "line" if "line" in first else "row"
    return f"{where}; the first is {first['file']}, {unit} {first[unit]}: {first['reason']}"


def _explain(args: argparse.Namespace, task: "Perplexity") -> int:
    from wayra.corpus import explain
    from wayra.corpus.io import readers
    from wayra.corpus.scoring import why_rejected
    from wayra.corpus.terminal import note

    if args.output or args.output_format:
        raise InputError("--explain prints its texts; it can't be combined with -o")
    sources, reading = files.find_sources(args), files.reading(args, task.fields)
    forced = os.environ.get("FORCE_COLOR") or (sys.stdout.isatty() and os.getenv("TERM") != "dumb")
    colour = bool(forced) and not os.environ.get("NO_COLOR")
    waiting: deque[tuple[str, Any]] = deque()

    def items() -> Iterator[Any]:
        for source in sources:
            for rows, _ in readers.read(source, reading):
                for index, item in enumerate(task.items(rows)):
                    waiting.append((source.label, rows.pick(slice(index, index + 1))))
                    yield item

    status = 0
    with options.connect_or_start(args, task.name) as client:
        print(explain.legend(colour))
        for outcome in chain.from_iterable(client._outcomes(task.stream(items(), tokens=True))):
            label, row = waiting.popleft()
            where = f"{label}, {row.unit} {row.places[0]}"
            if isinstance(outcome, InputError):
                note(f"{where}: {why_rejected(row, task, outcome.reason)}")
                status = _REJECTS
            else:
                print(f"\n{explain.render(row.values(task.fields[0])[0], outcome, where, colour)}")
    return status
