"""A deep agent that has a subagent write a file, reads it, and publishes it once that is approved."""

import os
import random
import time
from pathlib import Path

from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool


def note(effect):
    with Path(os.environ["EFFECTS"]).open("a") as effects:
        effects.write(effect + "\n")


@tool
def research(topic: str) -> str:
    """Finds out about a topic."""
    note(f"research {topic}")
    return random.Random(topic).randbytes(1000).hex()


@tool
def review(topic: str) -> str:
    """Checks what was written. It waits while the file that HOLD names exists."""
    note(f"review {topic}")
    while Path(os.environ["HOLD"]).exists():
        time.sleep(0.02)
    return "fine"


@tool
def publish(path: str) -> str:
    """Publishes a file."""
    note(f"publish {path}")
    return "published"


def lead(topic, _):
    path = f"/{topic}.md"
    return [
        ("task", {"subagent_type": "writer", "description": topic}),
        ("read_file", {"file_path": path}),
        ("publish", {"path": path}),
    ]


def writer(topic, results):
    return [
        ("research", {"topic": topic}),
        ("write_file", {"file_path": f"/{topic}.md", "content": "".join(results[:1])}),
        ("review", {"topic": topic}),
    ]


class ScriptedModel(BaseChatModel):
    """Makes the calls that its script lists for the user's last message, one at a time."""

    script: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        asked = max(at for at, message in enumerate(messages) if message.type == "human")
        topic, results = messages[asked].text, [message.text for message in messages[asked:] if message.type == "tool"]
        left = self.script(topic, results)[len(results) :]
        calls = [{"id": f"{name}-{topic}", "name": name, "args": arguments} for name, arguments in left[:1]]
        answer = AIMessage("" if calls else f"{topic} is done", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=answer)])


agent = create_deep_agent(
    ScriptedModel(script=lead),
    [publish],
    subagents=[
        {
            "name": "writer",
            "description": "Writes about a topic.",
            "system_prompt": "Write a file.",
            "model": ScriptedModel(script=writer),
            "tools": [research, review],
        }
    ],
    interrupt_on={"publish": True},
)
