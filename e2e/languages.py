"""Runs the tests of some modules a second time, on the TypeScript twins of their projects.

Such a module's servers take the fixture `language`. A case that cannot have a twin is marked `python_only`.
"""

import pytest

BILINGUAL = {
    "test_growth",
    "test_idempotency",
    "test_multitask_cancel",
    "test_recovery",
    "test_run_options",
    "test_run_outcomes",
    "test_stream_modes",
    "test_subgraphs",
    "test_threads",
    "test_workers",
}


@pytest.fixture(scope="module")
def language(request):
    return getattr(request, "param", "python")


def pytest_generate_tests(metafunc):
    if metafunc.module.__name__ in BILINGUAL and "language" in metafunc.fixturenames:
        metafunc.parametrize("language", ["python", "js"], indirect=True, scope="module")


def pytest_collection_modifyitems(items):
    def repeats_nothing_new(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        # The SDK's second client sends the same requests as its first.
        return params.get("language") == "js" and (
            params.get("client") == "async" or item.get_closest_marker("python_only")
        )

    items[:] = [item for item in items if not repeats_nothing_new(item)]
