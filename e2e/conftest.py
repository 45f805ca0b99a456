import contextlib

import pytest

from harness import Server


@pytest.fixture
def serve():
    """Starts servers that end with the test. It takes the arguments of Server."""
    with contextlib.ExitStack() as stack:
        yield lambda project, **options: stack.enter_context(Server(project, **options))
