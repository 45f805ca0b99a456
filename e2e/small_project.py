"""Writes projects that are too small, or too broken, to keep in projects/."""

import json

GRAPH = """
import os
from langgraph.graph import START, MessagesState, StateGraph

def say(state):
    return {"messages": [("ai", "WORD" + os.environ.get("SUFFIX", ""))]}

graph = StateGraph(MessagesState).add_node(say).add_edge(START, "say")
"""


def write_project(folder, word="one", **config):
    """Its graph answers with the word, and the variable SUFFIX."""
    (folder / "agent.py").write_text(GRAPH.replace("WORD", word))
    (folder / "langgraph.json").write_text(json.dumps({"graphs": {"agent": "./agent.py:graph"}} | config))
    return folder
