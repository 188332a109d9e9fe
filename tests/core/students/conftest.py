import pytest

import students
from servers import Server
from wayra import WayraClient


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("students")
    return {kind: students.student(kind, root / kind) for kind in students.KINDS}


@pytest.fixture(scope="module")
def school(folders, checkpoints, _own_environment):
    """A student beside its teacher, and the two kinds of a field's student."""
    with Server(
        *(f"--perplexity={folders['perplexity']}", f"--perplexity=teacher={checkpoints('llama')}"),
        *(f"--classify={folders['number']}", f"--classify=good={folders['truth']}", "--nli=none"),
    ) as running:
        yield running


@pytest.fixture(scope="module")
def pupil(school):
    with WayraClient(school.url) as connected:
        yield connected
