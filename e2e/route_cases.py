"""One valid request for each route, aimed at Alice's data. test_route_walk.py fails on a route that has none.

Names in braces, in the path, the query or the body, stand for the ids of test_route_walk.make_world.
"""

from dataclasses import dataclass, field
from typing import Any

SECRET = "only-alice-knows"
# What a second user gets, unless a case has the JSON instead, or a function that checks it.
REFUSED, ANYTHING = object(), object()


@dataclass
class Case:
    # JSON, or a function that gives bytes.
    body: Any = None
    query: dict = field(default_factory=dict)
    bob_gets: Any = REFUSED
    # Other names for the path's parameters.
    ids: dict = field(default_factory=dict)
    # Afterwards Alice's data is no longer fit for the other cases.
    spends: bool = False
    public: bool = False
    admins_only: bool = False
    # For a request that even she is refused.
    alices_status: int | None = None


def archive(world):
    return world["archive"]


PUBLIC = Case(public=True, bob_gets=ANYTHING)
THEFT = {"metadata": {"owner": "bob", "taken": True}}
HERS = {"metadata": {"secret": SECRET}}
RUN = {"assistant_id": "agent", "input": {"notes": ["more"]}, "if_not_exists": "create"}
HER_ASSISTANT = {"assistant_id": "{assistant_id}", "input": {}}
YEARLY = {"schedule": "0 0 1 1 *", "enabled": False}
ITEM = {"namespace": ["memories"], "key": "note"}
WAITING = {"thread_id": "busy_thread_id", "run_id": "waiting_run_id"}
PLAIN = {"thread_id": "plain_thread_id"}
NEXT_CHECKPOINT = {"parent_checkpoint_id": "{plain_checkpoint_id}", "values": {}}
# Alice's assistant is "Untitled".
MCP_TOOLS = [
    Case({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, bob_gets=lambda reply: "Untitled" not in str(reply)),
    Case(
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "Untitled", "arguments": {}}},
        bob_gets=lambda reply: "error" in reply,
    ),
]

# A route may have a list of cases.
CASES = {
    "GET /": PUBLIC,
    "GET /ok": PUBLIC,
    "HEAD /ok": PUBLIC,
    "GET /ready": PUBLIC,
    "GET /info": PUBLIC,
    "GET /whoami": PUBLIC,
    "GET /openapi.json": PUBLIC,
    "GET /docs": PUBLIC,
    "GET /docs/{file}": PUBLIC,
    "GET /console": PUBLIC,
    "GET /console/*": PUBLIC,
    "GET /metrics": Case(admins_only=True),
    "GET /stats": Case(bob_gets=lambda stats: not any(stats["threads"].values()) and not stats["queue"]["scheduled"]),
    "GET /stats/storage": Case(bob_gets=lambda stats: stats["threads"] == 0),
    "POST /mcp": MCP_TOOLS,
    "POST /mcp/": MCP_TOOLS,
    # Assistants
    "POST /assistants": Case({"assistant_id": "{assistant_id}", "graph_id": "agent", "if_exists": "do_nothing"}),
    "POST /assistants/search": Case(HERS, bob_gets=[]),
    "POST /assistants/count": Case(HERS, bob_gets=0),
    "GET /assistants/{assistant_id}": Case(),
    "PATCH /assistants/{assistant_id}": Case(THEFT),
    "DELETE /assistants/{assistant_id}": Case(query={"delete_threads": True}, spends=True),
    "GET /assistants/{assistant_id}/graph": Case(),
    "GET /assistants/{assistant_id}/schemas": Case(),
    "GET /assistants/{assistant_id}/subgraphs": Case(),
    "GET /assistants/{assistant_id}/subgraphs/{namespace}": Case(),
    "POST /assistants/{assistant_id}/versions": Case({}),
    "POST /assistants/{assistant_id}/latest": Case({"version": 1}),
    # Threads
    "POST /threads": Case({"thread_id": "{thread_id}", "if_exists": "do_nothing"}),
    "POST /threads/search": [Case({}, bob_gets=[]), Case({"ids": ["{thread_id}"]}, bob_gets=[])],
    "POST /threads/count": Case({"values": {"notes": [SECRET]}}, bob_gets=0),
    "POST /threads/prune": Case({"thread_ids": ["{thread_id}"]}, bob_gets={"pruned_count": 0}, spends=True),
    "GET /threads/{thread_id}": Case(),
    "PATCH /threads/{thread_id}": Case(THEFT),
    "DELETE /threads/{thread_id}": Case(spends=True),
    "POST /threads/{thread_id}/copy": Case(),
    "GET /threads/{thread_id}/storage": Case(),
    "GET /threads/{thread_id}/stream": Case(),
    "GET /threads/{thread_id}/timeline": Case(),
    "POST /threads/{thread_id}/verify": Case({"load": True}),
    "POST /threads/{thread_id}/restore": Case({"checkpoint_id": "{checkpoint_id}"}),
    "GET /threads/{thread_id}/export": Case(),
    "POST /threads/import": [
        Case(archive, query={"thread_id": "{unused}"}, bob_gets=ANYTHING, spends=True),
        Case(archive, query={"thread_id": "{thread_id}"}, alices_status=409),
    ],
    # State
    "GET /threads/{thread_id}/state": Case(),
    "GET /threads/{thread_id}/state/{checkpoint_id}": Case(),
    "POST /threads/{thread_id}/state/checkpoint": Case({"checkpoint": {"checkpoint_id": "{checkpoint_id}"}}),
    "POST /threads/{thread_id}/state": Case({"values": {"notes": ["edited"]}}),
    "PATCH /threads/{thread_id}/state": Case(THEFT),
    "GET /threads/{thread_id}/history": Case(),
    "POST /threads/{thread_id}/history": Case({}),
    "GET /threads/{thread_id}/checkpoints": Case(ids=PLAIN),
    "GET /threads/{thread_id}/checkpoints/{checkpoint_id}": Case(ids=PLAIN | {"checkpoint_id": "plain_checkpoint_id"}),
    "POST /threads/{thread_id}/checkpoints": Case(NEXT_CHECKPOINT, ids=PLAIN, spends=True),
    "PUT /threads/{thread_id}/checkpoints/{checkpoint_id}": Case(
        NEXT_CHECKPOINT, ids=PLAIN | {"checkpoint_id": "unused"}, spends=True
    ),
    # Runs
    "POST /runs": Case(HER_ASSISTANT),
    "POST /runs/stream": Case(HER_ASSISTANT),
    "POST /runs/wait": Case(HER_ASSISTANT),
    "POST /runs/batch": [Case([RUN, HER_ASSISTANT]), Case([RUN, RUN | {"thread_id": "{thread_id}"}], spends=True)],
    "POST /runs/search": [Case({}, bob_gets=[]), Case({"run_id": "{run_id}"}, bob_gets=[])],
    "POST /runs/cancel": [
        Case({"thread_id": "{busy_thread_id}", "run_ids": ["{waiting_run_id}"]}, spends=True),
        Case({"status": "all"}, bob_gets=ANYTHING, spends=True),
    ],
    "GET /runs/{run_id}/stream": [Case(), Case(ids={"run_id": "stateless_run_id"})],
    "POST /threads/{thread_id}/runs": Case(RUN, spends=True),
    "POST /threads/{thread_id}/runs/stream": Case(RUN, spends=True),
    "POST /threads/{thread_id}/runs/wait": [
        Case(RUN),
        Case(RUN | {"multitask_strategy": "rollback"}, ids=WAITING, spends=True),
    ],
    "GET /threads/{thread_id}/runs": Case(),
    "GET /threads/{thread_id}/runs/{run_id}": Case(),
    "DELETE /threads/{thread_id}/runs/{run_id}": Case(spends=True),
    "GET /threads/{thread_id}/runs/{run_id}/join": Case(),
    "GET /threads/{thread_id}/runs/{run_id}/stream": Case(query={"cancel_on_disconnect": True}),
    "POST /threads/{thread_id}/runs/{run_id}/cancel": Case(ids=WAITING, spends=True),
    # The thread protocol, whose commands are in COMMANDS
    "POST /threads/{thread_id}/commands": Case(
        {"id": 1, "method": "state.get", "params": {}}, bob_gets=lambda reply: reply["type"] == "error"
    ),
    "POST /threads/{thread_id}/stream/events": Case({"channels": ["values"]}),
    "GET /threads/{thread_id}/stream/events": [],
    # Crons
    "POST /runs/crons": Case(HER_ASSISTANT | YEARLY),
    "POST /threads/{thread_id}/runs/crons": Case({"assistant_id": "agent"} | YEARLY),
    "POST /runs/crons/search": Case({}, bob_gets=[]),
    "POST /runs/crons/count": Case({}, bob_gets=0),
    "POST /runs/crons/preview": Case({"schedule": "0 0 1 1 *"}, bob_gets=ANYTHING),
    "GET /runs/crons/{cron_id}": Case(),
    "PATCH /runs/crons/{cron_id}": [Case(THEFT), Case({"input": {}})],
    "DELETE /runs/crons/{cron_id}": Case(spends=True),
    # The store, where Bob has names of his own
    "GET /store/items": [
        Case(query={"namespace": "memories", "key": "note"}, bob_gets=None),
        Case(query={"namespace": "{home}.memories", "key": "note"}, bob_gets=ANYTHING),
    ],
    "POST /store/items/search": [
        Case({}, bob_gets={"items": []}),
        Case({"namespace_prefix": ["{home}"]}, bob_gets=ANYTHING),
    ],
    "POST /store/namespaces": Case({}, bob_gets={"namespaces": []}),
    "PUT /store/items": Case(ITEM | {"value": {}}, bob_gets=ANYTHING, spends=True),
    "DELETE /store/items": Case(ITEM, bob_gets=ANYTHING, spends=True),
}

# Each goes over HTTP, where it can, and over the WebSocket, to a thread that waits for an answer.
COMMANDS = {
    "subscription.subscribe": {"channels": ["values"]},
    "state.get": {},
    "state.listCheckpoints": {},
    "agent.getTree": {},
    "input.respond": {"interrupt_id": "{interrupt_id}", "response": "yes"},
    "run.start": {"assistant_id": "agent", "input": {"do": "nothing"}},
    "state.fork": {"checkpoint_id": "{checkpoint_id}"},
}
