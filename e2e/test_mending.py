"""The routes of a waiting thread whose schema a deploy has changed. engines/conformance tests the rules."""

import pytest

from check_support import copy_project
from probed import Probed, Thread
from strict_support import everything, questions

MEND = {"region": "eu", "notes": {"__overwrite__": ["old"]}}


def deploy(server, folder):
    assert server.stop() == 0
    for source in folder.glob("graph.*"):
        text = source.read_text()
        source.write_text(text.replace("DEPLOYED = False", "DEPLOYED = True").replace("= false as", "= true as"))
    server.start()


def copies(thread):
    """A copy of the thread, and the thread as it comes back from an archive."""
    http = thread.server.http
    copied = http.post(f"{thread.path}/copy").raise_for_status().json()
    archive = http.get(f"{thread.path}/export").raise_for_status().content
    http.delete(thread.path).raise_for_status()
    imported = http.post("/threads/import", content=archive).raise_for_status().json()
    return [Thread(thread.server, made["thread_id"]) for made in (copied, imported)]


def verify(thread):
    return thread.server.http.post(f"{thread.path}/verify", json={"load": True}).raise_for_status().json()["load"]


@pytest.mark.long
@pytest.mark.parametrize("language", ["python", "js"])
def test_a_thread_is_read_and_mended_after_a_deploy(language, tmp_path):
    folder = copy_project("changed", tmp_path / "changed")
    with Probed(folder, language=language) as server:
        original = server.thread()
        original.wait("agent", input={"notes": "given"})
        run = original.start("agent", command={"resume": "one"})
        paused, asked = original.join(run), questions(original)
        answer = {"resume": {asked["second?"]: "two"}}
        deploy(server, folder)
        threads = server.client.threads

        assert original.join(run) == paused
        for thread in copies(original):
            before = everything(thread)
            assert (questions(thread), thread.log(), thread.state()["next"]) == (asked, ["side"], ["ask"])
            assert threads.search(ids=[thread.id])[0]["status"] == "interrupted"
            for past in before[2]:
                threads.get_state(thread.id, checkpoint=past["checkpoint"])
            assert not verify(thread)["ok"]

            error = thread.wait("agent", command=answer)["__error__"]
            assert (error["error"], "notes" in error["message"]) == ("UnfitStateError", True)
            for wrong in ({"region": 5}, {"notes": ["added"]}):
                assert server.http.post(f"{thread.path}/state", json={"values": wrong}).status_code == 422
            # The values in the thread's row are by now those that the new code reads.
            assert everything(thread) == (before[0] | {"values": before[1]["values"]}, *before[1:])

            # The console names the checkpoint that it shows.
            threads.update_state(thread.id, MEND, checkpoint_id=before[1]["checkpoint"]["checkpoint_id"])
            assert thread.id in [found["thread_id"] for found in threads.search(values={"region": "eu"})]
            server.http.post(
                "/threads/prune", json={"thread_ids": [thread.id], "strategy": "keep_latest"}
            ).raise_for_status()
            for mended in copies(thread):
                assert (mended.status(), questions(mended), verify(mended)["ok"]) == ("interrupted", asked, True)
                mended.wait("agent", command=answer)
                assert mended.state()["values"] == {"log": ["one two eu", "side"], "notes": ["old"], "region": "eu"}
