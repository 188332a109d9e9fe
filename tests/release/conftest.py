"""What worked with release 1 must work with every later one.

These tests stay for good, so they know today's code only by its public surface. When one fails,
mend the code: users have release 1's clients, folders, outputs and pickles.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from release.recipes import all_recipes
from release.releases import PROGRAMS, VERSION, install_release_1
from wayra import WayraClient


@pytest.fixture(scope="session")
def release_1(common):
    with FileLock(common / "release-1.lock"):
        return install_release_1(common / "release-1")


@pytest.fixture(scope="session")
def recipes(common, checkpoints):
    with FileLock(common / "release-1-estimators.lock"):
        return all_recipes(checkpoints, common / "release-1-estimators")


@pytest.fixture(scope="session")
def old_folders(common, release_1, recipes, request):
    """Release 1's build of each recipe. One process makes all, since PyTorch is slow to import."""
    folders = {name: common / "release-1-built" / name for name in recipes}
    with FileLock(common / "release-1-built.lock"):
        if commands := [
            ["build", f"--out={folder}", *recipes[name]]
            for name, folder in folders.items()
            if not folder.exists()
        ]:
            with ThreadPoolExecutor() as pool:
                old = pool.submit(release_1.run, PROGRAMS / "commands.py", json.dumps(commands))
                request.getfixturevalue("repository")  # today's export, as slow, on another core
                old.result()
    return folders


@pytest.fixture(scope="module")
def old_server(release_1, old_folders):
    """Release 1 serving the checkpoints of `server`, with its direct models."""
    with release_1.serve(old_folders["cpu"], WAYRA_DIRECT="1") as running:
        with WayraClient(running.url) as client:
            assert client.info().version == VERSION  # as its stages see it, inside Triton
        yield running
