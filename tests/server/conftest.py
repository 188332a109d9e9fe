"""In the server's tests, `client` and `several` are clients of real servers."""

import pytest


@pytest.fixture(scope="session")
def client(remote):
    return remote


@pytest.fixture(scope="module")
def several(several_remote):
    return several_remote
