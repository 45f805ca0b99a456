"""A store that writes down its writes. Like some that are published, it takes al for a prefix of alice."""

import os

from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore


class OwnStore(InMemoryStore):
    def _filter_items(self, op):
        everything = super()._filter_items(op._replace(namespace_prefix=()))
        return [found for found in everything if ".".join(found[0].namespace).startswith(".".join(op.namespace_prefix))]

    async def abatch(self, ops):
        for op in ops:
            if isinstance(op, PutOp):
                note(op.key)
        return await super().abatch(ops)


def note(key):
    with open(os.environ["STORE_JOURNAL"], "a") as journal:
        print(key, os.getpid(), file=journal)
    if key == "crash":
        os._exit(1)


store = OwnStore()
