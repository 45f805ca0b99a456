"""The Python worker's caches against an untouched copy of the library's serializer."""

import collections
import datetime
import enum
import importlib.util
import sys
import tracemalloc
import uuid
from pathlib import Path
from typing import Annotated
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Send
from pydantic import BaseModel, model_validator

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")


def library_copy():
    spec = importlib.util.find_spec("langgraph.checkpoint.serde.jsonplus")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


with mock.patch.object(sys, "path", [str(Path(__file__).parents[1] / "engines" / "langgraph" / "python"), *sys.path]):
    from cairn_worker import encoding, history, memo, message_cache, serializer, state

# The worker alters the module that it is given, and other tests run in this process.
with mock.patch.object(serializer, "jsonplus", library_copy()):
    CACHED = serializer.make_serializer({"pickle_fallback": False})
LIBRARY = library_copy().JsonPlusSerializer()


@pytest.fixture(scope="module", autouse=True)
def short_blocks():
    with mock.patch.object(message_cache, "BLOCK", 2):
        yield


class Colour(enum.StrEnum):
    RED = "a"


class Note(HumanMessage):
    pass


# Few, so that the same message comes up again; and many of them are equal, or look alike once encoded.
SCALARS = [
    *(0, 0.0, -0.0, False, 1, 1.0, True, None, float("nan"), 2**63, 2**70),
    *("", "a", "1", "é", Colour.RED, b"a", bytearray(b"a"), uuid.UUID(int=1), str(uuid.UUID(int=1))),
    *(datetime.date(2020, 1, 1), "2020-01-01"),
]
KEYS = st.sampled_from(["a", "b", "type", "id", "tool_calls", 1, True, Colour.RED])
VALUES = st.recursive(
    st.sampled_from(SCALARS),
    lambda inner: st.one_of(
        st.lists(inner, max_size=2),
        st.dictionaries(KEYS, inner, max_size=2),
        st.tuples(inner),
        st.sets(st.sampled_from([0, 8, 16])),
        st.dictionaries(KEYS, inner, max_size=1).map(collections.OrderedDict),
        st.builds(lambda: HumanMessage("inner", id="inner")),
    ),
    max_leaves=3,
)
FIELDS = st.sampled_from(["content", "id", "name", "type", "additional_kwargs", "response_metadata", "unknown"])


def chat():
    call = {"id": "c", "name": "find", "args": {"a": [1, {"b": 1}]}}
    usage = {"input_tokens": 1, "output_tokens": 0, "total_tokens": 1}
    return [
        SystemMessage("a", id="0"),
        HumanMessage([{"type": "text", "text": "a"}], id="1", additional_kwargs={"a": 1}),
        AIMessage("", id="2", tool_calls=[call], usage_metadata=usage, response_metadata={"a": {"b": [0]}}),
        ToolMessage("a", id="3", tool_call_id="c", artifact={"a": [1.0]}),
        AIMessageChunk("a", id="4"),
        HumanMessage("a", id="5"),
        Note("a", id="5"),
        HumanMessage("a", id="5"),
        AIMessage("a", id="6"),
    ]


def containers(value):
    """Every mutable part of a value."""
    if isinstance(value, Send):
        yield from containers(value.arg)
    elif isinstance(value, BaseMessage):
        yield value
        for item in (*value.__dict__.values(), value.__pydantic_extra__):
            yield from containers(item)
    elif isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def mutate(data, messages):
    parts = [part for message in messages for part in containers(message)]
    part = parts[data.draw(st.integers(0, len(parts) - 1))]
    value = data.draw(VALUES)
    if isinstance(part, BaseMessage):
        setattr(part, data.draw(FIELDS), value)
    elif not part or data.draw(st.integers(0, 3)) == 0:
        part.append(value) if isinstance(part, list) else part.update({data.draw(KEYS): value})
    else:
        place = data.draw(st.sampled_from(range(len(part)) if isinstance(part, list) else [*part]))
        equals = [scalar for scalar in SCALARS if isinstance(part[place], int | float | str) and scalar == part[place]]
        part[place] = data.draw(st.sampled_from([*equals, value]))


def exactly(value):
    """Tells apart what == does not: types, the order of keys, and a model's bookkeeping."""
    if isinstance(value, Send):
        return Send, value.node, exactly(value.arg)
    if isinstance(value, BaseMessage):
        state = value.__getstate__()
        return type(value), state.pop("__pydantic_fields_set__").copy(), exactly(state)
    if isinstance(value, dict):
        return type(value), [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exactly(item) for item in value]
    return type(value), repr(value)


def outcome(work, value):
    try:
        return work(value)
    except (TypeError, ValueError) as error:
        return type(error)


def check(value):
    """Returns the value as decoded through the cache, if it can be stored."""
    assert encoding.encode_state(value) == encoding.encode(value)
    stored = outcome(LIBRARY.dumps_typed, value)
    assert outcome(CACHED.dumps_typed, value) == stored
    if not isinstance(stored, tuple):
        return None
    first, second, third = (CACHED.loads_typed(stored) for _ in range(3))
    expected = exactly(LIBRARY.loads_typed(stored))
    assert exactly(first) == exactly(second) == exactly(third) == expected
    parts = [id(part) for part in containers([first, second, third])]
    assert len(parts) == len(set(parts) - {id(part) for part in containers(value)})
    return third


@settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_caches_give_what_the_library_would_while_messages_change_in_place(data):
    messages = chat()
    for _ in range(data.draw(st.integers(1, 6))):
        in_send = data.draw(st.booleans())
        loaded = check(Send("tools", {"messages": messages}) if in_send else messages)
        if loaded is not None and data.draw(st.booleans()):
            messages = loaded.arg["messages"] if in_send else loaded
        mutate(data, messages)
    check(messages)


@pytest.mark.parametrize("value", SCALARS, ids=repr)
def test_equal_values_of_other_types_are_not_confused(value):
    message = chat()[2]
    for earlier in SCALARS:
        message.tool_calls[0]["args"]["a"][1]["b"] = earlier
        outcome(CACHED.dumps_typed, [message, message]), encoding.encode_state([message, message])
    message.tool_calls[0]["args"]["a"][1]["b"] = value
    check([message, message])


@pytest.mark.parametrize("length", [15, 16, 33, 65_536])
def test_a_chat_of_any_length_gets_its_header(length):
    messages = [None] * (length - 1) + chat()[:1]
    with mock.patch.object(message_cache, "BLOCK", 16):
        assert CACHED.dumps_typed(messages) == LIBRARY.dumps_typed(messages)


def test_a_known_message_is_neither_dumped_nor_validated_again():
    send = Send("tools", {"messages": chat()[:4]})
    check(send)
    with (
        mock.patch.object(BaseMessage, "model_dump", side_effect=AssertionError) as dump,
        mock.patch.object(BaseMessage, "__init__", side_effect=AssertionError) as validate,
    ):
        assert CACHED.loads_typed(CACHED.dumps_typed(send)) == send
        encoding.encode_state(send.arg)
    assert not dump.called and not validate.called


@pytest.mark.parametrize("mark", ["", "!"], ids=["reads", "changes in place"])
async def test_a_history_is_the_librarys_whatever_reading_it_does_to_messages(mark):
    class Chat(BaseModel):
        messages: Annotated[list, add_messages]

        @model_validator(mode="after")
        def touch(self):
            self.messages[0].content += mark
            return self

    builder = StateGraph(Chat).add_node("answer", lambda _: {"messages": [AIMessage("a")]}).add_edge(START, "answer")
    saver = InMemorySaver(serde=LIBRARY)
    graph, thread = builder.compile(saver), {"thread_id": "1"}
    for _ in range(3):
        await graph.ainvoke({"messages": [HumanMessage("a")]}, {"configurable": thread}, durability="sync")
    expected = [blob async for at in graph.aget_state_history({"configurable": thread}) for blob in state.render(at)]
    saver.serde = CACHED
    query = {"checkpoint": thread, "before": "", "metadata": None, "limit": 20, "values": True}
    send = mock.AsyncMock()
    await history.render_listed(graph, query, send)
    assert [blob for call in send.await_args_list for blob in call.args[0]] == expected


def test_a_memo_stays_within_its_size_and_keeps_what_is_used():
    table = memo.Memo(100_000)
    table.add(b"used", b"kept")
    tracemalloc.start()
    try:
        for number in range(5000):
            table.add(b"%500d" % number, b"%500d" % number)
            assert table.get(b"used") == b"kept"
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 220_000
    assert table.get(b"%500d" % 0) is None
