"""A node that asks twice, beside one that asks once. It fails after its first answer if the setting `act` says so."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class Log(TypedDict):
    log: Annotated[list[str], operator.add]


class Boom(Exception):
    pass


async def calm(state: Log) -> Log:
    answer = interrupt("calm?")
    get_stream_writer()({"calm": answer})
    return {"log": [answer]}


async def fragile(state: Log, config: RunnableConfig) -> Log:
    answer = interrupt("one?")
    get_stream_writer()({"key": config["configurable"]["__cairn_task_key"]()})
    if config["configurable"].get("act") == "fail":
        await asyncio.sleep(0.05)
        raise Boom("it broke")
    return {"log": [answer, interrupt("two?")]}


graph = StateGraph(Log).add_node(calm).add_node(fragile).add_edge(START, "calm").add_edge(START, "fragile")
