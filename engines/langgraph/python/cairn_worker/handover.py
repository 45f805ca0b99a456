"""Passes a Command(graph=PARENT) of the root graph on to the RemoteGraph that called it."""

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END
from langgraph.errors import ParentCommand
from langgraph.types import Command, Send

from .encoding import encode
from .link import Call
from .project import Graph


async def hand_over(graph: Graph, call: Call, config: RunnableConfig, raised: ParentCommand) -> None:
    command = raised.args[0]
    targets = command.goto if isinstance(command.goto, list | tuple) else [command.goto]
    # A RemoteGraph would get a Send as a dict, which its library skips without a word.
    if any(isinstance(target, Send) for target in targets):
        raise ValueError("a RemoteGraph cannot follow a Send in a Command for the parent: name the node in goto")
    # The library leaves the step open, as after a failure, so the thread would seem to wait for something.
    at_head = {key: value for key, value in config["configurable"].items() if key != "checkpoint_id"}
    await graph.aupdate_state({"configurable": at_head, "metadata": config["metadata"]}, None, as_node=END)
    fields = {"graph": Command.PARENT, "update": command.update, "resume": command.resume, "goto": command.goto}
    call.tell("event", None, (b"command", encode(fields)))
