"""Shows a forecast and a question, and takes the question away once it is answered. graphs.ts does the same."""

from typing import Annotated

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.ui import delete_ui_message, push_ui_message, ui_message_reducer
from langgraph.types import interrupt


class State(MessagesState):
    ui: Annotated[list, ui_message_reducer]


def show(state):
    push_ui_message("weather", {"city": state["messages"][-1].text}, id="forecast")
    push_ui_message("it's <asking>", {}, id="question")


def update(state):
    push_ui_message("weather", {"degrees": interrupt("How warm?")}, id="forecast", merge=True)
    delete_ui_message("question")


agent = StateGraph(State).add_sequence([show, update]).add_edge(START, "show")
