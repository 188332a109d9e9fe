"""A Locust load test of a Wayra server. docs/operations.md says how to run it.

Before the load starts, a fixed pool of texts and NLI pairs is scored once by the idle ("calm")
server. Simulated users then keep sending items from that pool, and every answer is checked against
the recorded one. There are two kinds of call:

- An "interactive" call has one sentence or one short pair, and its latency is judged.
- A "bulk" call has `--bulk-size` documents or long pairs.

With `--http-url`, some users make their interactive calls over HTTP, and those are listed apart.

The run fails on a wrong answer, on too many errors, on a slow interactive p99, or if some kind of
call never finishes. Locust's users are greenlets of one thread, so they share state without locks.
"""

import itertools
import json
import os
import random
import ssl
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any

import grpc.experimental.gevent
import numpy as np
from geventhttpclient import HTTPClient
from locust import User, between, constant, events
from locust.env import Environment
from locust.runners import WorkerRunner

from wayra import WayraClient, WayraError
from wayra.protocol import SCHEMAS

grpc.experimental.gevent.init_gevent()  # or each call would block every other user

SENTENCES = (
    "The ferry leaves the harbour at dawn, and reaches the island before the market opens.",
    "Engineers expect the new bridge to carry twelve thousand vehicles a day by next spring.",
    "Nobody in the village remembered a winter with so little snow on the northern slopes.",
    "La biblioteca del barrio abre los domingos desde que los vecinos organizaron turnos.",
    "El informe señala que la cosecha de quinua creció un ocho por ciento el año pasado.",
    "Cuando dejó de llover, los músicos volvieron a la plaza y siguieron tocando hasta tarde.",
    "A feira de sábado reúne produtores de toda a região, que chegam ainda de madrugada.",
    "Os pesquisadores mediram o nível do rio durante três anos antes de publicar o estudo.",
    "Depois do jantar, a avó contava histórias da viagem que fez de trem até o litoral.",
)
HYPOTHESES = ("It rains.", "Hay música.", "O rio subiu.")
SHORT_PAIRS = list(itertools.product(SENTENCES, HYPOTHESES))
INTERACTIVE_ITEMS: dict[str, Sequence[Any]] = {"perplexity": SENTENCES, "nli": SHORT_PAIRS}

DOCUMENT_COUNT = 200
LONG_PAIR_COUNT = 50
MAX_SENTENCES_PER_DOCUMENT = 300
MAX_SENTENCES_PER_PREMISE = 40


@dataclass
class SharedState:
    """What all the users share: the items, their right scores, and the totals of the run."""

    bulk_items: dict[str, list[Any]] = field(default_factory=dict)
    """The documents or the long pairs, for each task that the server has."""
    expected_scores: dict[Any, float] = field(default_factory=dict)
    """The calm server's score for each text and each pair."""
    tolerances: dict[str, float] = field(default_factory=dict)
    """How far a score may be from the expected one, by task."""
    recorded: threading.Event = field(default_factory=threading.Event)
    """Under `--processes`, users can start before their own process has its expected scores."""
    start_time: float = 0.0
    items_scored: int = 0
    tokens_scored: int = 0
    wrong_answers: int = 0
    calls_in_flight: int = 0
    max_calls_in_flight: int = 0
    peaks_by_process: dict[str, int] = field(default_factory=dict)
    """Under `--processes`, the most calls that each process has had in flight."""
    kinds_started: set[str] = field(default_factory=set)
    """Which of "interactive", "http" and "bulk" some user has sent."""


state = SharedState()
SUMMED_TOTALS = ("items_scored", "tokens_scored", "wrong_answers")


def connect(environment: Environment) -> WayraClient:
    options: Any = environment.parsed_options
    return WayraClient(
        environment.host or None, tls=options.tls_ca or False, timeout=options.call_timeout
    )


def random_document(rng: random.Random, max_sentences: int) -> str:
    """Return a text of log-normal length: as on the web, most are short and a few are very long."""
    sentence_count = min(max(round(rng.lognormvariate(1.4, 1.2)), 1), max_sentences)
    return " ".join(rng.choices(SENTENCES, k=sentence_count))


def score_items(client: WayraClient, task: str, items: Sequence[Any]) -> tuple[list[float], int]:
    """Return each item's log perplexity or probability of entailment, and the tokens scored.

    Only perplexity reports its tokens, so the count is 0 for NLI.
    """
    if task == "nli":
        return [result.entailment for result in client.nli(items)], 0
    results = client.score(items)
    log_perplexities = np.log([result.perplexity for result in results]).tolist()
    return log_perplexities, sum(result.n_tokens for result in results)


def score_over_http(client: HTTPClient, task: str, items: Sequence[Any]) -> tuple[list[float], int]:
    """Do what `score_items` does, through the HTTP service."""
    body = json.dumps({"pairs" if task == "nli" else "texts": items})
    headers = {"Authorization": f"Bearer {os.environ.get('WAYRA_TOKEN', '')}"}
    response = client.post(f"/v1/{task}", body, headers)
    answer = json.loads(response.read())
    if response.status_code != 200:
        raise WayraError(f"HTTP {response.status_code}: {answer['error']}")
    results = answer["results"]
    if task == "nli":
        return [result["entailment"] for result in results], 0
    log_perplexities = np.log([result["perplexity"] for result in results]).tolist()
    return log_perplexities, sum(result["n_tokens"] for result in results)


def add_options(parser: Any) -> None:
    parser.add_argument("--http-url", default="", help="adds HTTP users, as in http://host:8000")
    parser.add_argument("--no-wait", action="store_true", help="HTTP users call without pausing")
    parser.add_argument("--max-p99-ms", type=float, default=500, help="for interactive calls")
    parser.add_argument("--max-error-rate", type=float, default=0, help="as a share of calls")
    parser.add_argument("--bulk-size", type=int, default=256, help="texts in a bulk call")
    parser.add_argument("--call-timeout", type=float, default=120, help="seconds")
    parser.add_argument("--tls-ca", default="", help="certificate to trust")


def record_expected_scores(environment: Environment, **_: object) -> None:
    """Make the items for each task that the server has, and score them before any load."""
    rng = random.Random(0)
    with ExitStack() as stack:
        stack.callback(state.recorded.set)
        client = stack.enter_context(connect(environment))
        info = client.info()
        if "perplexity" in info.models:
            state.bulk_items["perplexity"] = [
                random_document(rng, MAX_SENTENCES_PER_DOCUMENT) for _ in range(DOCUMENT_COUNT)
            ]
        if "nli" in info.models:
            state.bulk_items["nli"] = [
                (random_document(rng, MAX_SENTENCES_PER_PREMISE), rng.choice(HYPOTHESES))
                for _ in range(LONG_PAIR_COUNT)
            ]
        for task in sorted(state.bulk_items):
            state.tolerances[task] = SCHEMAS[task].tolerances[info.dtype]
            items = [*state.bulk_items[task], *INTERACTIVE_ITEMS[task]]
            print(f"Recording the calm server's {len(items)} {task} answers", flush=True)
            scores, _token_count = score_items(client, task, items)
            state.expected_scores.update(zip(items, scores, strict=True))


def leave_out_http_users(environment: Environment, **_: object) -> None:
    """There are HTTP users only if the run says where the HTTP service is."""
    options: Any = environment.parsed_options
    if not options.http_url and HttpInteractive in environment.user_classes:
        environment.user_classes.remove(HttpInteractive)


def start_clock(**_: object) -> None:
    state.start_time = time.monotonic()


def send_totals(data: dict[str, Any], **_: object) -> None:
    """Under `--processes`, hand what this process has counted to the one that judges the run."""
    data["totals"] = {name: getattr(state, name) for name in SUMMED_TOTALS}
    data["kinds_started"] = list(state.kinds_started)
    data["max_calls_in_flight"] = state.max_calls_in_flight
    for name in SUMMED_TOTALS:
        setattr(state, name, 0)


def receive_totals(client_id: str, data: dict[str, Any], **_: object) -> None:
    for name, count in data["totals"].items():
        setattr(state, name, getattr(state, name) + count)
    state.kinds_started.update(data["kinds_started"])
    state.peaks_by_process[client_id] = data["max_calls_in_flight"]
    state.max_calls_in_flight = sum(state.peaks_by_process.values())


def report_and_set_exit_code(environment: Environment, **_: object) -> None:
    """Print the totals and each reason that the run failed, and exit with 1 if there is any."""
    if isinstance(environment.runner, WorkerRunner):
        return
    seconds = time.monotonic() - state.start_time
    print(
        f"{state.items_scored} texts ({state.items_scored / seconds:.0f}/s), "
        f"{state.tokens_scored} perplexity tokens ({state.tokens_scored / seconds:.0f}/s), "
        f"at most {state.max_calls_in_flight} calls at once"
    )
    failures = failure_reasons(environment)
    for reason in failures:
        print(f"FAILED: {reason}")
    environment.process_exit_code = 1 if failures else 0


def failure_reasons(environment: Environment) -> list[str]:
    """Describe each requirement that the run missed."""
    options: Any = environment.parsed_options
    stats = environment.stats
    reasons = []
    # In Locust's statistics, an entry's `method` is the kind of call, and its `name` is the task.
    for entry in stats.entries.values():
        if entry.method != "bulk":
            p99_ms = entry.get_response_time_percentile(0.99)
            if p99_ms > options.max_p99_ms:
                reasons.append(
                    f"{entry.name}: p99 is {p99_ms:.0f} ms, above {options.max_p99_ms:g}"
                )
    if stats.total.fail_ratio > options.max_error_rate:
        reasons.append(f"{stats.total.fail_ratio:.2%} of calls failed")
    if state.wrong_answers:
        reasons.append("there were wrong answers")
    if not state.kinds_started:
        reasons.append("no single call finished")
    kinds_finished = {entry.method for entry in stats.entries.values()}
    for kind in state.kinds_started - kinds_finished:
        reasons.append(f"no {kind} call finished")
    return reasons


events.init_command_line_parser.add_listener(add_options)
events.init.add_listener(record_expected_scores)
events.init.add_listener(leave_out_http_users)
events.test_start.add_listener(start_clock)
events.report_to_master.add_listener(send_totals)
events.worker_report.add_listener(receive_totals)
events.quitting.add_listener(report_and_set_exit_code)


class Caller(User):
    """A user with its own connection. Subclasses choose which calls it makes, and how often."""

    abstract = True

    def on_start(self) -> None:
        self.wayra = connect(self.environment)

    def on_stop(self) -> None:
        self.wayra.close()  # or Locust hangs at exit

    def score(self, task: str, items: list[Any]) -> tuple[list[float], int]:
        return score_items(self.wayra, task, items)

    def interactive(self) -> None:
        task = self._choose_task()
        self._call("interactive", task, [random.choice(INTERACTIVE_ITEMS[task])])

    def bulk(self) -> None:
        task = self._choose_task()
        bulk_size = self.environment.parsed_options.bulk_size
        pool = state.bulk_items[task]
        if task == "nli" and bulk_size == 1:  # a pair that is sent alone is always a short one
            pool = SHORT_PAIRS
        self._call("bulk", task, random.choices(pool, k=bulk_size))

    def _choose_task(self) -> str:
        """Return one of the server's tasks at random, or end the run if no score was recorded."""
        state.recorded.wait()
        if not state.expected_scores:
            self.environment.runner.quit()  # the server was not reached, or has neither task
        return random.choice(list(state.bulk_items))

    def _call(self, kind: str, task: str, items: list[Any]) -> None:
        """Score the items, check the answers, and report the call to Locust."""
        start = time.perf_counter()
        failure: Exception | None = None
        state.kinds_started.add(kind)
        state.calls_in_flight += 1
        state.max_calls_in_flight = max(state.max_calls_in_flight, state.calls_in_flight)
        try:
            scores, token_count = self.score(task, items)
            state.items_scored += len(items)
            state.tokens_scored += token_count
            expected = [state.expected_scores[item] for item in items]
            if not np.allclose(scores, expected, rtol=0, atol=state.tolerances[task]):
                state.wrong_answers += 1
                failure = ValueError("wrong answer: it differs from the calm server's")
        except (WayraError, OSError, HTTPException) as error:
            failure = error
        finally:
            state.calls_in_flight -= 1
        events.request.fire(
            request_type=kind,
            name=task,
            response_time=1000 * (time.perf_counter() - start),
            response_length=len(items),
            exception=failure,
        )


class Interactive(Caller):
    """A person or an application that waits for one short answer at a time."""

    weight = 8
    wait_time = between(0.05, 0.25)
    tasks = [Caller.interactive]  # noqa: RUF012


class HttpInteractive(Caller):
    """An application in any language, which makes the same short calls over HTTP."""

    weight = 4

    def on_start(self) -> None:
        options = self.environment.parsed_options
        self.http = HTTPClient.from_url(
            options.http_url,
            network_timeout=options.call_timeout,
            ssl_context_factory=lambda **_: ssl.create_default_context(
                cafile=options.tls_ca or None
            ),
        )

    def on_stop(self) -> None:
        self.http.close()

    def wait_time(self) -> float:
        return 0 if self.environment.parsed_options.no_wait else random.uniform(0.05, 0.25)

    def score(self, task: str, items: list[Any]) -> tuple[list[float], int]:
        return score_over_http(self.http, task, items)

    def interactive(self) -> None:
        task = self._choose_task()
        self._call("http", task, [random.choice(INTERACTIVE_ITEMS[task])])

    tasks = [interactive]  # noqa: RUF012


class Bulk(Caller):
    """A corpus job, which sends one large call after another."""

    weight = 1
    wait_time = constant(0)
    tasks = [Caller.bulk]  # noqa: RUF012


class Mixed(Caller):
    """An application that makes one bulk call for every nine interactive ones."""

    weight = 1
    wait_time = between(0.05, 0.25)
    tasks = [*[Caller.interactive] * 9, Caller.bulk]  # noqa: RUF012
