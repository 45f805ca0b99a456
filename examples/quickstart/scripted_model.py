"""A stand-in for a language model, so that the quickstart works without an API key."""

import json
import re
import uuid
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, Self

from langchain_core.language_models.chat_models import BaseChatModel, generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult

HELP = (
    'I can look up an order ("Where is order 1002?") or refund one ("Refund order 1001"). '
    "Set ANTHROPIC_API_KEY or OPENAI_API_KEY to talk to a real model."
)


def report(result: BaseMessage) -> str:
    if isinstance(result, ToolMessage) and result.status == "error":
        return f"I did not carry out {result.name}: it was rejected or failed."
    return result.text


def decide(messages: list[BaseMessage]) -> tuple[str, list[tuple[str, int]]]:
    """Return what to say, and the tools to call with their orders."""
    results = list(takewhile(lambda message: isinstance(message, ToolMessage), reversed(messages)))
    if results:
        return " ".join(report(result) for result in reversed(results)), []

    request = messages[-1].text.lower()
    orders = [int(number) for number in dict.fromkeys(re.findall(r"\b\d{1,9}\b", request))]
    if orders and "refund" in request:
        return "A refund needs a person's approval.", [("refund_order", order) for order in orders]
    if orders and "order" in request:
        return "Let me look that up.", [("look_up_order", order) for order in orders]
    return HELP, []


class ScriptedModel(BaseChatModel):
    """Answers by fixed rules, a word at a time."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Self:
        return self

    def _stream(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        text, calls = decide(messages)
        for word in re.findall(r"\S+\s*", f"[scripted model] {text}"):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
        for index, (name, order) in enumerate(calls):
            arguments = json.dumps({"order_id": order})
            call = tool_call_chunk(name=name, args=arguments, id=f"call_{uuid.uuid4().hex}", index=index)
            yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=[call]))

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))
