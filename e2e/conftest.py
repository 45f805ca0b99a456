import contextlib

import pytest

from harness import Server
from languages import language, pytest_collection_modifyitems, pytest_generate_tests  # noqa: F401


@pytest.fixture
def serve(language):  # noqa: F811
    """Starts servers that end with the test. It takes the arguments of Server."""
    with contextlib.ExitStack() as stack:
        yield lambda project, **options: stack.enter_context(Server(project, **{"language": language} | options))
