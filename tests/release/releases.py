"""Release 1, taken from the repository's history, and today's code: each run in subprocesses."""

import json
import math
import os
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from servers import Server

COMMIT, VERSION = "87aa564ec22fdd396eebd9d069b716a99bbc6124", "0.1.0"
ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).parent / "programs"


@dataclass(frozen=True)
class Release:
    python: Path
    environment: dict[str, str] = field(default_factory=dict)

    def run(self, *args, status=0, cwd=None, **environment):
        done = subprocess.run(
            [self.python, *map(str, args)],
            env={**os.environ, **self.environment, **environment},
            cwd=cwd,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done

    def wayra(self, *args, **options):
        return self.run("-m", "wayra", *args, **options)

    def ask(self, program, *args, **options):
        """What one of `programs/` prints, as JSON."""
        return json.loads(self.run(PROGRAMS / f"{program}.py", *args, **options).stdout)

    def serve(self, folder, **environment):
        return Server(
            "--repository",
            folder,
            env=self.environment | environment,
            program=[self.python, "-m", "wayra"],
        )


TODAY = Release(Path(sys.executable))


def main(arguments):
    """Today's `wayra` command in this process, which saves importing PyTorch again."""
    return entry_points(group="console_scripts")["wayra"].load()(arguments)


def unavailable(reason):
    """A shallow clone may skip these tests, but CI must not pass without them."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def install_release_1(folder):
    """Unless `folder` has it already. The caller holds a lock."""
    source, finished = folder / "source", folder / "finished"
    if not finished.exists():
        _unpack(source)
        _make_environment(folder / "venv", source)
        finished.touch()
    release = Release(
        folder / "venv/bin/python", {"WAYRA_CACHE": str(folder / "cache"), "PYTHONPATH": ""}
    )
    where = "import wayra, wayra_server; print(wayra.__file__); print(wayra_server.__file__)"
    assert release.run("-c", where).stdout.splitlines() == [
        str(source / "client/wayra/__init__.py"),
        str(source / "server/wayra_server/__init__.py"),
    ]
    assert release.wayra("--version").stdout == f"wayra {VERSION}\n"
    return release


def _unpack(source):
    command = ["git", "-C", ROOT, "archive", COMMIT, "client", "server", "model_repository"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        said = getattr(error, "stderr", b"").decode().strip() or error
        unavailable(
            f"git can't give release 1, commit {COMMIT[:7]} ({said}); these tests need a clone "
            "with its history, so try `git fetch --unshallow`"
        )
    source.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)


def _make_environment(folder, source):
    """Triton's Python stub ignores $PYTHONPATH, and takes the packages of `python3` on PATH."""
    venv.create(folder, clear=True, symlinks=True, with_pip=False)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    # Not this environment's `purelib` alone, which may itself borrow its packages from another.
    borrowed = [each for each in sys.path if each and any(Path(each).glob("*.dist-info"))]
    paths = [source / "client", source / "server", *borrowed]
    (packages / "release.pth").write_text("".join(f"{each}\n" for each in paths))
    metadata = packages / f"wayra-{VERSION}.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: wayra\nVersion: {VERSION}\n")


def assert_kept(old, new, where="the whole"):
    """`new` has all that `old` has. Its dicts may have more keys, and its floats may be rounded."""
    if isinstance(old, dict) and isinstance(new, dict):
        assert not (lost := sorted(old.keys() - new.keys())), f"{where} has lost {lost}"
        for key, value in old.items():
            assert_kept(value, new[key], f"{where}[{key!r}]")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{where}[{index}]")
    else:
        assert type(new) is type(old) and _near(old, new), f"{where} was {old!r}, and is {new!r}"


def _near(old, new):
    if type(old) is not float:
        return old == new
    return (
        math.isnan(new) if math.isnan(old) else math.isclose(old, new, rel_tol=1e-4, abs_tol=1e-5)
    )
