import asyncio
import random
from pathlib import Path
from typing import Any, TypedDict

from embedders import letters
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph_sdk.runtime import ServerRuntime


class State(TypedDict, total=False):
    code: str
    seed: int
    gate: str
    result: Any


def single(node):
    return StateGraph(State).add_node("only", node).add_edge(START, "only")


def evaluate(state, *, store):
    return {"result": eval(state["code"], {"store": store, "PutOp": PutOp, "GetOp": GetOp})}


script = single(evaluate).compile(store=InMemoryStore())

background = set()


def make_later(runtime: ServerRuntime):
    async def write_later(gate):
        while not await asyncio.to_thread(Path(gate).exists):  # noqa: ASYNC110 - the test opens the gate
            await asyncio.sleep(0.02)
        await runtime.store.aput(("later",), "done", {"after": "the run"})

    async def start(state):
        background.add(asyncio.create_task(write_later(state["gate"])))

    return single(start)


LABELS = ["a", "ab", "b", "u_1", "u-1", "100%", "é"]


def random_value(rng):
    return {
        "text": "".join(rng.choices("abcdefgh", k=rng.randint(3, 30))),
        "n": rng.randint(0, 5),
        "kind": rng.choice(["x", "y", None]),
        "tags": rng.sample(["p", "q"], rng.randint(0, 2)),
        "nested": {"score": rng.randint(0, 8) / 2, "deep": {"flag": rng.choice(["on", "off"])}},
    }


def random_filter(rng):
    def compared(number):
        return dict.fromkeys(rng.sample(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"], rng.randint(1, 2)), number)

    value = random_value(rng)
    conditions = {
        "n": rng.choice([value["n"], compared(value["n"])]),
        "kind": rng.choice([value["kind"], {"$ne": value["kind"]}]),
        "tags": value["tags"],
        "missing": rng.choice([None, {"$ne": 1}]),
        "nested": rng.choice([{"score": compared(value["nested"]["score"])}, {"deep": value["nested"]["deep"]}]),
    }
    return dict(rng.sample(sorted(conditions.items()), rng.randint(0, 2)))


def random_op(rng, root):
    def labels(fewest, choices=LABELS):
        return tuple(rng.choices(choices, k=rng.randint(fewest, 2)))

    name = ((root, *labels(0)), rng.choice("klm"))
    match rng.choice(["put", "put", "put", "delete", "get", "search", "query", "list"]):
        case "put":
            return PutOp(*name, random_value(rng))
        case "delete":
            return PutOp(*name, None)
        case "get":
            return GetOp(*name)
        case "search":
            return SearchOp((root, *labels(0)[:1]), random_filter(rng), limit=1000)
        case "query":
            return SearchOp((root,), random_filter(rng), limit=1000, query=random_value(rng)["text"])
    conditions = [MatchCondition("prefix", (root, *labels(0, [*LABELS, "*"])))]
    conditions += [MatchCondition("suffix", labels(1, [*LABELS, "*"])[:1])] * rng.randint(0, 1)
    return ListNamespacesOp(tuple(conditions), rng.choice([None, 1, 2]), rng.choice([3, 100]), rng.randint(0, 2))


def same(op, ours, theirs):
    """Equal, but for the differences that docs/store.md lists: order without a query, and timestamps."""
    if isinstance(op, GetOp):
        return (ours and ours.value) == (theirs and theirs.value)
    if not isinstance(op, SearchOp):
        return ours == theirs
    mine, reference = ({(hit.namespace, hit.key): hit for hit in hits} for hits in (ours, theirs))
    scores = [hit.score or 0 for hit in ours]
    return (
        mine.keys() == reference.keys()
        and scores == sorted(scores, reverse=True)
        and all(hit.value == reference[name].value for name, hit in mine.items())
        and all(abs((hit.score or 0) - (reference[name].score or 0)) < 1e-4 for name, hit in mine.items())
    )


async def compare_with_memory(state):
    rng, store = random.Random(state["seed"]), get_store()
    memory = InMemoryStore(index={"embed": letters, "dims": 26, "fields": ["text"]})
    answered = {"GetOp": 0, "SearchOp": 0, "ListNamespacesOp": 0, "PutOp": 0}
    for _ in range(120):
        ops = [random_op(rng, f"seed{state['seed']}") for _ in range(rng.randint(1, 4))]
        # InMemoryStore lists namespaces that were emptied or only read, also earlier in the same batch.
        ops.sort(key=lambda op: not isinstance(op, ListNamespacesOp))
        for namespace in [namespace for namespace, items in memory._data.items() if not items]:
            del memory._data[namespace]
        for op, ours, theirs in zip(ops, await store.abatch(ops), memory.batch(ops), strict=True):
            assert same(op, ours, theirs), f"{op}: Cairn gave {ours}, InMemoryStore {theirs}"
            answered[type(op).__name__] += bool(ours)
    return {"result": answered}


compare = single(compare_with_memory).compile()
