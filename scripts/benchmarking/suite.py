"""Runs the benchmark's workloads in order, and starts and stops the servers that they need.

scripts/benchmark.py makes one `Suite` from its command line, and prints each `Row` (one measured
figure) that the suite yields. A workload is a job to time, such as the perplexity of documents.
A peer is another library that does the same job.
"""

import argparse
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarking import first_stage, inputs, report, serving, throughput, timing
from benchmarking.report import Row
from benchmarking.throughput import TextSet
from benchmarking.workload import Settings
from wayra import WayraClient
from wayra.protocol import SCHEMAS
from wayra.protocol.cores import cores
from wayra_core import hardware
from wayra_core.building import sources
from wayra_core.building.recipe import Recipe
from wayra_server.triton import engine_choice, repository

_IN_PROCESS_ENGINES = ("cpu", "cuda")
_EXTRA_PAIR_REPEATS_ON_GPU = 8
"""A GPU scores a file of pairs too quickly to time, so it gets this many times more copies."""
_MIN_ONEDNN_SPEEDUP = 1.2
"""On a CPU the peers use oneDNN in place of MKL if its matrix products are this much faster."""


class Suite:
    """The inputs and the built models of one benchmark run.

    Args:
        args: The options of scripts/benchmark.py.
        repository_folder: Where to build the Triton model repository that has the first
            `--perplexity` model and the first `--nli` model.

    Attributes:
        facts: The `engine`, `dtype` and `hardware`, for benchmark.json. `run` adds `flop_rate`,
            the FLOP/s of a large matrix product.
    """

    def __init__(self, args: argparse.Namespace, repository_folder: Path) -> None:
        engine_choice.require_available(args.engine)
        self._args = args
        self._repository = repository_folder
        self._texts = inputs.read_texts(args.texts, args.limit)
        self._pairs = inputs.read_pairs(args.pairs, args.limit)
        self._sentences = inputs.cut_sentences(self._texts, args.sentences)
        self._documents = TextSet("documents", self._texts, args.repeat)

        models = {}
        if self._texts:
            models["perplexity"] = args.perplexity[0]
        if self._pairs:
            models["nli"] = args.nli[0]
        recipe = Recipe(models, omitted=frozenset(SCHEMAS.keys() - models), engine=args.engine)
        self._manifest = repository.build(recipe, repository_folder)
        self._engine = self._manifest.engine
        self._device = "cpu" if self._engine == "cpu" else "cuda"
        self.facts: dict[str, Any] = {
            "engine": self._engine,
            "dtype": self._manifest.dtype,
            "hardware": _describe_hardware(self._device),
        }

    def run(self) -> Iterator[Row]:
        """Measure each workload that `--only` names, and yield its rows as they are ready."""
        # Serving is first, while this process holds no GPU memory.
        if "serving" in self._args.only:
            yield from serving.measure(
                self._repository,
                texts=self._texts,
                sentences=self._sentences,
                pairs=self._pairs,
                caller_count=self._args.callers,
                on_gpu=self._device == "cuda",
            )

        settings = self._calibrate()
        self.facts["flop_rate"] = settings.flop_rate
        yield from self._measure_main_models(settings)
        if self._pairs and "pairs" in self._args.only:
            yield from self._measure_other_nli_models(settings)
        if self._texts and "documents" in self._args.only:
            yield from self._measure_other_language_models(settings)
            if settings.with_float8:
                yield from self._measure_float8(settings)
        if self._texts and "classify" in self._args.only:
            yield from self._measure_classifiers(settings)
        if self._texts and "first-stage" in self._args.only:
            yield from self._measure_first_stage()

        # This is last, so that no server shares the device with it, and so that the engines that
        # it loads into this process can't affect any other figure.
        if "in-process" in self._args.only:
            yield from self._measure_in_process(settings)

    def _calibrate(self) -> Settings:
        """Time a large matrix product, which gives the hardware's limit and the peers' library."""
        default_rate = timing.matmul_flop_rate(self._device)
        onednn_rate = 0.0
        if self._device == "cpu":
            onednn_rate = timing.matmul_flop_rate(self._device, onednn=True)
        return Settings(
            device=self._device,
            flop_rate=max(default_rate, onednn_rate),
            runs=self._args.runs,
            with_peers=not self._args.no_peers,
            with_compiled_peer=not self._args.no_compile,
            with_float8=self._args.float8,
            vllm_python=self._args.vllm,
            use_onednn=onednn_rate > _MIN_ONEDNN_SPEEDUP * default_rate,
            wayra_system=f"{report.WAYRA} ({self._engine})",
        )

    def _measure_main_models(self, settings: Settings) -> Iterator[Row]:
        """Serve the built repository, and time the pairs, documents and sentences."""
        args = self._args
        text_sets = [
            text_set
            for text_set in (self._documents, TextSet("sentences", self._sentences, repeat=1))
            if text_set.name in args.only and text_set.texts
        ]
        with WayraClient.local(repository=self._repository) as client:
            if self._pairs and "pairs" in args.only:
                yield from self._measure_pairs(client, args.nli[0], settings)
            if text_sets:
                checkpoint = self._checkpoint("perplexity", args.perplexity[0])
                yield from throughput.perplexity(client, checkpoint, text_sets, settings)

    def _measure_other_nli_models(self, settings: Settings) -> Iterator[Row]:
        """Serve each `--nli` model after the first, and time it on the pairs and on one pair."""
        for model in self._args.nli[1:]:
            with self._served_alone("nli", model) as client:
                latency = serving.pair_latency(client, self._pairs, report.WAYRA)
                yield replace(latency, workload=f"{latency.workload}, {Path(model).name}")
                yield from self._measure_pairs(client, model, settings)

    def _measure_other_language_models(self, settings: Settings) -> Iterator[Row]:
        """Serve each `--perplexity` model after the first, and time it on the documents."""
        for model in self._args.perplexity[1:]:
            with self._served_alone("perplexity", model) as client:
                yield from self._measure_documents(client, model, settings)

    def _measure_float8(self, float16_settings: Settings) -> Iterator[Row]:
        """Serve each `--perplexity` model in float8, and time it on the documents."""
        system = f"{report.WAYRA_IN_FLOAT8} ({self._engine})"
        settings = replace(float16_settings, with_peers=False, wayra_system=system)
        for model in self._args.perplexity:
            with self._served_alone("perplexity", model, "--dtype=float8") as client:
                yield from self._measure_documents(client, model, settings)

    def _measure_classifiers(self, settings: Settings) -> Iterator[Row]:
        """Serve each `--classify` model, and time it on the documents."""
        for model in self._args.classify:
            with self._served_alone("classify", model) as client:
                checkpoint = self._checkpoint("classify", model)
                yield from throughput.classify(
                    client, checkpoint, self._documents, self._args.max_tokens, settings
                )

    @contextmanager
    def _served_alone(self, task: str, model: str, *flags: str) -> Iterator[WayraClient]:
        """Start a server that has only this model, and give a client of it."""
        _free_unused_models(self._device)
        models = [f"--{name}={model if name == task else 'none'}" for name in SCHEMAS]
        with (
            serving.running_server(*models, f"--engine={self._engine}", *flags) as server,
            WayraClient(server.url, token=server.token) as client,
        ):
            yield client

    def _measure_first_stage(self) -> Iterator[Row]:
        # The comparison is of packing with padding, so it needs a model whose input is packed.
        if self._manifest.models["perplexity"].is_estimator:
            return
        checkpoint = self._checkpoint("perplexity", self._args.perplexity[0])
        yield from first_stage.measure(
            self._repository, checkpoint, self._texts, self._device, self._args.runs
        )

    def _measure_in_process(self, served_settings: Settings) -> Iterator[Row]:
        """Time `WayraClient.in_process` on the models, documents and pairs that were served."""
        if self._engine not in _IN_PROCESS_ENGINES:
            print(f"in-process is left out: {self._engine} needs a server", file=sys.stderr)
            return
        system = f"{report.WAYRA_IN_PROCESS} ({self._engine})"
        settings = replace(served_settings, with_peers=False, wayra_system=system)

        _free_unused_models(self._device)
        with WayraClient.in_process(repository=self._repository) as client:
            if self._pairs:
                yield from self._measure_pairs(client, self._args.nli[0], settings)
                yield serving.pair_latency(client, self._pairs, report.WAYRA_IN_PROCESS)
            if self._texts:
                yield from self._measure_documents(client, self._args.perplexity[0], settings)
            if self._sentences:
                yield serving.sentence_latency(client, self._sentences, report.WAYRA_IN_PROCESS)

        if not self._texts:
            return
        for model in self._args.perplexity[1:]:
            _free_unused_models(self._device)
            with WayraClient.in_process(perplexity=model, nli=None, engine=self._engine) as client:
                yield from self._measure_documents(client, model, settings)

    def _measure_pairs(self, client: WayraClient, model: str, settings: Settings) -> Iterator[Row]:
        repeat = self._args.repeat
        if self._device == "cuda":
            repeat *= _EXTRA_PAIR_REPEATS_ON_GPU
        checkpoint = self._checkpoint("nli", model)
        return throughput.nli(client, checkpoint, self._pairs, repeat, settings)

    def _measure_documents(
        self, client: WayraClient, model: str, settings: Settings
    ) -> Iterator[Row]:
        checkpoint = self._checkpoint("perplexity", model)
        return throughput.perplexity(client, checkpoint, [self._documents], settings)

    def _checkpoint(self, task: str, model: str) -> Path:
        """Return the local folder of a model that is given as a hub name or as a folder."""
        return sources.find(model, task, self._engine).folder


def _describe_hardware(device: str) -> str:
    cpu = f"{cores()} CPU cores"
    gpu = hardware.gpu()
    if device == "cuda" and gpu:
        return f"{gpu.name} with {cpu}"
    return cpu


def _free_unused_models(device: str) -> None:
    """Give back the memory of the models that earlier workloads loaded into this process."""
    gc.unfreeze()  # each timed run freezes every object, which keeps cycles from being collected
    gc.collect()
    if device == "cuda":
        torch.cuda.empty_cache()
