"""The transports that run jobs in this process, on the scoring core, with no server.

A model is loaded when it is first needed, and must pass the same self-check as on a server. Each
call gets a few threads of its own, so that one batch is tokenized while another is in the model.
The caller's thread only waits, which lets Ctrl-C end a call without interrupting an engine.

This module imports the core, so it is itself imported only by `in_process()`.

A NAME is the short name that a user gives to one of a task's models, such as "es" in `wayra serve
--nli es=MODEL`. That model's served name is "nli-es". The self-check scores a few stored items,
called probes, and compares the results with their references.
"""

import asyncio
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from copy import copy
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from wayra import extras
from wayra.model_options import ModelOptions
from wayra.protocol import names
from wayra.protocol.batch_result import BatchResult
from wayra.protocol.constants import MAX_TEXT_BYTES
from wayra.protocol.cores import cores
from wayra.protocol.errors import ServerError, SetupError, WayraError
from wayra.protocol.info import ModelInfo, ServerInfo
from wayra.protocol.log import log
from wayra.protocol.schema import Tensors
from wayra.transport import self_check
from wayra.transport.base import start_in_order
from wayra.transport.batching import Batch, Job, require_same_model
from wayra_core.building.recipe import Recipe
from wayra_core.describe import describe_models
from wayra_core.local import LocalModel, ModelLibrary
from wayra_core.pipeline.request import KNOWN_UTF8

_Futures: TypeAlias = Generator[Future[BatchResult], None, None]

_SOURCE = "this client"
_MAX_INLINE_BYTES = 64 * 1024
"""A student scores a call of up to this size in the caller's thread, sooner than another starts."""
_CPU_THREADS = 2
_MAX_GPU_THREADS = 6
"""More threads would only wait for the GIL, and keep it from the one that feeds the GPU."""


class InProcessTransport:
    """Runs jobs on models in this process. Threads may share it, and it can be pickled.

    Args:
        options: Which models there are.
        first_seen: The models that an earlier copy had loaded, by served name. This copy refuses
            any that has since changed, so that one client's scores never mix models.
    """

    url = "in process"

    def __init__(self, options: ModelOptions, first_seen: dict[str, ModelInfo]) -> None:
        self._options = options
        self._first_seen = dict(first_seen)
        self._library: ModelLibrary | None = None
        self._engine: str | None = None
        self._loaded: dict[str, LocalModel] = {}
        self._loaded_by = os.getpid()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._options, self._first_seen)

    def load_named_models(self) -> None:
        """Load the models that the user named, so that a wrong one shows at once."""
        library = self._open_library()
        extras.require("corpus" if library.names_only_students else "models", "in_process()")
        self._load(library.named)

    def info(self) -> ServerInfo:
        """Describe the models that the user chose, and the default models that have been called.

        A model must be downloaded and built before it can be described, so an unused default is
        left out. If that would leave nothing, all the defaults are loaded and described.
        """
        library = self._open_library()
        in_use = {library.owners[model] for model in [*library.named, *self._first_seen]}
        models = [model for model in library.models if model in in_use] or library.models
        loaded = self._load(models)
        # A student runs on the CPU whatever the engine, so any other model speaks for that.
        first = min(loaded.values(), key=lambda model: model.info.student)
        specs = {model: loaded[model].spec for model in models}
        return describe_models(specs, first.engine, first.dtype)

    def model_info(self, task: str, name: str | None) -> ModelInfo:
        return self._model(task, name).info

    def run(self, job: Job) -> Generator[BatchResult, None, None]:
        """Load the job's model, and return a generator of each batch's result, in order."""
        return _run(self._model(job.schema.name, job.model), job)

    def start(self, job: Job) -> _Futures:
        """Load the job's model, and return a future for each of its batches, in order."""
        model = self._model(job.schema.name, job.model)
        return _start(model, job, job.batches(model.info, MAX_TEXT_BYTES))

    def verify(self, quick: bool) -> list[str]:
        """Run the self-check on each model that `info` describes, and return a line about each."""
        described = self.info().models
        models = [model for model in self._open_library().models if model in described]
        loaded = self._load(models)
        return [_check(name, model, quick) for name, model in loaded.items()]

    def close(self) -> None:
        """Let go of the models. A later call loads them again."""
        self._loaded = {}

    def _open_library(self) -> ModelLibrary:
        """Return the list of the models that can be loaded, which is made on first use."""
        with self._lock:
            if self._library is None:
                options = self._options.from_this_directory()
                recipe = Recipe.parse(options.models, options.engine, options.grounding_format)
                self._library = ModelLibrary(recipe, options.repository)
            return self._library

    def _model(self, task: str, name: str | None) -> LocalModel:
        """Return the model that answers for a task and NAME, loading it if need be."""
        library = self._open_library() if self._library is None else self._library
        model = names.served_as(task, name)
        model = library.aliases.get(model, model)
        if model in self._loaded and self._loaded_by == os.getpid():
            return self._loaded[model]
        if model not in library.checkpoints:
            advice = f"give in_process() one as {task}="
            raise names.unknown_model(_SOURCE, task, name, library.checkpoints, advice)
        return self._load([model])[model]

    def _load(self, models: list[str]) -> dict[str, LocalModel]:
        """Return these models, after loading those that this process does not have yet."""
        with self._lock:
            if self._loaded_by != os.getpid():  # an engine's threads don't survive a fork
                self._loaded = {}
                self._loaded_by = os.getpid()
            loaded = self._loaded
            missing = [model for model in models if model not in loaded]
            students = [model for model in missing if model in self._open_library().students]
            loaded.update(self._load_on("cpu", students))
            if others := [model for model in missing if model not in students]:
                extras.require("models", "in_process()")
                loaded.update(self._load_on_best_engine(others))
            return {model: loaded[model] for model in models}

    def _load_on_best_engine(self, models: list[str]) -> dict[str, LocalModel]:
        """Try each usable engine in turn. The first that works serves all later models too."""
        *preferred, last = [self._engine] if self._engine else self._open_library().engines()
        for engine in preferred:
            try:
                loaded = self._load_on(engine, models)
                break
            except SetupError as error:
                log.warning(f"SKIPPING engine {engine}: {error}")
        else:
            engine = last
            loaded = self._load_on(engine, models)
        self._engine = engine
        return loaded

    def _load_on(self, engine: str, models: list[str]) -> dict[str, LocalModel]:
        """Load and self-check models on one engine. Refuse any that changed since first seen."""
        library = self._open_library()
        loaded = {}
        for name in models:
            try:
                loaded[name] = library.load(name, engine)
                # A grounding name that an NLI model answers for has no probes of its own.
                if name in library.models:
                    _check(name, loaded[name], quick=False)
            except (ServerError, OSError) as error:
                raise SetupError(str(error)) from error
        for name, model in loaded.items():
            if name in library.models and name not in self._first_seen:  # not again in each worker
                model.spec.log_warnings()
            first = self._first_seen.setdefault(name, model.info)
            now = model.info
            require_same_model(first.name, first.fingerprint, now.fingerprint, _SOURCE)
            require_same_model(first.name, first.chat_fingerprint, now.chat_fingerprint, _SOURCE)
        return loaded


class AsyncInProcessTransport:
    """An `InProcessTransport` for asyncio. Loading and scoring happen in threads."""

    url = InProcessTransport.url

    def __init__(self, blocking: InProcessTransport) -> None:
        self._blocking = blocking

    def __copy__(self) -> "AsyncInProcessTransport":
        return AsyncInProcessTransport(copy(self._blocking))

    async def info(self) -> ServerInfo:
        return await asyncio.to_thread(self._blocking.info)

    async def model_info(self, task: str, name: str | None) -> ModelInfo:
        return await asyncio.to_thread(self._blocking.model_info, task, name)

    async def run(self, job: Job) -> AsyncGenerator[BatchResult, None]:
        with closing(await asyncio.to_thread(self._blocking.start, job)) as futures:
            for future in futures:
                yield await asyncio.wrap_future(future)

    async def verify(self, quick: bool) -> list[str]:
        return await asyncio.to_thread(self._blocking.verify, quick)

    async def close(self) -> None:
        self._blocking.close()


def _check(name: str, model: LocalModel, quick: bool) -> str:
    info = describe_models({name: model.spec}, model.engine, model.dtype)
    return self_check.check_model(partial(_run, model), info, name, model.spec.probes, quick=quick)


def _run(model: LocalModel, job: Job) -> Generator[BatchResult, None, None]:
    batches = job.batches(model.info, MAX_TEXT_BYTES)
    if model.info.student and (first := next(batches, None)):
        if first.is_whole_call and first.cost <= _MAX_INLINE_BYTES:
            yield _score(model, job, threading.Event(), first)
        else:
            batches = chain([first], batches)
    # After a whole call, this only raises any error with which the caller's iterable ended.
    with closing(_start(model, job, batches)) as futures:
        for future in futures:
            yield future.result()


def _start(model: LocalModel, job: Job, batches: Iterator[Batch]) -> _Futures:
    """Yield a future for each batch. Closing the generator stops the work at its next slice."""
    threads = _CPU_THREADS
    if model.info.student:  # each thread scores its batch on one core, without the GIL
        threads = cores()
    elif model.engine != "cpu":
        threads = max(threads, min(cores(), _MAX_GPU_THREADS))
    executor = ThreadPoolExecutor(threads, thread_name_prefix="wayra")
    cancelled = threading.Event()

    def start(batch: Batch) -> Future[BatchResult]:
        return executor.submit(_score, model, job, cancelled, batch)

    try:
        # With more batches than threads, none is idle while the caller handles a result.
        yield from start_in_order(batches, start, lambda: threads + 1, deque())
    finally:
        cancelled.set()
        executor.shutdown(wait=False, cancel_futures=True)


def _score(model: LocalModel, job: Job, cancelled: threading.Event, batch: Batch) -> BatchResult:
    """Get one batch's result, running it again without any rows that are refused."""

    def check_cancelled() -> None:
        if cancelled.is_set():
            raise CancelledError

    while batch.row_count:
        try:
            outputs = model.run(_request(job, batch, model.info), check_cancelled)
        except WayraError as error:
            if not batch.reject_blamed(error):
                raise
        except CancelledError:
            raise
        except Exception as error:
            raise ServerError(f"{job.served_as} failed with {error!r}") from error
        else:
            return batch.result({name: outputs[name] for name in job.outputs}, model.info)
    return batch.result({}, model.info)


def _request(job: Job, batch: Batch, model: ModelInfo) -> Tensors:
    """Make the arrays that a server's first stage would be given for this batch."""
    option_types = {option.name: option.dtype for option in job.schema.options}
    request = {}
    for name, value in job.request_inputs(batch, model).items():
        if name in option_types:
            request[name] = np.array([value], option_types[name])
        elif isinstance(value, np.ndarray):
            request[name] = value
        else:
            request[name] = np.array(value, object)
    if model.student and batch.is_valid_utf8:  # checking it again would take a tenth of the time
        request[KNOWN_UTF8] = np.array([True])
    return request
