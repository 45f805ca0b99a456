"""Behaviour that each worker implements for itself, and that must be the same in both."""

import json

import pytest

from harness import ROOT, Server

PYTHON = """
from typing import Any, TypedDict
from langgraph.graph import START, StateGraph

class Answer(TypedDict):
    answer: str

class Working(Answer):
    question: str
    draft: str

def reply(state: Working):
    return {"answer": state["question"] + "!", "draft": "internal"}

narrowed = StateGraph(Working, output_schema=Answer).add_node(reply).add_edge(START, "reply")

class Request(TypedDict, total=False):
    prune: list[str]
    filter: dict[str, Any]
    limit: int
    found: list[str]

async def use_saver(state: Request, config):
    saver = config["configurable"]["__pregel_checkpointer"]
    if "prune" in state:
        await saver.aprune(state["prune"], strategy="delete_all")
        return {}
    query = {"filter": state["filter"], "limit": state.get("limit")}
    found = [saved.config async for saved in saver.alist(None, **query)]
    assert found == [saved.config for saved in saver.list({}, **query)]
    return {"found": [config["configurable"]["thread_id"] for config in found]}

saver = StateGraph(Request).add_node(use_saver).add_edge(START, "use_saver")
"""
JAVASCRIPT = """
import { Annotation, START, StateGraph } from "@langchain/langgraph";

const keys = (...names) => Annotation.Root(Object.fromEntries(names.map((name) => [name, Annotation()])));

export const narrowed = new StateGraph({ stateSchema: keys("answer", "question", "draft"), output: keys("answer") })
  .addNode("reply", (state) => ({ answer: state.question + "!", draft: "internal" }))
  .addEdge(START, "reply");

async function useSaver({ prune, filter, limit }, config) {
  const saver = config.configurable.__pregel_checkpointer;
  if (prune) return await saver.prune(prune, "delete_all");
  const found = [];
  for await (const saved of saver.list({}, { filter, limit })) found.push(saved.config.configurable.thread_id);
  return { found };
}

export const saver = new StateGraph(keys("prune", "filter", "limit", "found"))
  .addNode("use_saver", useSaver)
  .addEdge(START, "use_saver");
"""


@pytest.fixture(scope="module", params=[("graphs.py", PYTHON), ("graphs.mjs", JAVASCRIPT)], ids=["python", "js"])
def client(request, tmp_path_factory):
    folder, (file, source) = tmp_path_factory.mktemp("parity"), request.param
    (folder / file).write_text(source)
    (folder / "node_modules").symlink_to(ROOT / "engines" / "langgraph" / "js" / "node_modules")
    graphs = {name: f"./{file}:{name}" for name in ("narrowed", "saver")}
    (folder / "langgraph.json").write_text(json.dumps({"graphs": graphs}))
    with Server(folder) as server:
        yield server.client


def answered_thread(client, **options):
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "narrowed", input={"question": "why"}, **options)
    return thread


def test_a_run_gives_its_output_schema_and_the_thread_keeps_the_rest(client):
    thread, asked = client.threads.create()["thread_id"], {"question": "why"}
    whole = {"question": "why", "answer": "why!", "draft": "internal"}
    parts = list(client.runs.stream(thread, "narrowed", input=asked, stream_mode=["values", "updates"]))
    assert [part.data for part in parts[1:-1]] == [{"reply": {"answer": "why!"}}, {"answer": "why!"}]
    assert client.runs.join(thread, parts[0].data["run_id"]) == {"answer": "why!"}
    assert client.runs.wait(None, "narrowed", input=asked) == {"answer": "why!"}
    state = client.threads.get_state(thread)
    assert state["values"] == client.threads.get(thread)["values"] == whole
    assert state.keys() == client.threads.get_history(thread)[0].keys()
    with_events = client.runs.stream(None, "narrowed", input=asked, stream_mode=["values", "events"])
    assert [part.data for part in with_events if part.event == "values"][-1] == whole


def test_a_list_without_a_thread_goes_through_every_thread(client):
    first, second = (answered_thread(client, metadata={"listed": "yes"}) for _ in range(2))

    def listed(**options):
        return client.runs.wait(None, "saver", input={"filter": {"listed": "yes"}, **options})["found"]

    assert listed() == [first] * 3 + [second] * 3
    assert listed(limit=4) == [first] * 3 + [second]
    assert listed(limit=0) == []


def test_a_prune_takes_delete_all_for_delete(client):
    thread = answered_thread(client)
    client.runs.wait(None, "saver", input={"prune": [thread]})
    assert client.threads.get_history(thread) == []
