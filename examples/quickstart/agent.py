"""A shop's support agent. It looks up orders freely, but a person approves each refund."""

import os

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.chat_models import BaseChatModel, init_chat_model
from langchain.tools import tool

from scripted_model import ScriptedModel

ORDERS = {
    1001: ("a desk lamp", 39, "was delivered on Monday"),
    1002: ("a pair of boots", 120, "is on its way"),
}


@tool
def look_up_order(order_id: int) -> str:
    """Tell what an order contains and where it is."""
    if order_id not in ORDERS:
        return f"There is no order {order_id}."
    item, price, status = ORDERS[order_id]
    return f"Order {order_id}, {item} for ${price}, {status}."


@tool
def refund_order(order_id: int) -> str:
    """Refund an order in full."""
    if order_id not in ORDERS:
        return f"There is no order {order_id}."
    item, price, _ = ORDERS[order_id]
    return f"Refunded ${price} for order {order_id}, {item}."


def choose_model() -> BaseChatModel:
    if os.environ.get("ANTHROPIC_API_KEY"):
        return init_chat_model("anthropic:claude-sonnet-5-5")
    if os.environ.get("OPENAI_API_KEY"):
        return init_chat_model("openai:gpt-5.5")
    return ScriptedModel()


# There is no checkpointer here: the server attaches its own.
graph = create_agent(
    choose_model(),
    tools=[look_up_order, refund_order],
    system_prompt="You are a shop's support agent. Use your tools, and answer in a sentence or two.",
    middleware=[HumanInTheLoopMiddleware({"refund_order": {"allowed_decisions": ["approve", "edit", "reject"]}})],
)
