"""A graph in two versions, chosen by the settings. `ask` asks twice, beside `side`, and `end` waits for both.

The second version requires `region`, and has changed the type of `count`, the reducers of `note` and `parts`, and the
channel of `tags`. A setting names those changes that it has, so that each can be tried alone.
"""

import operator
from typing import Annotated, Any

from langgraph import channels
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt
from pydantic import create_model


def parts(add):
    def reduce(total, added):
        for part in added:
            total = add(total, part)
        return total

    # An old library has no DeltaChannel.
    return Annotated[list, channels.DeltaChannel(reduce) if hasattr(channels, "DeltaChannel") else add]


def schema(changes):
    fields = {
        "log": (Annotated[list, operator.add], []),
        "remarks": (Annotated[list, operator.add], []),
        "amount": (int, 0),
        "count": (int if "count" in changes else str, None),
        "note": (
            Annotated[Any, (lambda old, new: [*old, *new.keys()]) if "note" in changes else lambda _, new: new],
            None,
        ),
        "tags": (Annotated[Any, channels.Topic(str, accumulate=True)] if "tags" in changes else int, None),
        "parts": (parts(operator.add if "parts" in changes else lambda total, part: [*total, part]), []),
    }
    return create_model("State", **fields, **({"region": (str, ...)} if "region" in changes else {}))


def ask(state):
    return {"log": [f"{interrupt('first?')} {interrupt('second?')} {getattr(state, 'region', '-')} {state.count}"]}


def side(state):
    get_stream_writer()("side")
    return {"log": ["side"], "note": "aside", "parts": 2}


def graph(config):
    settings = config["configurable"]
    state = schema(settings.get("changes") or ())
    builder = StateGraph(state).add_node(ask).add_node(side).add_node("end", lambda _: {"log": ["end"]})
    builder.add_edge(START, "ask").add_edge(START, "side").add_edge(["ask", "side"], "end")
    return (
        StateGraph(state).add_node("inner", builder.compile()).add_edge(START, "inner")
        if settings["nested"]
        else builder
    )


def add_remark(state):
    return state | {"remarks": [*state.get("remarks", []), "upgraded"]}


def routed(config):
    """An edge chooses who is asked by `amount`, or puts it in a Send. With the change "count", it goes by that."""
    settings = config["configurable"]
    changes = settings.get("changes") or ()

    def choose(state):
        amount = state.count if "count" in changes else state.amount
        return [Send("pay", {"sum": amount})] if settings["sends"] else "boss" if amount > 100 else "clerk"

    builder = StateGraph(schema(changes)).add_node("plan", lambda _: {}).add_edge(START, "plan")
    builder.add_node("pay", lambda given: {"log": [f"{interrupt('pay?')} {given['sum']}"]})
    for name in ("clerk", "boss"):
        builder.add_node(name, lambda state, name=name: {"log": [f"{interrupt(name + '?')} {state.amount}"]})
    return builder.add_conditional_edges("plan", choose)
