"""Helpers that find, copy and compare the files that earlier releases wrote.

README.md in this folder says what the files are. Tests work on copies wherever Wayra may write.
"""

import json
import math
import shutil
from importlib.metadata import entry_points
from pathlib import Path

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


def assert_same_scores(client, release, name):
    """Assert that `client` has the fingerprints and results that a release's scores.json holds."""
    stored = read_json(STORED / release / "scores.json")[name]
    fingerprints = {key: model.fingerprint for key, model in client.info().models.items()}
    assert_kept(stored["fingerprints"], fingerprints, "the fingerprints")
    for call in stored["calls"]:
        result = getattr(client, call["method"])(*call["args"], **call["kwargs"])
        assert_kept(call["result"], result, f"{call['method']}()")
