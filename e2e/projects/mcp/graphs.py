"""Graphs to call as tools."""

from typing import TypedDict

from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import BaseModel


class Person(BaseModel):
    name: str


class Style(BaseModel):
    word: str = "Hello"


class Context(BaseModel):
    style: Style = Style()


class Input(BaseModel):
    person: Person


class Output(TypedDict):
    greeting: str
    caller: str


async def say(state: Input, config, runtime: Runtime[Context]) -> Output:
    match state.person.name:
        case "nobody":
            raise LookupError("there is nobody to greet")
        case "stranger":
            interrupt("Greet a stranger?")
    word = (runtime.context or Context()).style.word
    return {"greeting": f"{word}, {state.person.name}", "caller": config["configurable"]["langgraph_auth_user_id"]}


greet = StateGraph(Input, Context, output_schema=Output).add_node(say).add_edge(START, "say")


@entrypoint()
def shout(text: str) -> str:
    return text.upper()
