"""To the code in it, a worker is an ordinary program."""

import gzip

import pytest

from harness import Server, eventually
from small_project import write_project


def traces(folder):
    return {file.name for file in folder.iterdir()} - {"journal", "packed"}


def test_a_program_has_a_name_and_a_clean_end(serve, language, tmp_path):
    server = serve("program", env={"TRACES": tmp_path, "LOG_JSON": "true"})
    found = server.client.runs.wait(None, "agent", input={"spawn": True} if language == "python" else {})
    assert (found["main"], found["arguments"]) == (str(server.config), [])
    assert server.stop() == 0

    assert (tmp_path / "journal").read_text() == "written"
    assert server.logged("goodbye")
    assert "ended unasked" not in server.log
    if language == "python":
        assert found["doubled"] == 4
        assert traces(tmp_path) == {"signal handler", "store", "task", "thread", "exit handler"}
        assert gzip.decompress((tmp_path / "packed").read_bytes()) == b"written"
        assert server.logged("to the new stream")
    else:
        assert traces(tmp_path) == {"signal handler", "exit handler"}
        [warning] = server.logged("low on stock { left: 2 }")
        assert (warning["level"], "run_id" in warning) == ("WARN", True)
        assert server.logged("{ message: 'checked', global: false }")


@pytest.mark.long
def test_a_replaced_worker_ends_cleanly_despite_what_never_ends(serve, tmp_path):
    server = serve("program", env={"TRACES": tmp_path, "CAIRN_WORKER_MEMORY_MB": "1"})
    [worker] = server.worker_pids()
    server.client.runs.wait(None, "agent", input={"linger": True})
    eventually(lambda: worker not in server.worker_pids(), "the worker to end")
    assert "exit handler" in traces(tmp_path)
    assert "killing a worker" not in server.log


def failed_start(project, **options):
    server = Server(project, **options)
    with pytest.raises(AssertionError, match="the server exited") as failure, server:
        pass
    return str(failure.value)


@pytest.mark.parametrize(("how", "message"), [("raise", "MODEL"), ("exit", "exit status 3")])
def test_a_failed_start_names_its_graph(language, tmp_path, how, message):
    log = failed_start("program", language=language, env={"TRACES": tmp_path, "AT_IMPORT": how})
    assert "graphs.agent (" in log and message in log
    assert how == "exit" or "exit handler" in traces(tmp_path)


@pytest.mark.long
@pytest.mark.python_only("both workers report a part in the same way")
@pytest.mark.parametrize("key", ["auth", "store", "checkpointer"])
def test_a_worker_that_dies_as_it_loads_names_the_part(language, tmp_path, key):
    (tmp_path / "part.py").write_text("import os; os._exit(3)")
    write_project(tmp_path, **{key: {"path": "./part.py:made"}})
    assert f"while it loaded {key}.path (./part.py:made)" in failed_start(tmp_path)
