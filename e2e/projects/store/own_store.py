import contextlib

from langgraph.store.memory import InMemoryStore


class OwnStore(InMemoryStore):
    pass


@contextlib.asynccontextmanager
async def open_store():
    store = OwnStore()
    await store.aput(("own",), "seeded", {"by": "the project"})
    yield store
