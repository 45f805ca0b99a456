"""Versions of graphs whose nodes get other names. ../typescript/renames.ts has the same ones.

A test deploys another version by calling its thread under another graph id. Log entries end in their code's version.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt


class Log(TypedDict):
    log: Annotated[list[str], operator.add]


def say(text: str, version: int) -> Callable[[Any], Any]:
    return lambda _: {"log": [f"{text} {version}"]}


def ask_twice(version: int) -> Callable[[Any], Any]:
    return lambda _: {"log": [f"{interrupt('one?')} {interrupt('two?')} {version}"]}


def joined(version: int, early: str, ask: str, side: str) -> Any:
    """The join has heard from `early` and `side` while `ask` waits. Its target asks too."""
    builder = StateGraph(Log).add_node(early, say("early", version)).add_node("split", lambda _: {})
    builder.add_node(ask, ask_twice(version)).add_node(side, say("side", version))
    builder.add_node("last", lambda _: {"log": [f"{interrupt('last?')} {version}"]})
    builder.add_edge(START, early).add_edge(START, "split").add_edge("split", ask).add_edge("split", side)
    return builder.add_edge([early, ask, side], "last").compile()


joined_1 = joined(1, "early", "approve", "side")
joined_2 = joined(2, "early", "review", "side")
joined_3 = joined(3, "earlier", "confirm", "sidecar")


def sent(version: int, work: str) -> Any:
    """Two Sends ask, beside a node that has finished with a third."""
    builder = StateGraph(Log).add_node(work, lambda item: {"log": [f"{interrupt(item['log'][0] + '?')} {version}"]})
    builder.add_node("plan", lambda _: Command(goto=Send(work, {"log": ["c"]})))
    builder.add_conditional_edges(START, lambda _: ["plan", Send(work, {"log": ["a"]}), Send(work, {"log": ["b"]})])
    return builder.compile()


sent_1, sent_2 = sent(1, "work"), sent(2, "job")


def line(*nodes: tuple[str, Any], state: Any = Log, **options: Any) -> Any:
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0]).compile(**options)


def asking(version: int, ask: str) -> Any:
    return line(("before", say("before", version)), (ask, ask_twice(version)))


# The root keeps a node with the name that the subgraph gives up.
nested_1 = line(("billing", asking(1, "ask")), ("ask", say("root", 1)))
nested_2 = line(("invoices", asking(2, "confirm")), ("ask", say("root", 2)))


def calling(inner: Any) -> Callable[[Any], Any]:
    return lambda _: inner.invoke({"log": []})


called_1 = line(("call", calling(asking(1, "ask"))))
called_2 = line(("invoke", calling(asking(2, "confirm"))))


def with_tasks(version: int) -> Callable[[Any], Any]:
    @task
    def charge() -> str:
        return f"charged {version}"

    @task
    def question() -> str:
        return f"{interrupt('one?')} {interrupt('two?')} {version}"

    return lambda _: {"log": [charge().result(), question().result()]}


tasks_1, tasks_2 = line(("pay", with_tasks(1))), line(("settle", with_tasks(2)))


def stopping(version: int, first: str, second: str) -> Any:
    nodes = (first, say("first", version)), (second, say("second", version)), ("third", say("third", version))
    return line(*nodes, interrupt_before=[first], interrupt_after=[second])


stops_1, stops_2 = stopping(1, "a", "b"), stopping(2, "first", "second")


class Memory(Log):
    calls: Annotated[int, operator.add]


def remembering(name: str) -> Any:
    inner = line(("count", lambda _: {"calls": 1}), state=Memory, checkpointer=True)
    return line((name, lambda _: {"log": [f"call {inner.invoke({'log': []})['calls']}"]}))


memory_1, memory_2 = remembering("helper"), remembering("assistant")


def joined_factory() -> Any:
    return joined_2


joined_aside = joined(2, "early", "approve", "aside")


def parallel(*names: str) -> Any:
    builder = StateGraph(Log)
    for name in names:
        builder.add_node(name, lambda _, name=name: {"log": [interrupt(f"{name}?")]}).add_edge(START, name)
    return builder.compile()


merged_1, merged_2 = parallel("a", "b"), parallel("c")
