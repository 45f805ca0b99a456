"""Runs the tests of some modules a second time, on the TypeScript twins of their projects.

Such a module's servers take the fixture `language`. A case that cannot have a twin is marked `python_only`,
and one whose twin is too slow for `make test-all` is marked `long_twin`: `make test-long` runs it.
"""

import pytest

BILINGUAL = {
    "test_custom_routes",
    "test_growth",
    "test_idempotency",
    "test_long_lists",
    "test_multitask_cancel",
    "test_observability",
    "test_recovery",
    "test_retry",
    "test_run_options",
    "test_run_outcomes",
    "test_stream_modes",
    "test_subgraphs",
    "test_threads",
    "test_worker_backlog",
    "test_worker_process",
    "test_workers",
}


@pytest.fixture(scope="module")
def language(request):
    return getattr(request, "param", "python")


def pytest_generate_tests(metafunc):
    if metafunc.module.__name__ in BILINGUAL and "language" in metafunc.fixturenames:
        metafunc.parametrize("language", ["python", "js"], indirect=True, scope="module")


@pytest.hookimpl(tryfirst=True)  # before -m selects by marks
def pytest_collection_modifyitems(items):
    twins = [item for item in items if hasattr(item, "callspec") and item.callspec.params.get("language") == "js"]
    for item in twins:
        # The SDK's second client sends the same requests as its first.
        if item.callspec.params.get("client") == "async" or item.get_closest_marker("python_only"):
            items.remove(item)
        elif item.get_closest_marker("long_twin"):
            item.add_marker("long")
