"""Stops a run between two steps when its server shuts down, so that another can go on without repeating a node."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph import errors, runtime
from langgraph.channels import UntrackedValue
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel

from . import internals
from .link import Call, Json

# Whether the library's RunControl stops a run. Otherwise a breakpoint does, and only in the root graph.
_has_control = False


class Drain:
    """The control of one attempt, which nodes see as `runtime.control`. It has the members of a RunControl."""

    def __init__(self, call: Call, graph: Any) -> None:
        self._call, self._graph = call, graph
        self._own_reason: str | None = None
        self._has_root = False
        self._stopped = False

    def request_drain(self, reason: str = "shutdown") -> None:
        self._own_reason = reason

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        return "shutdown" if self._own_reason is None and self._call.draining else self._own_reason

    def library_options(self, run: Json) -> Json:
        if run["durability"] == "exit" and (run["interrupt_after"] or self._graph.interrupt_after_nodes):
            # The next attempt could not always tell whether the last step had such a breakpoint, and would pause.
            return {}
        if _has_untracked(self._graph):
            return {}
        if _has_control:
            return {"control": self}
        nodes = run["interrupt_before"] or self._graph.interrupt_before_nodes
        return {} if nodes == "*" else {"interrupt_before": _Breakpoints(nodes, self)}

    def has_stopped(self, error: Exception | None = None) -> bool:
        """Tells whether the shutdown is why the graph returned, or raised this error.

        A graph that asked for a drain itself ends as it would have without the shutdown.
        """
        drained = error is None or isinstance(error, getattr(errors, "GraphDrained", ()))
        return drained and self._stopped and self._own_reason is None

    def stop_if_asked(self) -> bool:
        self._stopped = self._stopped or self._call.draining
        return self._stopped

    def stops_before(self, node: object) -> bool:
        return node != START and node in self._graph.nodes and self.stop_if_asked()

    def for_loop(self, nodes: Mapping[str, Any], path: Sequence[str], saves_steps: bool) -> "LoopControl":
        """Only the root and the subgraphs that are nodes themselves stop for a shutdown.

        A graph that a node or a tool calls would raise into the project's code, which may take that for a failure,
        and would have to run again.
        """
        is_root, self._has_root = not self._has_root, True
        graph = self._graph
        for name in path:
            node = graph.nodes.get(name) if isinstance(graph, Pregel) else None
            graph = node and internals.runnable_of(node)
            saves_steps = saves_steps and not (isinstance(graph, Pregel) and _has_untracked(graph))
        is_node = bool(path) and isinstance(graph, Pregel) and graph.nodes is nodes
        return LoopControl(self, may_stop=is_root or (is_node and saves_steps))

    @property
    def asked_by_graph(self) -> bool:
        return self._own_reason is not None


def _has_untracked(graph: Any) -> bool:
    """No checkpoint has the value of such a channel, so the next attempt would go on without it."""
    return any(isinstance(channel, UntrackedValue) for channel in graph.channels.values())


class LoopControl:
    """What one graph's loop asks before each of its steps."""

    def __init__(self, drain: Drain, *, may_stop: bool) -> None:
        self._drain, self._may_stop = drain, may_stop
        self._has_stepped = False

    @property
    def drain_requested(self) -> bool:
        # The first step always runs. It is the one that takes the run's answer, or passes its breakpoint.
        has_stepped, self._has_stepped = self._has_stepped, True
        return self._drain.asked_by_graph or (self._may_stop and has_stepped and self._drain.stop_if_asked())

    @property
    def drain_reason(self) -> str | None:
        return self._drain.drain_reason


class _Breakpoints(list[str]):
    """The run's own breakpoints, and one before every node once the server shuts down."""

    def __init__(self, nodes: Sequence[str], drain: Drain) -> None:
        super().__init__(nodes)
        self._drain = drain

    def __bool__(self) -> bool:
        return True

    def __contains__(self, node: object) -> bool:
        return super().__contains__(node) or self._drain.stops_before(node)


def install() -> None:
    """Gives each loop a control of its own, if the library has controls, and checks that a drain stops a run."""
    global _has_control
    if not hasattr(runtime, "RunControl"):
        return
    with internals.optional(internals.LOOP_CONTROL, "a shutdown lets a subgraph go on until the grace period ends"):
        internals.replace_loop_controls(Drain, Drain.for_loop)
        graph: Any = StateGraph(dict).add_node("node", lambda _: {}).add_edge(START, "node").compile()  # type: ignore[type-var]
        call = Call(None, 0)  # type: ignore[arg-type]
        call.draining = True
        drain = Drain(call, graph)
        try:
            graph.invoke({}, control=drain)
        except errors.GraphDrained as error:
            _has_control = drain.has_stopped(error)
        internals.expect(_has_control)
