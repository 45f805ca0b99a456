"""A replica stops beside another release. execution/releases tests the rules."""

import pytest

from harness import Server, eventually


def version(name):
    return {"VERSION": name, "CAIRN_RELEASE": name}


@pytest.mark.long
@pytest.mark.parametrize("language", ["python", "js"])
def test_a_run_is_handed_only_to_code_that_has_its_node(language, tmp_path):
    gate, runs = tmp_path / "gate", {}
    with Server("handed", language=language, env=version("v1")) as old:
        for graph in ("same", "renamed"):
            for durability in ("sync", "async", "exit"):
                thread = old.client.threads.create()["thread_id"]
                run = old.client.runs.create(thread, graph, input={"gate": str(gate)}, durability=durability)
                runs[graph, durability] = thread, run["run_id"]
        with Server("handed", language=language, env=version("v2"), beside=old) as new:
            old.process.terminate()
            eventually(lambda: old.log.count("handed over after its step") == len(runs), "the shutdown to begin")
            gate.touch()
            assert old.process.wait(60) == 0
            for (graph, _), run in runs.items():
                second = {"same": "second v2", "renamed": "second v1"}[graph]
                assert new.client.runs.join(*run)["log"] == ["first v1", second]
