"""The models that answer small calls in one process. A GPU has them by default."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

import tiny
from servers import Server, wait_until
from wayra import InputError, WayraClient, WayraError
from wayra.protocol import SCHEMAS
from wayra.transport import wire
from wayra.transport.retry import deliver
from wayra_core.manifest import Manifest
from wayra_server.triton import config_files
from wayra_server.triton.launch import placement

TEXTS = [tiny.CORPUS[0], "", "🌬️ <s>\0", " ".join(tiny.CORPUS)]
PAIRS = [(text, "A dog sleeps.") for text in TEXTS]


@pytest.fixture(scope="module")
def running(repository):
    with Server("--repository", repository, env={"WAYRA_DIRECT": "1"}) as started:
        yield started


@pytest.fixture
def quick(running):
    with WayraClient(running.url) as connected:
        yield connected


def served(server, model):
    return server.metric("nv_inference_request_success", model=model)


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        one, other = asdict(one), asdict(other)
        assert list(map(type, one.values())) == list(map(type, other.values()))
        for name, value in other.items():
            if isinstance(value, float):
                assert one[name] == pytest.approx(value, rel=1e-4, abs=1e-4, nan_ok=True)
            else:
                assert one[name] == value


@pytest.mark.parametrize(
    ("task", "call", "items"), [("perplexity", "score", TEXTS), ("nli", "nli", PAIRS)]
)
def test_results_are_the_ensembles(running, quick, client, task, call, items):
    expected, score = getattr(client, call)(items), getattr(quick, call)
    assert served(running, task) and served(running, f"{task}_direct")  # by the self-check
    before = served(running, f"{task}_direct")
    assert_same(score(items), expected)
    assert_same(map(score, items), expected)
    wait_until(lambda: served(running, f"{task}_direct") == before + 1 + len(items))


@pytest.mark.parametrize("multi_label", [False, True])
def test_zero_shot_is_the_ensembles(running, quick, client, multi_label):
    arguments = ("A dog sleeps.", ["dogs", "rivers"])
    expected = client.zero_shot(*arguments, multi_label=multi_label)
    before = served(running, "nli_direct")
    assert quick.zero_shot(*arguments, multi_label=multi_label) == pytest.approx(expected, abs=1e-4)
    wait_until(lambda: served(running, "nli_direct") == before + 1)


@pytest.mark.parametrize("task", SCHEMAS)
def test_a_record_has_every_output_of_a_call_without_options(several_unexported, task):
    configs = config_files.all_configs(Manifest.load(several_unexported))
    config = text_format.Parse(configs[task], ModelConfig())
    outputs = {each.name for each in config.output if not each.name.startswith("token_")}
    assert set(SCHEMAS[task].record(3).names) == outputs - {
        "request_id",
        "replica",
        "unrepeated_perplexity",
        "ifd_score",
    }


def test_a_record_has_room_for_the_models_own_labels():
    assert SCHEMAS["classify"].record(21)["scores"].shape == (21,)


def test_options_and_larger_calls_take_the_ensemble(running, quick, client):
    before = served(running, "perplexity_direct"), served(running, "nli_direct")
    for options in ({"max_tokens": 2}, {"contexts": "El río"}, {"stride": 9}):
        assert_same(quick.score(TEXTS, **options), client.score(TEXTS, **options))
    assert_same(quick.score(TEXTS * 2), client.score(TEXTS * 2))
    assert quick.score("El río", tokens=True).tokens
    expected = client.grounding(*PAIRS[0]).score
    assert quick.grounding(*PAIRS[0]).score == pytest.approx(expected, abs=1e-4)
    assert (served(running, "perplexity_direct"), served(running, "nli_direct")) == before


def test_callers_share_passes_and_each_gets_its_own_results_or_error(running, quick, client):
    def outcome(caller, n):
        pairs = [(f"Room {n}.", "A room."), *PAIRS[: n % 3]]
        try:
            return caller.nli([*pairs, (TEXTS[0], "x" * 99)] if n % 16 == 0 else pairs)
        except InputError as error:
            return error.index

    with ThreadPoolExecutor(32) as pool:
        outcomes = list(pool.map(outcome, [quick] * 128, range(128)))
    for n, found in enumerate(outcomes):
        if n % 16:
            assert_same(found, outcome(client, n))
        else:
            assert found == 1 + n % 3
    passes = running.metric("nv_inference_exec_count", model="nli_direct")
    assert passes < served(running, "nli_direct")


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        ([b"a", b"b", b"c"], "premise then hypothesis"),
        ([b"a", b"b", b"\xff", b"c"], "index 1: the premise is not valid UTF-8"),
        ([b"a" * 2000, b"b"], "send it to the model 'nli'"),
        ([b""] * 2000, "send it to the model 'nli'"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(quick, texts, reason):
    request = wire.encode("nli_direct", {"texts": texts}, ["records"])
    request.inputs[0].shape.insert(0, 1)
    with pytest.raises(WayraError, match=reason):
        quick._transport.complete(deliver(request, quick._transport.session.endpoint, 9, 9))


def test_a_client_that_met_such_a_server_can_use_a_replica_without(quick, server, client):
    with WayraClient(server.url) as moved:
        session = moved._transport.session
        assert moved.info() and not session.catalog.direct_bytes
        assert quick.info() and "nli" in quick._transport.session.catalog.direct_bytes
        session.catalog = quick._transport.session.catalog
        assert_same(moved.nli(PAIRS), client.nli(PAIRS))


@pytest.mark.parametrize(
    ("choice", "cores", "gb", "expected"),
    [
        ("", 4, 80, [1, 1, 0, 0, 0, 0]),
        ("", 12, 80, [2, 1, 0, 0, 0, 0]),
        ("", 64, 80, [3, 1, 0, 0, 0, 0]),
        ("", 64, 24, [2, 1, 0, 0, 0, 0]),
        ("", 64, 8, [1, 1, 0, 0, 0, 0]),
        ("0", 8, 80, [0, 0, 0, 0, 0, 0]),
        ("1", 8, 80, [1, 1, 0, 1, 1, 0]),
        ("3", 4, 8, [3, 3, 0, 3, 3, 0]),
    ],
)
def test_how_many_copies_each_model_gets(repository, monkeypatch, choice, cores, gb, expected):
    on_cpu = Manifest.load(repository).models["nli"]
    small = replace(on_cpu, runtime="kernels")
    specs = [small, replace(small, parameters=2 * 10**8), replace(small, runtime="student")]
    specs += [on_cpu, replace(small, parameters=10**9), replace(on_cpu, runtime="plan")]
    monkeypatch.setenv("WAYRA_DIRECT", choice)
    monkeypatch.setattr(placement, "cores", lambda: cores)
    monkeypatch.setattr(
        placement.hardware, "gpu", lambda: placement.hardware.Gpu("", 9, gb * 10**9)
    )
    assert [placement.direct_instances("nli", each) for each in specs] == expected
    assert placement.direct_instances("grounding-own", small) == 0


def test_models_share_the_memory_for_copies(repository, monkeypatch):
    small = replace(Manifest.load(repository).models["nli"], runtime="kernels")
    monkeypatch.delenv("WAYRA_DIRECT", raising=False)
    monkeypatch.setattr(placement, "cores", lambda: 16)
    monkeypatch.setattr(placement.hardware, "gpu", lambda: placement.hardware.Gpu("", 9, 8e10))
    assert [placement.direct_instances("nli", small, n) for n in (2, 3, 4, 9)] == [3, 2, 1, 1]


def test_a_wrong_number_of_copies_is_refused_before_any_build(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setenv("WAYRA_DIRECT", "yes")
    monkeypatch.setenv("WAYRA_CACHE", str(tmp_path))
    with pytest.raises(WayraError, match="must be from 0 to 8, not 'yes'"):
        WayraClient.local(perplexity=checkpoints("llama"), nli=None, grounding="none")
    assert not list(tmp_path.iterdir())
