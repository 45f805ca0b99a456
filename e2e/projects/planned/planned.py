"""Builds a graph, and the function that upgrades its state, from a plan of e2e/random_graphs.py."""

import os
from typing import Annotated, TypedDict

from langgraph.graph import StateGraph
from langgraph.types import Send, interrupt
from pydantic import create_model

TYPES = {"string": str, "number": int}
VALUES = {"string": "seven", "number": 7}
Done = Annotated[dict, lambda old, new: old | new]


class Narrow(TypedDict):
    done: Done


def work(node, keys):
    def run(state, config):
        role = node["role"] + (state["copy"] if node["copies"] else "")
        answers = [interrupt(f"{role}?{number}") for number in range(node["asks"])]
        with open(os.environ["EFFECTS"], "a") as effects:
            effects.write(f"{config['configurable']['thread_id']} {role}\n")
        return {"done": {role: answers}} | {key: VALUES[keys[key]] for key in node["writes"]}

    return run


def build(plan):
    fields = {key: (TYPES[kind] | None, ... if key in plan["required"] else None) for key, kind in plan["keys"].items()}
    state = create_model("State", done=(Done, {}), **fields)

    def compiled(graph):
        builder = StateGraph(Narrow if graph["narrow"] else state)
        for node in graph["nodes"]:
            action = compiled(node["graph"]) if node["graph"] else work(node, plan["keys"])
            builder.add_node(node["name"], action, defer=node["defer"])
        for source, target in graph["edges"]:
            builder.add_edge(source, target)
        for source, targets in graph["sends"].items():
            sends = [Send(target, {"copy": copy}) for target, copy in targets]
            builder.add_conditional_edges(source, lambda _, sends=sends: sends, [send.node for send in sends])
        return builder.compile()

    return compiled(plan["graph"])


def upgrade_for(plan):
    def upgrade(values):
        values = {plan["moved"].get(key, key): value for key, value in values.items()}
        held = [key for key in plan["keys"] if values.get(key) is not None or key in plan["required"]]
        return {"done": values.get("done", {})} | {key: VALUES[plan["keys"][key]] for key in held}

    return upgrade
