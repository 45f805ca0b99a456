"""Reads and updates a thread's state, which only the graph can work out from checkpoints."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from langgraph.types import Command, PregelTask, Send, StateSnapshot, StateUpdate

from . import internals
from .encoding import encode, encode_state, text_of
from .factories import context_for
from .forgiving import forgiving
from .link import Call, Json, Message, ServerError
from .mending import mend
from .missing_nodes import require_nodes
from .project import Graph, Project
from .saver import Saver
from .state_schema import update_state
from .stored_tasks import with_unknown_values
from .views import view


async def read(project: Project, call: Call, args: Json) -> Message:
    async with project.graph(call, args, "threads.read") as graph:
        if strict := bool(args.get("require_nodes")):
            await require_nodes(graph, view(graph), args["start"])
        snapshot = await snapshot_at(graph, config_at(args), subgraphs=args["subgraphs"], strict=strict)
        return Message(None, render(snapshot, graph))


async def update(project: Project, call: Call, args: Json) -> Message:
    supersteps = [[_state_update(item) for item in superstep] for superstep in args["supersteps"]]
    config = config_at(args)
    # Conditional edges run, and may read the settings of the thread's last run. The checkpoint records none of them.
    settings = args["config"]["configurable"]
    saver = Saver(call, project.serde, secret_keys=[*settings])
    async with project.graph(call, args, "threads.update", saver) as graph:
        configurable = {key: value for key, value in settings.items() if key != "run_id"} | config["configurable"]
        configurable[internals.RUNTIME_KEY] = Runtime(context=_context(graph, settings), store=graph.store)
        config = {"configurable": configurable, "metadata": args["metadata"]}
        with saver.upgrading.reading():
            mended = await mend(graph, root_of(config), args, config)
        written = mended or await update_state(graph, config, supersteps)
        with saver.upgrading.reading():
            return Message(coordinates(written), render(await snapshot_at(view(graph), root_of(config)), graph))


def _context(graph: Graph, settings: Json) -> Any:
    ids = ("run_id", "thread_id", "graph_id", "assistant_id", "__is_for_execution__", "__after_seconds__")
    try:
        return context_for(graph.context_schema, {key: value for key, value in settings.items() if key not in ids})
    except (TypeError, ValueError):
        # The thread may lack a required field, and most updates run no code that reads one.
        return None


def _state_update(fields: Json) -> StateUpdate:
    change: Any = to_command(fields["command"]) if fields.get("command") else fields.get("values")
    return StateUpdate(change, fields.get("as_node"))


async def snapshot_at(
    graph: Graph, config: RunnableConfig, *, subgraphs: bool = False, strict: bool = False
) -> StateSnapshot:
    """Unless it is strict, it takes a graph's view, and also reads what the graph's channels refuse."""
    try:
        return await graph.aget_state(config, subgraphs=subgraphs)
    except ServerError:
        raise
    except Exception:
        saved = await graph.checkpointer.aget_tuple(config)  # type: ignore[union-attr]
        if saved is None:
            raise
        if not strict:
            graph = forgiving(graph, {})
            snapshot: StateSnapshot = await graph.aget_state(config, subgraphs=subgraphs)
            if snapshot.interrupts:
                return snapshot
        elif any(channel == internals.INTERRUPT for _, channel, _ in saved.pending_writes or ()):
            raise
        # A reducer refuses a task's pending output, as it did when the run failed. So that task is still to be done.
        return await graph.aget_state(saved.config, subgraphs=subgraphs)


def render(snapshot: StateSnapshot, graph: Graph | None = None) -> list[bytes]:
    """A ThreadState in two parts, so that the server can use the values without parsing them.

    Given the graph, it also names the values that its output schema leaves out of a run's result.
    """
    snapshot = with_unknown_values(snapshot)
    rest = _without_values(snapshot)
    output = None if graph is None else output_keys(graph)
    if output is not None and (internal := [key for key in snapshot.values if key not in output]):
        rest["internal_keys"] = internal
    return [encode_state(snapshot.values), encode(rest)]


def output_keys(graph: Graph) -> list[str] | None:
    """None if the state or the output is a single value."""
    whole = isinstance(graph.output_channels, str) or isinstance(internals.state_keys(graph), str)
    return None if whole else list(graph.output_channels)


def to_command(fields: Json) -> Command[Any]:
    def target(item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        return Send(item["node"], item.get("input", item.get("arg", item.get("args"))))

    goto, changes = fields.get("goto") or [], fields.get("update")
    if isinstance(changes, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in changes):
        changes = [tuple(pair) for pair in changes]
    targets = [target(item) for item in (goto if isinstance(goto, list) else [goto])]
    return Command(update=changes, resume=fields.get("resume"), goto=targets)


def root_of(config: RunnableConfig) -> RunnableConfig:
    return {"configurable": {"thread_id": config["configurable"]["thread_id"], "checkpoint_ns": ""}}


def coordinates(config: RunnableConfig | None) -> Json | None:
    if not config:
        return None
    configurable = config["configurable"]
    found = {
        "thread_id": configurable.get("thread_id"),
        "checkpoint_ns": configurable.get("checkpoint_ns", ""),
        "checkpoint_id": configurable.get("checkpoint_id"),
    }
    return found | ({"checkpoint_map": configurable["checkpoint_map"]} if configurable.get("checkpoint_map") else {})


def config_at(args: Json) -> RunnableConfig:
    return {"configurable": {"checkpoint_ns": "", **args["checkpoint"]}}


def _without_values(snapshot: StateSnapshot) -> Json:
    return {
        "next": snapshot.next,
        "tasks": [_task(task) for task in snapshot.tasks],
        "interrupts": snapshot.interrupts,
        "metadata": snapshot.metadata or {},
        "created_at": snapshot.created_at,
        "checkpoint": coordinates(snapshot.config),
        "parent_checkpoint": coordinates(snapshot.parent_config),
    }


def _task(task: PregelTask) -> Json:
    inner = task.state
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": text_of(task.error, repr) if isinstance(task.error, BaseException) else task.error,
        "interrupts": task.interrupts,
        "result": task.result,
        "checkpoint": coordinates(inner.config if isinstance(inner, StateSnapshot) else inner),
        "state": {"values": inner.values, **_without_values(inner)} if isinstance(inner, StateSnapshot) else None,
    }
