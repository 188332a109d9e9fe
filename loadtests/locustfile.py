"""Interactive, bulk and mixed users of a Wayra server. docs/operations.md says how to run them."""

import itertools
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc.experimental.gevent
import numpy as np
from locust import User, between, constant, events
from locust.env import Environment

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
POOL_SIZE = 200
HYPOTHESES = ("It rains.", "Hay música.", "O rio subiu.")
SHORT_PAIRS = list(itertools.product(SENTENCES, HYPOTHESES))


@dataclass
class Run:
    """What the users share: texts, the answers that a calm server gave for them, and the tally."""

    texts: list[str] = field(default_factory=list)
    pairs: list[tuple[str, str]] = field(default_factory=list)
    expected: dict[Any, float] = field(default_factory=dict)
    tolerances: dict[str, float] = field(default_factory=dict)
    scored: int = 0
    tokens: int = 0
    in_flight: int = 0
    most_in_flight: int = 0
    began: float = 0.0
    kinds: set[str] = field(default_factory=set)


run = Run()


def connect(environment: Environment) -> WayraClient:
    options: Any = environment.parsed_options
    return WayraClient(
        environment.host or None, tls=options.tls_ca or False, timeout=options.call_timeout
    )


def document(chance: random.Random, most: int = 300) -> str:
    """Lengths are log-normal, as on the web: most have a few sentences, and a few have hundreds."""
    count = min(max(round(chance.lognormvariate(1.4, 1.2)), 1), most)
    return " ".join(chance.choices(SENTENCES, k=count))


def ask(client: WayraClient, model: str, items: Sequence[Any]) -> tuple[list[float], int]:
    """A number for each item, and the tokens scored, which only perplexity reports."""
    if model == "nli":
        return [result.entailment for result in client.nli(items)], 0
    scores = client.score(items)
    return np.log([each.perplexity for each in scores]).tolist(), sum(
        each.n_tokens for each in scores
    )


def add_options(parser: Any) -> None:
    parser.add_argument("--max-p99-ms", type=float, default=500, help="for interactive calls")
    parser.add_argument("--max-error-rate", type=float, default=0, help="as a share of calls")
    parser.add_argument("--bulk-size", type=int, default=256, help="texts in a bulk call")
    parser.add_argument("--call-timeout", type=float, default=120, help="seconds")
    parser.add_argument("--tls-ca", default="", help="certificate to trust")


def prepare(environment: Environment, **_: object) -> None:
    chance = random.Random(0)
    with connect(environment) as client:
        info = client.info()
        run.tolerances = {task: each.tolerances[info.dtype] for task, each in SCHEMAS.items()}
        if "perplexity" in info.models:
            run.texts = [document(chance) for _ in range(POOL_SIZE)]
        if "nli" in info.models:
            run.pairs = [
                (document(chance, 40), chance.choice(HYPOTHESES)) for _ in range(POOL_SIZE // 4)
            ]
        pools: dict[str, Sequence[Any]] = {
            "perplexity": [*run.texts, *SENTENCES],
            "nli": [*run.pairs, *SHORT_PAIRS],
        }
        for model in sorted(pools.keys() & info.models.keys()):
            print(f"Recording the calm server's {len(pools[model])} {model} answers", flush=True)
            run.expected.update(zip(pools[model], ask(client, model, pools[model])[0], strict=True))


def start_clock(**_: object) -> None:
    run.began = time.monotonic()


def judge(environment: Environment, **_: object) -> None:
    options: Any = environment.parsed_options
    stats, seconds = environment.stats, time.monotonic() - run.began
    print(
        f"{run.scored} texts ({run.scored / seconds:.0f}/s), {run.tokens} perplexity tokens "
        f"({run.tokens / seconds:.0f}/s), at most {run.most_in_flight} calls at once"
    )
    missed = [
        f"{entry.name}: p99 is {p99:.0f} ms, above {options.max_p99_ms:g}"
        for entry in stats.entries.values()
        if entry.method == "interactive"
        and (p99 := entry.get_response_time_percentile(0.99)) > options.max_p99_ms
    ]
    if stats.total.fail_ratio > options.max_error_rate:
        missed.append(f"{stats.total.fail_ratio:.2%} of calls failed")
    if any("wrong answer" in str(each.error) for each in stats.errors.values()):
        missed.append("there were wrong answers")
    finished = {entry.method for entry in stats.entries.values()}
    missed += [f"no {kind} call finished" for kind in (run.kinds or {"single"}) - finished]
    for line in missed:
        print(f"FAILED: {line}")
    environment.process_exit_code = int(bool(missed))


events.init_command_line_parser.add_listener(add_options)
events.init.add_listener(prepare)
events.test_start.add_listener(start_clock)
events.quitting.add_listener(judge)


class Caller(User):
    abstract = True

    def on_start(self) -> None:
        self.wayra = connect(self.environment)

    def on_stop(self) -> None:
        self.wayra.close()  # or locust hangs at exit

    def interactive(self) -> None:
        self._call("interactive", SENTENCES, 1)

    def bulk(self) -> None:
        self._call("bulk", run.texts, self.environment.parsed_options.bulk_size)

    def _call(self, kind: str, texts: Sequence[str], count: int) -> None:
        if not run.expected:
            self.environment.runner.quit()  # the server was not reached, or has neither task
        model = random.choice(["perplexity"] * bool(run.texts) + ["nli"] * bool(run.pairs))
        pool: Sequence[Any] = (
            texts if model == "perplexity" else run.pairs if count > 1 else SHORT_PAIRS
        )
        items, began = random.choices(pool, k=count), time.perf_counter()
        failure: Exception | None = None
        run.kinds.add(kind)
        run.in_flight += 1
        run.most_in_flight = max(run.most_in_flight, run.in_flight)
        try:
            found, tokens = ask(self.wayra, model, items)
            run.scored, run.tokens = run.scored + count, run.tokens + tokens
            if not np.allclose(
                found, [run.expected[item] for item in items], 0, run.tolerances[model]
            ):
                failure = ValueError("wrong answer: it differs from the calm server's")
        except WayraError as error:
            failure = error
        finally:
            run.in_flight -= 1
        events.request.fire(
            request_type=kind,
            name=model,
            response_time=1000 * (time.perf_counter() - began),
            response_length=count,
            exception=failure,
        )


class Interactive(Caller):
    """A person or an application waiting for one short answer."""

    weight, wait_time = 8, between(0.05, 0.25)
    tasks = [Caller.interactive]  # noqa: RUF012


class Bulk(Caller):
    """A corpus job."""

    weight, wait_time = 1, constant(0)
    tasks = [Caller.bulk]  # noqa: RUF012


class Mixed(Caller):
    weight, wait_time = 1, between(0.05, 0.25)
    tasks = [*[Caller.interactive] * 9, Caller.bulk]  # noqa: RUF012
