"""Executes one attempt of a run."""

import contextlib
import uuid
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_core.tracers.context import tracing_v2_enabled
from langgraph import errors
from langgraph.constants import TAG_HIDDEN
from langgraph.types import Command, Send
from langsmith.utils import tracing_is_enabled

from . import acting, answers, fitting, handover, internals, protocol, recovery, refusals, state, state_schema
from .draining import Drain
from .factories import context_for
from .link import Call, Json, Message
from .missing_nodes import require_nodes
from .project import Graph, Project
from .requested_nodes import with_present_names
from .run_saver import RunSaver
from .spans import reporters
from .streaming import Stream
from .views import view


async def run(project: Project, call: Call, args: Json) -> Message:
    """Streams the run's events, and returns the thread's state after it, unless the run is handed over."""
    saver = RunSaver(call, project.serde, args)
    root = state.root_of(args["config"])
    async with project.graph(call, args, "threads.create_run", saver) as graph:
        args = await with_present_names(graph, args, saver)
        if "recovery" not in args or not await recovery.pause_is_committed(view(graph), root, args, saver):
            nodes = refusals.NodeWatcher()
            try:
                if await _execute(graph, call, args, saver, nodes):
                    return Message("handed_over")
            except Exception as error:
                if not nodes.began:
                    await refusals.report(graph, call, root, error)
                    await fitting.explain(graph, args, error)
                raise
            saver.finish()
        return Message(None, state.render(await state.snapshot_at(view(graph), root), graph))


async def _execute(graph: Graph, call: Call, args: Json, saver: RunSaver, nodes: refusals.NodeWatcher) -> bool:
    """Returns whether the graph stopped between two steps for a shutdown."""
    graph_input = await _input(graph, call, args, saver)
    if args["answers_by_id"]:
        call.tell("answers_checked")
    if args["command"] is None and graph_input is not None:
        graph = state_schema.validating_after_input(graph)
    stream = Stream(call, args["stream_mode"], subgraphs=args["subgraphs"], secret_keys=args["secret_keys"])
    lifecycle = [stream.lifecycle] if args["protocol"] or "lifecycle" in args["stream_mode"] else []
    drain = Drain(call, graph)
    with _tracing(args["tracer"]):
        config = _config(args, saver)
        _add_callbacks(graph, config, [nodes, *lifecycle, *reporters(call, args.get("traceparent"))])
        try:
            await _stream(graph, call, graph_input, config, args, stream, drain)
        except errors.ParentCommand as raised:
            # A RemoteGraph always streams updates. Other runs have no parent to hear of it.
            if args["protocol"] or "updates" not in args["stream_mode"]:
                raise
            await handover.hand_over(graph, call, config, raised)
            return False
        except errors.GraphBubbleUp as raised:
            if not drain.has_stopped(raised):
                raise
    return drain.has_stopped()


async def _stream(
    graph: Graph, call: Call, graph_input: Any, config: RunnableConfig, args: Json, stream: Stream, drain: Drain
) -> None:
    options: Json = stream.library_options() | {
        "context": context_for(graph.context_schema, args["context"]),
        "interrupt_before": args["interrupt_before"],
        "interrupt_after": args["interrupt_after"],
        # The library's own async mode saves later, after a node may have mutated the state. Our saver
        # serializes at once and commits later.
        "durability": "exit" if args["durability"] == "exit" else "sync",
    }
    options |= drain.library_options(args)
    if args["protocol"]:
        await protocol.stream(graph, call, graph_input, config, options, stream.lifecycle)
        return
    if "events" not in args["stream_mode"]:
        chunks: Any = graph.astream(graph_input, config, output_keys=state.output_keys(graph), **options)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                stream.chunk(chunk)
        return
    events: Any = graph.astream_events(graph_input, config, version="v2", **options)
    async with contextlib.aclosing(events):
        async for event in events:
            if event["event"] == "on_chain_stream" and not event["parent_ids"]:
                stream.chunk(event["data"]["chunk"])
            elif TAG_HIDDEN not in event.get("tags", ()):
                stream.callback_event(event)


def _add_callbacks(graph: Graph, config: RunnableConfig, handlers: list[BaseCallbackHandler]) -> None:
    """Moves the graph's own callbacks to the run's config too, as older libraries would drop them for the run's."""
    graph.config = RunnableConfig(**(graph.config or {}))
    own = graph.config.pop("callbacks", None)
    config["callbacks"] = merge_configs({"callbacks": own}, {"callbacks": handlers})["callbacks"]


def _config(args: Json, saver: RunSaver) -> RunnableConfig:
    config: RunnableConfig = args["config"]
    configurable = acting.with_user_defaults(config["configurable"]) | {"__cairn_task_key": saver.task_key}
    if args["strict_resume"]:
        if not hasattr(errors, "UnknownInterruptError"):
            raise ValueError("strict_resume needs a newer langgraph")
        configurable[internals.STRICT_RESUME_KEY] = True
    # The first attempt's trace has the run's id. An id cannot be used twice, so a retry gets a new one.
    trace_id = uuid.uuid4() if args["attempt"] > 1 or "recovery" in args else uuid.UUID(args["run_id"])
    return {**config, "configurable": configurable, "run_id": trace_id}


async def _input(graph: Graph, call: Call, args: Json, saver: RunSaver) -> Command[Any] | Any:
    fields = args["command"]
    if fields or args["input"] is None:
        await require_nodes(graph, view(graph), args["start"], redirects=bool(fields and fields.get("goto")))
    if fields is None:
        if "resume" in args.get("recovery", {}).get("stored_command", {}):
            # The library finds a bare answer on the checkpoint by itself, but the saver must be ready for it.
            await answers.check_answer(graph, call, args, None, saver)
        return args["input"]
    if "recovery" in args:
        fields = recovery.without_used_answers(fields, args["recovery"], saver)
    if fields.get("resume") is not None:
        fields = fields | {"resume": await answers.check_answer(graph, call, args, fields["resume"], saver)}
        await fitting.require_fitting_subgraphs(graph, args)
    command = state.to_command(fields)
    for target in command.goto:  # type: ignore[union-attr]
        node = target.node if isinstance(target, Send) else target
        if node not in graph.nodes and node != "__end__":
            raise ValueError(f"command.goto: the graph has no node {node!r}")
    if command.update and state_schema.is_validated(graph):
        # The library would store and stream the update first, and validate it only if a node comes next.
        values = (await view(graph).aget_state(args["start"])).values
        state_schema.check_changes(graph, values, command.update)
    return command


def _tracing(tracer: Json | None) -> contextlib.AbstractContextManager[Any]:
    if not tracer or not tracing_is_enabled():
        return contextlib.nullcontext()
    return tracing_v2_enabled(tracer.get("project_name"), example_id=tracer.get("example_id"))
