"""Makes a random graph from a seed, and random changes to it. projects/planned builds them in both languages."""

import copy
import random
from dataclasses import asdict, dataclass, field

MAX_DEPTH = 2


@dataclass
class Node:
    name: str
    # What the node does, whatever it is called.
    role: str
    asks: int = 0
    # A Send starts the node once for each letter.
    copies: str = ""
    defer: bool = False
    writes: list = field(default_factory=list)
    graph: "Graph | None" = None


@dataclass
class Graph:
    # A stage is a list of parallel branches, and a branch a list of nodes. Stages of several branches never touch.
    stages: list
    # Its state has only the key that says what is done.
    narrow: bool

    def branches(self):
        return [branch for stage in self.stages for branch in stage]

    def nodes(self):
        return [node for branch in self.branches() for node in branch]

    def walk(self, path=()):
        yield path, self
        for node in self.nodes():
            if node.graph:
                yield from node.graph.walk((*path, node.name))

    def plan(self):
        edges, ends = [], ["__start__"]
        for stage in self.stages:
            for branch in stage:
                sources = [ends if len(ends) > 1 else ends[0], *(node.name for node in branch)]
                edges += [(source, node.name, node.copies) for source, node in zip(sources, branch, strict=False)]
            ends = [branch[-1].name for branch in stage]
        sends = {}
        for source, target, copies in edges:
            if copies:
                sends.setdefault(source, []).extend((target, letter) for letter in copies)
        edges = [(source, target) for source, target, copies in edges if not copies]
        nodes = [asdict(node) | {"graph": node.graph and node.graph.plan()} for node in self.nodes()]
        return {"nodes": nodes, "edges": edges, "sends": sends, "narrow": self.narrow}


class Version:
    def __init__(self, seed):
        self._random, self._count = random.Random(seed), 0
        self.keys = {"note": "string", "amount": "number", "label": "string"}
        self.required, self.moved, self.changes = [], {}, []
        self.graph = self._graph(0, narrow=False)
        writers = [stage[0][0] for stage in self.graph.stages if len(stage) == 1]
        for key in self.keys:
            self._random.choice([node for node in writers if not (node.graph or node.copies)]).writes.append(key)

    def plan(self):
        return {"graph": self.graph.plan(), "keys": self.keys, "required": self.required, "moved": self.moved}

    def nodes(self):
        return [node for _, graph in self.graph.walk() for node in graph.nodes()]

    def roles(self):
        """What a run does from start to end."""
        return {node.role + letter for node in self.nodes() if not node.graph for letter in node.copies or [""]}

    def _name(self):
        self._count += 1
        return f"n{self._count}"

    def _node(self, asks=(0, 1, 1, 2)):
        name = self._name()
        return Node(name, name, self._random.choice(asks))

    def _any_node(self, depth, *, narrow, first=True):
        node, kind = self._node(), self._random.random()
        if kind < 0.2 and depth < MAX_DEPTH:
            node.graph = self._graph(depth + 1, narrow=narrow or self._random.random() < 0.5)
        elif kind > 0.8 and first:
            node.copies = "ab"
        return node

    def _graph(self, depth, *, narrow):
        stages = [[[self._node()]]]
        for _ in range(1 if depth else 2):
            if self._random.random() < (0.25 if depth else 0.6):
                lengths = self._random.choices([1, 2], k=2)
                stages.append(
                    [[self._any_node(depth, narrow=True, first=not at) for at in range(length)] for length in lengths]
                )
            else:
                stages.append([[self._any_node(depth, narrow=narrow)]])
            stages.append([[self._node()]])
        return Graph(stages, narrow)

    def changed(self):
        """Returns the next version. Its `changes` say what differs."""
        new = copy.deepcopy(self)
        to_nodes = [new._rename] * 4 + [new._remove, new._insert, new._add_branch, new._defer]
        to_state = [new._drop_key, new._move_key, new._retype_key, new._require_key]
        for change in new._random.choices(to_nodes + to_state, k=new._random.randint(1, 3)):
            graph = new._random.choice([graph for _, graph in new.graph.walk() for _ in graph.nodes()])
            if subject := change(graph):
                new.changes.append((change.__name__.strip("_"), subject))
        return new

    def _rename(self, graph):
        node = self._random.choice(graph.nodes())
        node.name = self._name()
        return node.role

    def _remove(self, graph):
        branches = [branch for branch in graph.branches() if len(branch) > 1]
        if branches:
            branch = self._random.choice(branches)
            return branch.pop(self._random.randrange(len(branch))).role
        # A Send from a node that Sends have started would be made once for each.
        inner = [at for at in range(1, len(graph.stages) - 1) if not graph.stages[at + 1][0][0].copies]
        single = [at for at in inner if all(len(stage) == 1 for stage in graph.stages[at - 1 : at + 2])]
        return single and graph.stages.pop(self._random.choice(single))[0][0].role

    def _insert(self, graph):
        branch, node = self._random.choice(graph.branches()), self._node()
        branch.insert(self._random.randint(0, len(branch)), node)
        return node.role

    def _add_branch(self, graph):
        for before, stage, after in zip(graph.stages, graph.stages[1:], graph.stages[2:], strict=False):
            beside = [node for branch in stage for node in branch]
            shares_state = any(node.graph and not node.graph.narrow for node in beside)
            if len(before) == len(after) == 1 and not after[0][0].copies and not shares_state:
                stage.append([node := self._node()])
                return node.role
        return None

    def _defer(self, graph):
        node = self._random.choice([stage[0][0] for stage in graph.stages if len(stage) == 1])
        node.defer = True
        return node.role

    def _drop_key(self, _, successor=None):
        key = self._random.choice([key for key in self.keys if key not in self.required])
        kind = self.keys.pop(key)
        for node in self.nodes():
            node.writes = [name for name in (successor if name == key else name for name in node.writes) if name]
        if successor:
            self.keys[successor] = kind
            self.moved = {old: successor if new == key else new for old, new in ({key: key} | self.moved).items()}
        return key

    def _move_key(self, graph):
        return self._drop_key(graph, f"key_{self._name()}")

    def _retype_key(self, _):
        key = self._random.choice([*self.keys])
        self.keys[key] = {"string": "number", "number": "string"}[self.keys[key]]
        return key

    def _require_key(self, _):
        key = f"key_{self._name()}"
        self.keys[key] = "string"
        self.required.append(key)
        return key
