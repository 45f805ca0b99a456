"""Graphs whose state function keeps a key and changes its unit. ../typescript/scaling.ts has the same ones."""

import operator
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph
from pydantic import BaseModel
from renames import Log, ask_twice, line, say


class Amount(Log):
    amount: int


class Part(TypedDict):
    amount: int
    own: str


def scale(state: dict[str, Any]) -> Any:
    return state | {"amount": state["amount"] * 100}


def add_one(state: dict[str, Any]) -> Any:
    return state | {"amount": state["amount"] + 1}


def asking(state: Any, **options: Any) -> Any:
    ask = ask_twice(0)
    return line(("before", lambda _: {}), ("ask", lambda _: ask(None) and {}), state=state, **options)


def calling(inner: Any, *, listed: bool, awaits: bool = False) -> Any:
    """The node copies the amount to a graph and back. With "fee" in the log, it passes another."""
    hidden = {"graph": inner}

    def given(state: Any) -> Any:
        return {"amount": state["amount"] + state["log"].count("fee")}

    def call_listed(state: Any) -> Any:
        return {"amount": inner.invoke(given(state))["amount"]}

    def call_unlisted(state: Any) -> Any:
        return {"amount": hidden["graph"].invoke(given(state))["amount"]}

    async def await_unlisted(state: Any) -> Any:
        return {"amount": (await hidden["graph"].ainvoke(given(state)))["amount"]}

    return line(("call", call_listed if listed else await_unlisted if awaits else call_unlisted), state=Amount)


recalled = line(("inner", asking(Amount, checkpointer=True)), state=Amount)
part = line(("inner", asking(Part)), state=Amount)
unlisted = calling(asking(Amount), listed=False)
listed_part = calling(asking(Part), listed=True)
unlisted_part = calling(asking(Part), listed=False, awaits=True)


def beside(state: Any, write: Any) -> Any:
    """`side` has finished while `ask` waits."""
    builder = StateGraph(state).add_node("ask", ask_twice(0)).add_node("side", write)
    return builder.add_edge(START, "ask").add_edge(START, "side").compile()


class Scored(Amount):
    points: int
    text: Annotated[str, operator.add]


# The second version writes to keys that the first lacks. The third has lost them again.
scored_1 = beside(Amount, say("side", 1))
scored_2 = beside(Scored, lambda state: {"points": 51} | ({"text": "two"} if "write" in state["log"] else {}))


def keep_text(state: dict[str, Any]) -> Any:
    return state | {"log": [state["text"], str(state["points"])]}


class Typed(BaseModel):
    log: Annotated[list[str], operator.add] = []
    amount: int


class Regional(Typed):
    region: str


typed_1, typed_2 = (line(("ask", ask_twice(0)), state=state) for state in (Typed, Regional))
