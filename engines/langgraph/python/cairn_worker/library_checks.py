"""Runs small graphs as the worker loads, to check that the names in internals.py still mean what they did."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph import channels, errors
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Send, interrupt
from langsmith import tracing_context
from typing_extensions import TypedDict

from . import draining, internals
from .internals import expect, optional, required

# Whether each of a task's interrupts has an id of its own. Older releases give them all the same one.
interrupt_ids_differ = True


def check_library() -> None:
    """Call it before the project is imported, so that the project's instrumentation does not see these runs."""
    with tracing_context(enabled=False):
        _check_unsaved_subgraph()
        _check_fields()
        _check_breakpoints()
        _check_interrupts()
        _check_delta_channel()
        _check_transcript_channel()
        _check_transformers()
        draining.install()
    internals.forget_cached_environment()


class _State(TypedDict):
    log: Annotated[list[str], operator.add]


class _Saver(InMemorySaver):
    """Records what the library hands to a checkpointer, and can act as the checkpointer of a retry does."""

    def __init__(self) -> None:
        super().__init__()
        self.holds_breakpoints = False
        self.task_paths: list[str] = []
        self.values: list[dict[str, Any]] = []

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = super().get_tuple(config)
        if saved is not None and self.holds_breakpoints:
            internals.hold_breakpoints(saved.checkpoint)
        return saved

    def put(self, config: RunnableConfig, checkpoint: Any, *rest: Any) -> RunnableConfig:
        self.values.append(dict(checkpoint["channel_values"]))
        return super().put(config, checkpoint, *rest)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.task_paths.append(task_path)
        super().put_writes(config, writes, task_id, task_path)


class _TagRecorder(BaseCallbackHandler):
    def __init__(self) -> None:
        self.tags: list[str] = []

    def on_chain_start(self, *_: Any, tags: list[str] | None = None, **__: Any) -> None:
        self.tags += tags or ()


def _config(**settings: Any) -> RunnableConfig:
    return {"configurable": {"thread_id": "check", **settings}}


def _nothing(_: Any) -> None:
    pass


def _one_node(node: Callable[..., Any], channel: Any = operator.add) -> tuple[Any, _Saver]:
    class State(TypedDict):
        log: Annotated[list[Any], channel]

    saver = _Saver()
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile(saver), saver


def _head(saver: _Saver) -> Any:
    return saver.get_tuple(_config())


def _check_unsaved_subgraph() -> None:
    """Runs use the library's sync durability by default, and their subgraphs inherit it."""
    with optional(f"PregelLoop.{internals.LAST_SAVE}", "a subgraph that is compiled with checkpointer=False fails"):
        internals.allow_loops_without_checkpointer()
        inner, _ = _one_node(_nothing)
        inner.checkpointer = False
        graph, _ = _one_node(inner)
        graph.invoke({"log": []}, _config(), durability="sync")


def _check_fields() -> None:
    graph, _ = _one_node(_nothing)
    for name in internals.GRAPH_FIELDS:
        _require_field("Pregel", graph, name)
    for name in internals.BUILDER_FIELDS:
        _require_field("StateGraph", graph.builder, name)
    for name in internals.NODE_FIELDS:
        _require_field("PregelNode", graph.nodes["node"], name)


def _require_field(kind: str, owner: object, name: str) -> None:
    with required(f"{kind}.{name}", "that a thread's state is read and validated correctly"):
        getattr(owner, name)


def _check_transformers() -> None:
    if "transformers" not in inspect.signature(StateGraph.compile).parameters:
        return
    listeners: list[object] = []

    def note(_: Any, config: RunnableConfig) -> None:
        handlers: Any = config["callbacks"]
        listeners.extend(type(handler).on_stream_event for handler in handlers.handlers)

    guarantee = "that a graph's stream transformers run"
    builder: Any = StateGraph(_State)
    graph = builder.add_node("node", note).add_edge(START, "node").compile(transformers=[_nothing])
    with required(f"Pregel.{internals.TRANSFORMERS}", guarantee):
        expect([*internals.stream_transformers(graph)] == [_nothing])
    with required(internals.TRANSFORMER_MUX, guarantee):
        internals.transformer_mux([])
    with required(internals.BLOCK_EVENTS_KEY, "that stream transformers get a model's tokens"):
        list(graph.stream({"log": []}, internals.with_block_events(_config()), stream_mode="messages", version="v2"))
        expect(any(listener is not BaseCallbackHandler.on_stream_event for listener in listeners))


def _check_breakpoints() -> None:
    """Stops a graph before three nodes, each of which is triggered in another way. Then retries it, and resumes it."""
    settings: list[dict[str, Any]] = []

    def note(_: Any, config: RunnableConfig) -> None:
        settings.append(dict(config["configurable"]))

    waiting = ["edge", "join", "send"]
    builder: Any = StateGraph(_State)
    for name in ("first", *waiting):
        builder.add_node(name, note)
    builder.add_edge(START, "first").add_edge("first", "edge").add_edge(["first"], "join")
    builder.add_conditional_edges("first", lambda _: Send("send", {}))
    saver, recorder = _Saver(), _TagRecorder()
    graph = builder.compile(saver, interrupt_before=waiting)
    graph.invoke({"log": []}, _config() | {"callbacks": [recorder]})

    checkpoint = _head(saver).checkpoint
    triggered = set(internals.triggered_nodes(checkpoint["channel_values"]))
    for node, channel in zip(waiting, (internals.TRIGGER, internals.JOIN, internals.SENDS), strict=True):
        with required(f"the channel {channel}", "that a thread which waits at a removed node is not lost"):
            expect(node in triggered)
    with required(internals.CHECKPOINTER_KEY, "that an answer reaches the subgraph which asked for it"):
        graph.checkpointer = None
        expect(sorted(graph.get_state(internals.with_checkpointer(_config(), saver)).next) == waiting)
        graph.checkpointer = saver
    with required(internals.RUNTIME_KEY, "that conditional edges get their context in a state update"):
        expect(isinstance(settings[0][internals.RUNTIME_KEY], Runtime))
    with required(f"{internals.VERSIONS_SEEN}[{internals.INTERRUPT!r}]", "that a retry stops at its breakpoints"):
        expect("first" in internals.newest_versions_seen(checkpoint))
        saver.holds_breakpoints = True
        graph.invoke(None, _config())
        expect(len(settings) == 1)
        saver.holds_breakpoints = False
        graph.invoke(None, _config())
        expect(len(settings) == 1 + len(waiting))
    with required(internals.RESUMING_KEY, "that a subgraph gets its input on a retry"):
        expect(settings[-1][internals.RESUMING_KEY])
    with optional(f"the task path {internals.SEND_PATH.format(0)!r}", "timelines do not name the nodes of Sends"):
        expect(internals.send_targets(checkpoint["channel_values"]).keys() <= set(saver.task_paths))
    with optional(f"the tag {internals.STEP_TAG}", "traces have no spans for nodes"):
        expect(internals.is_node_run(recorder.tags))


def _check_interrupts() -> None:
    """Runs a node that interrupts twice and then fails."""
    global interrupt_ids_differ

    def ask_twice(_: Any) -> None:
        interrupt(1)
        interrupt(2)
        raise ZeroDivisionError

    def written() -> dict[str, str]:
        return {channel: task for task, channel, _ in _head(saver).pending_writes}

    graph, saver = _one_node(ask_twice)
    answers = "that an answer reaches the interrupt which it is meant for"
    with required(f"the channel {internals.INTERRUPT}", answers):
        (first,) = graph.invoke({"log": []}, _config())[internals.INTERRUPT]
        namespace = f"node:{written()[internals.INTERRUPT]}"
    (second,) = graph.invoke(Command(resume=True, update={"log": []}), _config())[internals.INTERRUPT]
    with required(f"the channel {internals.RESUME}", answers):
        expect(internals.RESUME in written())
    with required(f"the task id {internals.COMMAND_TASK}", "that a retry applies a command only once"):
        expect(written()["log"] == internals.COMMAND_TASK)
    interrupt_ids_differ = first.id != second.id
    if interrupt_ids_differ:
        with required(internals.INTERRUPT_ID, answers):
            expect([first.id, second.id] == [internals.interrupt_id(namespace, count) for count in (0, 1)])
    with contextlib.suppress(ZeroDivisionError):
        graph.invoke(Command(resume=True), _config())
    with required(f"the channels {', '.join(internals.NOT_OUTPUT)}", "that a failed node is run again"):
        expect(written().keys() <= {"log", *internals.NOT_OUTPUT})

    if (refusal := getattr(errors, "UnknownInterruptError", None)) is not None:
        with required(internals.STRICT_RESUME_KEY, "strict_resume"), contextlib.suppress(refusal):
            graph.invoke(Command(resume={"0" * 32: True}), _config(**{internals.STRICT_RESUME_KEY: True}))
            expect(False)


def _check_delta_channel() -> None:
    if (channel := getattr(channels, "DeltaChannel", None)) is None:
        return
    with required(internals.DELTA_COUNTERS, "that a prune keeps the checkpoints which a DeltaChannel is rebuilt from"):
        graph, saver = _one_node(_nothing, channel(lambda log, _: log))
        graph.invoke({"log": ["entry"]}, _config())
        expect("log" in internals.delta_channels(_head(saver).metadata))


def _check_transcript_channel() -> None:
    with required(internals.TRANSCRIPT_WRITE, "that all messages of a TranscriptChannel are stored"):
        if (channel := internals.transcript_channel()) is None:
            return
        chat = [HumanMessage("first", id="1"), HumanMessage("second", id="2")]
        graph, saver = _one_node(lambda _: {"log": chat[1:]}, channel(list))
        graph.invoke({"log": chat[:1]}, _config())
        transcripts: dict[str, list[Any]] = {}
        stored = [internals.expand_transcript(values.get("log"), transcripts) for values in saver.values]
        expect(stored[-1] == chat)
