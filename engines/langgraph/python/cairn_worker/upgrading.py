"""Applies a graph's upgrades to the checkpoints that one call loads, and records them in those that it writes.

No stored checkpoint is changed. A step in progress finishes on its old one, and the library's next holds the result.
"""

import contextlib
import copy
import functools
import itertools
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.constants import START
from langgraph.pregel import Pregel

from . import internals, mends, state_schema, state_upgrade
from .internals import COMMAND_TASK, JOIN, SENDS, TRIGGER, is_state_key, triggered_nodes
from .link import Call, Json
from .missing_nodes import finished_tasks
from .renames import Rename, Translation, kept_namespace, parse_renames, path_of, present_names
from .starts import Start
from .state_upgrade import Folded, UpgradeError, blamed_on
from .stored_tasks import Loaded, StoredTasks
from .upgrades import Upgrades

# The key of a checkpoint's metadata that records the state functions which it has had, and its writer's renames.
# It also lists the writer's keys without a reducer, so that code which lacks one can apply a pending write to it.
RECORD = "cairn_upgrades"
# The channel of a note: a pending write that records the same for a step in progress, with the functions' result.
NOTE = "__cairn_upgrade__"

# A checkpoint's namespace and id.
Place = tuple[str, str]


@dataclass
class _Lineage:
    """What a checkpoint hands on to its children."""

    functions: Sequence[str]
    # Values that the schema lacks, and that other code or a function which has failed still needs.
    carried: Json = field(default_factory=dict)


class _Change(NamedTuple):
    """What the functions made of the root's state."""

    before: Json
    after: Json


class Upgrading:
    def __init__(self, call: Call, upgrades: Upgrades, graph: Any, saver: Any, thread: str, start: Start) -> None:
        self._upgrades, self._graph = upgrades, graph
        # The saver holds this object, and a cycle would keep a run's state in memory until a garbage collection.
        self._saver: Any = weakref.proxy(saver)
        self._thread, self._start = thread, start
        self._declared = parse_renames(upgrades.renamed_nodes)
        self._recorded: list[Rename] = []
        self.tasks = StoredTasks(call, lambda namespace: self._follow(namespace)[0])
        self._lineages: dict[Place, _Lineage] = {}
        self._last: dict[str, _Lineage] = {}
        self._plain_keys: dict[Place, Sequence[str]] = {}
        # The version of each loaded checkpoint's input. A child with another has taken new input.
        self._inputs: dict[Place, Any] = {}
        # The outcome of the functions, so that they are called once in a call: a serialized note, or their failure.
        self._outcomes: dict[Place, tuple[str, bytes] | UpgradeError] = {}
        # The functions whose result has taken the place of a checkpoint's stored state.
        self.results: dict[Place, Sequence[str]] = {}
        # By namespace: the keys of the functions' result that the graph lacks.
        self.dropped_keys: dict[str, set[str]] = {}
        # Set once a function has failed on a checkpoint that the call has loaded.
        self.has_failed = False
        self.lock = threading.Lock()
        self._heads: dict[str, str] = {}
        self._unsaved: set[Place] = set()
        # The checkpoints whose steps this call goes on with, and those whose writer had other renames.
        self._continued: set[Place] = set()
        self._foreign: set[Place] = set()

    def _names_in(self, graph: Any, path: Sequence[str]) -> dict[str, str]:
        return present_names(graph.nodes, path, self._declared, self._recorded)

    async def begin(self, namespace: str) -> None:
        """Takes the namespace that the call addresses. What a subgraph is called and gets depends on the root."""
        self.tasks.activate()
        if not namespace or not (self._upgrades.functions or self._follow(namespace)[1] is None):
            return
        if self._start.id is None or self._start.strict:
            await self._saver.aget_tuple(self._config(""))
            return
        # An update stores the subgraph's upgraded state. Old code must not hand that to a root which is not upgraded.
        with self.reading():
            if root := await self._saver.aget_tuple(self._config("")):
                self._saver.put_notes(root.config)

    async def root_names(self) -> dict[str, str]:
        """Maps the other names of the root graph's nodes to their present ones."""
        if head := await self._saver.aget_stored(self._config("")):
            self._opened(head)
        return self._names_in(self._graph, [])

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Lets an update see the step as a read does, with its finished tasks, and forgets that afterwards."""
        start = self._start
        self._restart(Start())
        try:
            yield
        finally:
            self._restart(start)

    def _restart(self, start: Start) -> None:
        self._start = start
        for known in (self._outcomes, self.results, self._unsaved, self._continued, self._heads):
            known.clear()
        self.tasks.unknown_values.clear()

    # Loading

    async def loaded(self, saved: CheckpointTuple, *, is_head: bool) -> CheckpointTuple:
        """Returns the checkpoint as the graph should see it. Without `is_head`, it may or may not be the head."""
        namespace, checkpoint_id = _place(saved)
        if not namespace and is_head and self._start.id == "":
            self._start = self._start._replace(id=checkpoint_id)
        starts = self._start.id is not None and (bool(namespace) or checkpoint_id == self._start.id)
        start = self._start if starts or self._start.id is None else Start()
        saved, notes = self._opened(saved)
        _, graph = self._follow(namespace)
        if not namespace:
            self._translate(saved, graph)
        # A node's function may call any graph, also one that the library does not list for it.
        graph = (namespace and internals.starting_graph.get()) or graph
        is_due = graph is not None if self._lacking(saved) else bool(_results(notes))
        if is_due and (starts or is_head or await self._is_head(saved)):
            try:
                await self._upgrade(graph, saved, notes, start, None)
            except UpgradeError:
                self.has_failed = True
                if start.strict:
                    raise
            if not namespace and (starts or self._start.id is None):
                self._continued.add(_place(saved))
        if namespace:
            cast(Loaded, saved.checkpoint).fit = functools.partial(self._fit, saved, start)
        else:
            self._carry(saved, graph, start)
        return saved

    def is_plain(self, saved: CheckpointTuple) -> bool:
        """Tells whether a checkpoint is used as it was stored. Any other goes through `loaded`."""
        if str(saved.config["configurable"]["thread_id"]) != self._thread:
            return True
        if self._upgrades or RECORD in saved.metadata or any(write[1] == NOTE for write in saved.pending_writes or ()):
            return False
        self._remember(_place(saved), _Lineage(()))
        self._inputs[_place(saved)] = saved.checkpoint["channel_versions"].get(START)
        return True

    def _opened(self, saved: CheckpointTuple) -> tuple[CheckpointTuple, list[Json]]:
        """Takes the notes out of a checkpoint's writes, and returns them oldest first."""
        writes, record, notes = saved.pending_writes or [], _record(saved), _notes(saved)
        writers = [found.get("renamed_nodes", {}) for found in (record, *notes)]
        for renamed in writers:
            self._recorded += [rename for rename in parse_renames(renamed) if rename not in self._recorded]
        if self._upgrades.renamed_nodes and self._upgrades.renamed_nodes not in writers:
            self._foreign.add(_place(saved))
        self._remember(_place(saved), _Lineage(record.get("state", ())))
        self._inputs[_place(saved)] = saved.checkpoint["channel_versions"].get(START)
        self._plain_keys[_place(saved)] = (_results(notes) or [record])[-1].get("plain_keys", ())
        checkpoint: Any = Loaded(saved.checkpoint)
        return saved._replace(checkpoint=checkpoint, pending_writes=[item for item in writes if item[1] != NOTE]), notes

    def _fit(self, saved: CheckpointTuple, start: Start, graph: Any) -> None:
        """Only the library knows which graph a subgraph's checkpoint is for, since a function may call any."""
        self.tasks.activate()
        self._translate(saved, graph)
        self._carry(saved, graph, start)

    def _translate(self, saved: CheckpointTuple, graph: Any) -> None:
        checkpoint = cast(Loaded, saved.checkpoint)
        if checkpoint.is_translated or not (names := self._names_in(graph, path_of(_place(saved)[0]))):
            return
        own = parse_renames(_record(saved).get("renamed_nodes", {}))
        self.tasks.translations[checkpoint["id"]] = Translation(saved, names, {r.old for r in self._declared}, own)
        checkpoint.is_translated = True

    def _carry(self, saved: CheckpointTuple, graph: Any, start: Start) -> None:
        internals.pass_unknown_channels(saved.checkpoint, graph.channels)
        lineage = self._lineages[_place(saved)]
        lacking = self._lacking(saved)
        if not lacking and self._upgrades.functions.keys() >= {*lineage.functions}:
            return
        unknown = state_upgrade.unknown_values(graph, saved)
        # The library drops what other code's finished tasks wrote to keys that it does not know.
        writes = [
            (key, value)
            for task, key, value in saved.pending_writes or ()
            if is_state_key(key) and key not in graph.channels and (start.keeps_tasks or task == COMMAND_TASK)
            # A key with a version and no value is a DeltaChannel, which finds its writes where they are.
            if key in unknown or key not in saved.checkpoint["channel_versions"]
        ]
        written, unclear = state_upgrade.overwrite(unknown, writes, self._plain_keys[_place(saved)])
        given = {key: value for key, value in start.given if lacking and key in unknown}
        if (lost := [key for key in unclear if key not in given]) and (start.strict or start.id is not None):
            with blamed_on([*lineage.functions, *lacking][-1], self._thread):
                raise ValueError(
                    f"this code lacks the key {lost[0]!r}, and would lose a write to it that may need its reducer:"
                    " finish the step on code that has the key, or send new input"
                )
        written |= given
        state_upgrade.set_values(saved, written, self._saver)
        lineage.carried = unknown | written
        if lacking:
            # Only the head, on which a function has failed, is shown with its finished tasks' output.
            held = lineage.carried if _place(saved) in self._outcomes else unknown
            shown = {key: internals.plain_value(value) for key, value in held.items()}
            self.tasks.unknown_values[saved.checkpoint["id"]] = shown

    def carried_keys(self, saved: CheckpointTuple) -> list[str]:
        return [*self._lineages[_place(saved)].carried]

    def _lacking(self, saved: CheckpointTuple) -> list[str]:
        had = self._lineages[_place(saved)].functions
        return [reference for reference in self._upgrades.functions if reference not in had]

    async def _is_head(self, saved: CheckpointTuple) -> bool:
        namespace, checkpoint_id = _place(saved)
        if namespace not in self._heads:
            head = await self._saver.aget_stored(self._config(namespace))
            self._heads[namespace] = head.checkpoint["id"] if head else ""
        return self._heads[namespace] == checkpoint_id

    def _follow(self, namespace: str) -> tuple[list[str], Any]:
        """Returns a namespace's nodes by their present names, and its graph if that can be seen from the root."""
        graph, path = self._graph, path_of(namespace)
        for depth, name in enumerate(path):
            path[depth] = self._names_in(graph, path[:depth]).get(name, name)
            node = graph.nodes.get(path[depth])
            graph = next(iter(internals.subgraphs_of(node)), None) if node else None
            if not isinstance(graph, Pregel):
                return path, None
        return path, graph

    def _is_called(self, namespace: str) -> bool:
        """Tells whether a node's own code, and not the library, passes values on the way to this graph."""
        graph: Any = self._graph
        for name in self._follow(namespace)[0]:
            graph = internals.runnable_of(graph.nodes[name]) if name in graph.nodes else None
            if not isinstance(graph, Pregel):
                return True
        return False

    # A subgraph that keeps its state between calls does so under the names of the nodes that lead to it

    def former_namespaces(self, at: Json) -> list[str]:
        """Returns where else the newest checkpoint may be, of a subgraph that a run is about to call."""
        namespace: str = at["namespace"]
        is_kept = namespace and ":" not in namespace and not at["id"] and at["thread"] == self._thread
        if not (is_kept and (self._declared or self._recorded) and self._start.id is not None and self._start.strict):
            return []
        parts, choices = namespace.split("|"), []
        for depth, part in enumerate(parts):
            path, graph = self._follow("|".join(parts[:depth]))
            names = self._names_in(graph, path) if graph else {}
            node = names.get(part, part)
            choices.append([node, *(name for name in names if names[name] == node)])
        return [other for other in map("|".join, itertools.product(*choices)) if other != namespace]

    async def bring_kept_state(self, at: Json) -> None:
        namespace = at["namespace"]
        own, *others = [
            await self._saver.aget_stored(self._config(n)) for n in (namespace, *self.former_namespaces(at))
        ]
        parent = own.checkpoint["id"] if own else ""
        newest = max(filter(None, others), key=lambda saved: saved.checkpoint["id"], default=None)
        if newest is None or newest.checkpoint["id"] <= parent:
            return
        saved, _ = self._opened(newest)
        if (keys := [*internals.delta_channels(saved.metadata)]) and (graph := self._follow(namespace)[1]):
            # The writes that these values are made of stay behind.
            values = (await state_upgrade.snapshot_of(graph, saved._replace(pending_writes=[]), self._saver)).values
            saved.checkpoint["channel_values"] |= {key: values[key] for key in keys if key in values}
        self._remember((namespace, parent), self._lineages[_place(saved)])
        self._inputs.pop((namespace, parent), None)
        config = self._config(namespace, parent)
        await self._saver.aput(config, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"])

    # The state functions

    async def _upgrade(
        self, graph: Any, saved: CheckpointTuple, notes: list[Json], start: Start, root: _Change | None
    ) -> None:
        """Changes the checkpoint only if the functions work, on it and on the subgraphs that wait there."""
        place = _place(saved)
        keeps_tasks = start.keeps_tasks and (not place[0] or internals.keeps_finished_tasks())
        results = _results(notes)
        usable = [
            note
            for note in results
            if (keeps_tasks or not note["folded"]["tasks"]) and (start.keeps_input or not note["folded"]["input"])
        ]
        note = usable[-1] if usable else None
        had = (note or _record(saved)).get("state", [])
        lacking = [reference for reference in self._upgrades.functions if reference not in had]
        if lacking and place not in self._outcomes and internals.has_keyed_state(graph):
            folded = state_upgrade.foldable(saved, tasks=keeps_tasks, with_input=start.keeps_input)
            if results and not note:
                # Later commands wrote values of the new shape.
                folded = folded._replace(commands=results[0]["folded"]["commands"])
            try:
                with blamed_on(lacking[0], self._thread):
                    if not self._has_root_keys(graph):
                        root = root or await self._root_change(saved, had)
                    if self._has_root_keys(graph) or self._shared_keys(graph, place[0], root):
                        values = await self._new_state(graph, saved, note, folded, lacking, start, root)
                        made = {"number": len(notes) + 1, "state": [*had, *lacking], "folded": folded._asdict()}
                        made |= {"plain_keys": state_upgrade.plain_keys(graph), "values": values}
                        self._outcomes[place] = self._saver.serde.dumps_typed(made)
                        self._unsaved.add(place)
            except UpgradeError as error:
                self._outcomes[place] = error
        outcome = self._outcomes.get(place)
        if outcome and not isinstance(outcome, UpgradeError):
            note = self._saver.serde.loads_typed(outcome)
        if note:
            state_upgrade.replace_state(graph, saved, note["values"], Folded(**note["folded"]), self._saver)
            mends.apply(saved, note["state"])
            self.results[place] = note["state"]
        failed = isinstance(outcome, UpgradeError)
        self._remember(place, _Lineage(had if failed else [*had, *lacking]))
        if isinstance(outcome, UpgradeError):
            raise outcome
        if start.adds_nothing and place in self._unsaved:
            # A read and an update use the result all the same, so that a mend can add the key to it.
            with blamed_on(lacking[-1], self._thread):
                await state_upgrade.require_keys(graph, saved, self._saver)

    async def _root_change(self, saved: CheckpointTuple, had: Sequence[str]) -> _Change | None:
        """For a subgraph that was not upgraded with the root. Returns None unless it is part of an upgraded step."""
        is_in_call = ":" in _place(saved)[0] or any(triggered_nodes(saved.checkpoint["channel_values"]))
        if not is_in_call or not (caller := (saved.metadata.get("parents") or {}).get("")):
            return None
        if isinstance(outcome := self._outcomes.get(("", caller)), UpgradeError):
            raise outcome
        if not (root := await self._saver.aget_stored(self._config("", caller))):
            return None
        results = _results(_notes(root)) + ([self._saver.serde.loads_typed(outcome)] if outcome else [])
        if not results or results[-1]["state"] == had:
            return None
        root = root._replace(checkpoint=Loaded(root.checkpoint))
        earlier = next((note for note in reversed(results) if note["state"] == had), None)
        before = await self._values_before(self._graph, root, earlier, Folded(**results[-1]["folded"]))
        return _Change(before, results[-1]["values"])

    def _shared_keys(self, graph: Any, namespace: str, root: _Change | None) -> set[str]:
        """Returns the keys in which a subgraph with another schema follows the root."""
        if root is None:
            return set()
        shared = {*internals.state_keys(graph)} & {*internals.state_keys(self._graph)}
        if not self._is_called(namespace):
            return shared
        # A node passes a graph what it likes. But it may copy back a value that has the key's old meaning.
        return {key for key in shared & root.before.keys() & root.after.keys() if root.before[key] != root.after[key]}

    def _has_root_keys(self, graph: Any) -> bool:
        return {*internals.state_keys(graph)} == {*internals.state_keys(self._graph)}

    async def _new_state(
        self,
        graph: Any,
        saved: CheckpointTuple,
        note: Json | None,
        folded: Folded,
        lacking: Sequence[str],
        start: Start,
        root: _Change | None,
    ) -> Json:
        before = await self._values_before(graph, saved, note, folded)
        has_state = note["values"] if note else any(map(is_state_key, saved.checkpoint["channel_versions"]))
        if not (has_state or any(folded)):
            return {}
        after = copy.deepcopy(before)
        if root is not None and not self._has_root_keys(graph):
            shared = self._shared_keys(graph, _place(saved)[0], root)
            if self._is_called(_place(saved)[0]):
                shared &= before.keys()
            after = state_upgrade.with_shared_changes(after, shared, *root)
        else:
            had = (note or _record(saved)).get("state", [])
            for done, reference in enumerate(lacking):
                if done:
                    after |= mends.values_after(saved, [*had, *lacking[:done]])
                with blamed_on(reference, self._thread):
                    after = await state_upgrade.call_function(self._upgrades.functions[reference], after)
        self.dropped_keys[_place(saved)[0]] = after.keys() - graph.channels.keys()
        with blamed_on(lacking[-1], self._thread):
            state_schema.check_values(graph, after, {*before, *after})
            if start.keeps_input and (root or not _place(saved)[0]):
                await self._upgrade_subgraphs(graph, saved, start, root or _Change(before, after))
            return state_upgrade.stored_form(graph, after)

    async def _values_before(self, graph: Any, saved: CheckpointTuple, note: Json | None, folded: Folded) -> Json:
        """Returns the state that the functions get. `note` has the result of the step's earlier ones."""
        self._translate(saved, graph)
        plain = (note or _record(saved)).get("plain_keys", ())
        if note:
            saved, earlier = copy.deepcopy(saved), Folded(**note["folded"])
            state_upgrade.replace_state(graph, saved, note["values"], earlier, self._saver)
            mends.apply(saved, note["state"])
            folded = folded._replace(
                commands=folded.commands - earlier.commands, input=folded.input and not earlier.input
            )
        return await state_upgrade.values_of(graph, saved, folded, plain, self._saver)

    async def _upgrade_subgraphs(self, graph: Any, saved: CheckpointTuple, start: Start, root: _Change) -> None:
        """It happens with the root's upgrade, so that a failure comes before any write."""
        if not any(map(internals.subgraphs_of, graph.nodes.values())):
            return
        snapshot = await state_upgrade.snapshot_of(graph, saved._replace(pending_writes=[]), self._saver)
        for task in snapshot.tasks:
            if task.id in finished_tasks(saved) or not isinstance(task.state, dict):
                continue
            node, namespace = graph.nodes[task.name], task.state["configurable"]["checkpoint_ns"]
            inner = internals.subgraphs_of(node)[0]
            if not isinstance(inner, Pregel) or not internals.has_keyed_state(inner):
                continue
            if inner.checkpointer is True:
                namespace = kept_namespace(namespace)
            if waiting := await self._saver.aget_stored(self._config(namespace)):
                waiting, notes = self._opened(waiting)
                await self._upgrade(inner, waiting, notes, start, root)
                self._continued.add(_place(waiting))

    # Writing

    def notes_before(self, at: Json, channels: Sequence[str] | None) -> Iterator[tuple[Json, tuple[str, Json]]]:
        """Yields the notes that must precede a task's writes, or with None a checkpoint, each with its address.

        Otherwise a later call would take what this code wrote for what the checkpoint's own code wrote.
        """
        place = at["namespace"], at["id"]
        if not self._upgrades or at["thread"] != self._thread:
            return
        due = set()
        if channels is None and not place[0]:
            self._continued.clear()
        elif self._start.keeps_input:
            due = self._unsaved & (self._continued | (set() if channels is None else {place}))
        if place in self._foreign and any(to == SENDS or to.startswith((TRIGGER, JOIN)) for to in channels or ()):
            due.add(place)
        # The root's comes last, since a call that finds it takes the subgraphs for upgraded.
        for where in sorted(due, reverse=True):
            outcome = self._outcomes.get(where)
            is_result = where in self._unsaved and self._start.keeps_input
            note = self._saver.serde.loads_typed(outcome) if is_result else {}
            self._unsaved.discard(where)
            self._foreign.discard(where)
            note["renamed_nodes"] = self._upgrades.renamed_nodes
            yield at | {"namespace": where[0], "id": where[1]}, (NOTE, note)

    def stamp(self, at: Json, checkpoint: Checkpoint, values: Json, metadata: Any) -> None:
        """Adds to the values and the metadata of a checkpoint that is about to be stored."""
        if at["thread"] != self._thread:
            return
        # A copy of a checkpoint has that one's parent. A subgraph begins with what its root has had.
        namespace = at["namespace"]
        lineage = self._lineages.get((namespace, at["id"])) or self._last.get(namespace)
        if lineage is None:
            lineage = _Lineage(self._last[""].functions if "" in self._last else [*self._upgrades.functions])
        given = checkpoint["channel_versions"].get(START)
        if namespace and "" in self._last and self._inputs.get((namespace, at["id"]), given) != given:
            # A subgraph that keeps its state has been called again, with the root's values.
            lineage = _Lineage(self._last[""].functions, lineage.carried)
        self._remember((namespace, checkpoint["id"]), lineage)
        values |= lineage.carried
        metadata.pop(RECORD, None)
        if lineage.functions or self._upgrades.renamed_nodes:
            metadata[RECORD] = {"state": [*lineage.functions], "renamed_nodes": self._upgrades.renamed_nodes}
        if lineage.functions and not self._is_called(namespace):
            metadata[RECORD]["plain_keys"] = state_upgrade.plain_keys(self._follow(namespace)[1])

    def _remember(self, place: Place, lineage: _Lineage) -> None:
        self._lineages[place] = self._last[place[0]] = lineage

    def _config(self, namespace: str, checkpoint_id: str = "") -> Json:
        return {"configurable": {"thread_id": self._thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}


def _place(saved: CheckpointTuple) -> Place:
    return saved.config["configurable"]["checkpoint_ns"], saved.checkpoint["id"]


def _record(saved: CheckpointTuple) -> Json:
    record = saved.metadata.get(RECORD)
    return record if isinstance(record, dict) else {}


def _notes(saved: CheckpointTuple) -> list[Json]:
    """Oldest first."""
    notes = (value for _, to, value in saved.pending_writes or () if to == NOTE)
    return sorted(notes, key=lambda note: note.get("number", 0))


def _results(notes: Sequence[Json]) -> list[Json]:
    return [note for note in notes if "values" in note]
