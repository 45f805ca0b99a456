import contextlib

import pytest

import contract
from harness import Server
from languages import language, pytest_collection_modifyitems, pytest_generate_tests  # noqa: F401

contract.watch_httpx()


@pytest.fixture(autouse=True)
def answers_fit_the_document(request):
    yield
    found = sorted(set(contract.violations))
    contract.violations.clear()
    assert not found or request.node.get_closest_marker("undocumented"), "see docs/openapi.md:\n" + "\n".join(found)


@pytest.fixture
def serve(language):  # noqa: F811
    """Starts servers that end with the test. It takes the arguments of Server."""
    with contextlib.ExitStack() as stack:
        yield lambda project, **options: stack.enter_context(Server(project, **{"language": language} | options))
