"""Helpers that find, copy and compare the files that earlier releases wrote.

README.md in this folder says what the files are. Tests work on copies wherever Wayra may write.
"""

import json
import math
import shutil
from importlib.metadata import entry_points
from pathlib import Path

import tiny

STORED = Path(__file__).parent
RELEASES = ("release_1", "release_2")


def read_json(path):
    return json.loads(path.read_bytes())


def cases(index_name):
    """List `(release, key)` for every key of the JSON file of this name in every release."""
    return [
        (release, key) for release in RELEASES for key in read_json(STORED / release / index_name)
    ]


def copy_built_folder(release, name, destination):
    """Copy a stored built folder, and restore its empty version folders, which git can't hold."""
    shutil.copytree(STORED / release / "folders" / name, destination)
    for config in destination.glob("*/config.pbtxt"):
        (config.parent / "1").mkdir(exist_ok=True)
    return destination


def run_wayra(*arguments):
    """Run the `wayra` command and return its exit status.

    It runs in this process, which saves importing PyTorch again for each command.
    """
    main = entry_points(group="console_scripts")["wayra"].load()
    return main([str(argument) for argument in arguments])


def assert_kept(old, new, path="the value"):
    """Assert that the JSON value `old` is still in `new`.

    An object in `new` may have more keys, and may be a result whose attributes are those keys.
    Floats may differ by rounding.
    """
    if isinstance(old, dict):
        for key, value in old.items():
            new_value = new[key] if isinstance(new, dict) else getattr(new, key)
            assert_kept(value, new_value, f"{path}[{key!r}]")
    elif isinstance(old, list):
        assert len(new) == len(old), f"{path} had {len(old)} items, and has {len(new)}"
        for index, value in enumerate(old):
            assert_kept(value, new[index], f"{path}[{index}]")
    elif isinstance(old, float):
        is_close = isinstance(new, float) and math.isclose(old, new, rel_tol=1e-4, abs_tol=1e-5)
        assert is_close, f"{path} was {old!r}, and is {new!r}"
    else:
        assert type(new) is type(old) and new == old, f"{path} was {old!r}, and is {new!r}"


def expected_calls(release, name):
    """Return a release's stored calls, each with the result that it must give today.

    That is the stored result, except for a text that is longer than the Llama's window. Its later
    windows have since been given the BOS token, so transformers says what it must score.
    """
    calls = read_json(STORED / release / "scores.json")[name]["calls"]
    if name != "folders/cpu":
        return calls
    reference = tiny.Reference(STORED / "checkpoints/llama")
    for call in calls:
        for index, text in enumerate(call["args"][0]):
            if call["method"] in ("score", "perplexity") and len(reference.ids(text)) > tiny.WINDOW:
                perplexity = reference.perplexity(text, stride=call["kwargs"].get("stride"))
                call["result"][index] = _with_perplexity(call["result"][index], perplexity)
    return calls


def _with_perplexity(result, perplexity):
    if isinstance(result, float):
        return perplexity
    ratio = math.log(perplexity) / math.log(result["perplexity"])
    scaled = {field: result[field] * ratio for field in ("log_likelihood", "bits_per_byte")}
    return result | scaled | {"perplexity": perplexity}


def assert_same_scores(client, release, name):
    """Assert that `client` has the fingerprints and results that a release's scores.json holds."""
    stored = read_json(STORED / release / "scores.json")[name]
    fingerprints = {key: model.fingerprint for key, model in client.info().models.items()}
    assert_kept(stored["fingerprints"], fingerprints, "the fingerprints")
    for call in expected_calls(release, name):
        result = getattr(client, call["method"])(*call["args"], **call["kwargs"])
        assert_kept(call["result"], result, f"{call['method']}()")
