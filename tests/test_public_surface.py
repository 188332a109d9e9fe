"""The names, arguments, result fields, commands and flags of release 2's docs are still there.

Each table lists what users' programs rely on. Additions pass, and a removal or a changed default
fails. A deliberate break needs its upgrade step in CHANGELOG.md before its entry here is changed.
"""

import dataclasses
import inspect
import os
import re
import subprocess
import sys
from importlib.metadata import entry_points, version
from pathlib import Path

import pytest

import wayra

REQUIRED = inspect.Parameter.empty
"""The default of an argument that has none."""

SCORE_OPTIONS = {
    "contexts": None,
    "tokens": False,
    "unrepeated": False,
    "ifd": False,
    "chat": False,
    "stride": None,
    "max_tokens": None,
    "model": None,
}
GROUNDING_OPTIONS = {"threshold": None, "utf16": False, "model": None}

CLIENT_METHODS = {
    "__init__": (
        {"url": None},
        {"token": None, "tls": False, "timeout": None, "concurrency": None},
    ),
    "perplexity": (
        {"texts": REQUIRED},
        {"contexts": None, "stride": None, "max_tokens": None, "model": None},
    ),
    "score": ({"texts": REQUIRED}, SCORE_OPTIONS),
    "iter_score": ({"texts": REQUIRED}, SCORE_OPTIONS),
    "nli": ({"pairs": REQUIRED}, {"passages": False, "model": None}),
    "iter_nli": ({"pairs": REQUIRED}, {"passages": False, "model": None}),
    "classify": ({"texts": REQUIRED, "pairs": None}, {"max_tokens": None, "model": None}),
    "iter_classify": ({"texts": REQUIRED, "pairs": None}, {"max_tokens": None, "model": None}),
    "zero_shot": (
        {
            "texts": REQUIRED,
            "labels": REQUIRED,
            "template": "This example is {}.",
            "multi_label": False,
        },
        {"model": None},
    ),
    "grounding": ({"answer": REQUIRED, "sources": REQUIRED, "question": None}, GROUNDING_OPTIONS),
    "grounding_many": ({"items": REQUIRED}, {"return_errors": False, **GROUNDING_OPTIONS}),
    "info": ({}, {}),
    "close": ({}, {}),
}
"""For both clients: each method's positional arguments in order, then its keyword arguments."""

LOCAL_ARGUMENTS = "perplexity nli classify grounding grounding_format engine repository"

RESULT_FIELDS = {
    "Score": "perplexity log_likelihood n_tokens bits_per_byte truncated tokens "
    "unrepeated_perplexity ifd",
    "Token": "span log_probability",
    "Entailment": "label entailment neutral contradiction span conflict",
    "Conflict": "span contradiction",
    "Classification": "label score scores truncated",
    "Grounding": "supported confidence score claims supported_share unsupported_spans",
    "Claim": "text span checked score supported unsupported_spans hypothesis evidence "
    "more_evidence conflict",
    "Evidence": "source id span text kind",
    "ServerInfo": "version engine dtype models limits",
    "ModelInfo": "name revision fingerprint architecture estimator student window labels format",
    "Limits": "text_bytes request_texts request_bytes request_tokens queue_length",
}

ERROR_BASES = {
    "WayraError": (Exception,),
    "InputError": (wayra.WayraError, ValueError, TypeError),
    "AuthenticationError": (wayra.WayraError,),
    "UnavailableError": (wayra.WayraError,),
    "OverloadedError": (wayra.WayraError,),
    "DeadlineError": (wayra.WayraError, TimeoutError),
    "ModelMismatchError": (wayra.WayraError,),
    "ServerError": (wayra.WayraError,),
    "SetupError": (wayra.WayraError,),
}

DATATROVE_ARGUMENTS = {
    "PerplexityScorer": "client prefix stride max_tokens model unrepeated",
    "ClassifierScorer": "client prefix pair_field scores max_tokens model",
    "Cleaner": "prefix",
    "SignalsScorer": "language prefix",
    "CutoffsFilter": "cutoffs exclusion_writer prefix",
}

INPUT_FLAGS = "--quiet --format --encoding --quotes --no-quotes --skip-bad-files --ignore-table-log"
OUTPUT_FLAGS = "-o --output --output-format --prefix --overwrite"
CONNECTION_FLAGS = "--url --token-file --tls --tls-ca --timeout"
MODEL_FLAGS = f"{CONNECTION_FLAGS} --model --engine --repository"
SCORING_FLAGS = f"{INPUT_FLAGS} {OUTPUT_FLAGS} {MODEL_FLAGS} --sample --processes"
SELECTION_FLAGS = f"{INPUT_FLAGS} --field --by --where"
BUILD_FLAGS = (
    "--perplexity --nli --classify --grounding --grounding-format --engine --dtype --window "
    "--nli-labels --classify-labels --perplexity-profile --nli-profile --classify-profile "
    "--grounding-profile"
)
COMMAND_FLAGS = {
    "score": f"{SCORING_FLAGS} --perplexity --text-field --context-field --context-separator "
    "--whole-files --stride --max-tokens --ifd --signals --no-language --explain --clean",
    "nli": f"{SCORING_FLAGS} --nli --premise-field --hypothesis-field --passages",
    "classify": f"{SCORING_FLAGS} --classify --text-field --pair-field --whole-files --max-tokens "
    "--scores",
    "ground": f"{SCORING_FLAGS} --grounding --grounding-format --answer-field --sources-field "
    "--question-field --claims-field --threshold --utf16 --supported-share "
    "--unsupported-claims",
    "distill": f"{INPUT_FLAGS} {MODEL_FLAGS} -o --output --overwrite --perplexity --text-field "
    "--whole-files --field --by --budget --seed",
    "clean": f"{INPUT_FLAGS} {OUTPUT_FLAGS} --text-field --whole-files --processes",
    "signals": f"{INPUT_FLAGS} {OUTPUT_FLAGS} --text-field --whole-files --processes --no-language",
    "filter": f"{SELECTION_FLAGS} {OUTPUT_FLAGS} --min --max --min-percentile --max-percentile "
    "--lowest --highest --count-field "
    "--buckets --dropped --save-cutoffs --cutoffs --unseen",
    "report": f"{SELECTION_FLAGS} -o --output --text-field",
    "evaluate": f"{SELECTION_FLAGS} --label --threshold --json",
    "serve": f"{BUILD_FLAGS} --repository --host --port --http-port --metrics-port --token-file "
    "--tls-cert --tls-key --queue-length",
    "build": f"{BUILD_FLAGS} --out --no-compile",
    "info": CONNECTION_FLAGS,
    "verify": f"{CONNECTION_FLAGS} --quick",
}


@pytest.mark.parametrize("name", ["WayraClient", "AsyncWayraClient", *RESULT_FIELDS, *ERROR_BASES])
def test_a_name_is_exported(name):
    assert name in wayra.__all__
    assert inspect.isclass(getattr(wayra, name))


def test_the_package_knows_its_version():
    assert wayra.__version__ == version("wayra")


@pytest.mark.parametrize("client", ["WayraClient", "AsyncWayraClient"])
@pytest.mark.parametrize("method", CLIENT_METHODS)
def test_a_method_keeps_its_arguments(client, method):
    positional, keyword = CLIENT_METHODS[method]
    signature = inspect.signature(getattr(getattr(wayra, client), method))

    # Binding fails if an argument can't be passed in its old way, or if a new one is required.
    bound = signature.bind("self", *positional, **keyword)
    for name in positional:
        assert bound.arguments[name] == name, f"{name} has moved"
    for name, default in (positional | keyword).items():
        assert signature.parameters[name].default == default, f"{name} has another default"


@pytest.mark.parametrize("client", ["WayraClient", "AsyncWayraClient"])
def test_local_keeps_its_arguments(client):
    signature = inspect.signature(getattr(wayra, client).local)
    signature.bind()
    assert set(LOCAL_ARGUMENTS.split()) <= signature.parameters.keys()


def test_the_clients_are_context_managers():
    assert {"__enter__", "__exit__"} <= set(dir(wayra.WayraClient))
    assert {"__aenter__", "__aexit__"} <= set(dir(wayra.AsyncWayraClient))


@pytest.mark.parametrize("name", RESULT_FIELDS)
def test_a_result_keeps_its_fields(name):
    result_type = getattr(wayra, name)
    fields = {field.name for field in dataclasses.fields(result_type)}
    assert set(RESULT_FIELDS[name].split()) <= fields | set(dir(result_type))


@pytest.mark.parametrize("name", ERROR_BASES)
def test_an_error_is_caught_as_before(name):
    assert set(ERROR_BASES[name]) <= set(getattr(wayra, name).__mro__)


def test_the_datatrove_steps_keep_their_arguments():
    """datatrove needs a numpy of its own, so the steps are inspected in another process."""
    packages = Path(sys.prefix, "datatrove")
    if not packages.exists():
        report = pytest.fail if os.environ.get("CI") else pytest.skip
        report(f"datatrove is not in {packages}; `scripts/setup dev` puts it there")
    program = (
        "import inspect, sys, wayra.datatrove\n"
        "for name in sys.argv[1:]:\n"
        "    print(*inspect.signature(getattr(wayra.datatrove, name)).parameters)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, *DATATROVE_ARGUMENTS],
        env={**os.environ, "PYTHONPATH": str(packages)},
        text=True,
    )
    for expected, line in zip(DATATROVE_ARGUMENTS.values(), printed.splitlines(), strict=True):
        assert line.split()[0] == expected.split()[0]
        assert set(expected.split()) <= set(line.split())


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_a_command_keeps_its_flags(command, capsys):
    main = entry_points(group="console_scripts")["wayra"].load()
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])

    # A flag's own entry is indented by two spaces, and its description follows two more.
    entries = re.findall(r"^  (-.*?)(?:  |$)", capsys.readouterr().out, re.MULTILINE)
    flags = {word.rstrip(",") for entry in entries for word in entry.split()}
    assert set(COMMAND_FLAGS[command].split()) <= flags
