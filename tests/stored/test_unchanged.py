"""The stored files stand for users' files, so no formatter or search and replace may touch them."""

import hashlib

import pytest

from stored.stored_files import STORED

DIGESTS = {
    "checkpoints": "2753da60f87bcddf",
    "release_1": "f5df59db4bbde309",
    "release_2": "e0ef3147e5fa0d2e",
    "release_2_students": "e2cdada58cb0396f",
}


def digest_of(folder):
    """Hash the names and contents of the files in a folder."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.relative_to(folder).as_posix().encode())
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("name", DIGESTS)
def test_the_stored_files_are_unchanged(name):
    assert digest_of(STORED / name) == DIGESTS[name], f"restore tests/stored/{name} from git"
