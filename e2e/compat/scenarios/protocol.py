from compat.player import scenario

CHANNELS = ["values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom"]


def ends_run(event):
    params = event["data"].get("params", {})
    at_root = event["event"] == "lifecycle" and not params["namespace"]
    return at_root and params["data"]["event"] in ("completed", "failed", "interrupted")


def command(p, step, thread, method, **params):
    return p.post(step, f"{thread}/commands", id=1, method=method, params=params)


def watch(p, step, graph, channels, given=None, **narrowing):
    """Runs a graph on a new thread, and records one subscription to it."""
    thread = p.thread(step)
    with p.listen(
        step, "POST", f"{thread}/stream/events", {"channels": [*channels, "lifecycle"], **narrowing}
    ) as events:
        command(p, None, thread, "run.start", assistant_id=graph, input=given or {"log": ["in"]})
        events.until(ends_run)
    return thread


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}


@scenario
def protocol_channels(p):
    for channel in ("values", "updates", "checkpoints", "tasks", "custom"):
        watch(p, channel, "steps", [channel])
    watch(p, "named-custom", "custom", ["custom"], saying("hi"))
    watch(p, "failure", "fail", ["values"])


@scenario
def protocol_messages(p):
    watch(p, "text", "agent", ["messages"], saying("hi"))
    watch(p, "tool-call", "agent", ["messages"], saying("call shout hi"))
    watch(p, "tools", "agent", ["tools"], saying("call shout hi"))
    watch(p, "values", "agent", ["values"], saying("hi"))


@scenario
def protocol_subgraphs(p):
    thread = watch(p, "all", "nested", ["updates"])
    command(p, "tree", thread, "agent.getTree")
    watch(p, "root-only", "nested", ["updates"], namespaces=[[]], depth=0)
    watch(p, "pause", "shallow_ask", ["input"])


@scenario
def protocol_interrupts(p):
    for answer in ("respond", "start"):
        thread = f"/threads/{p.id(answer)}"
        command(p, f"{answer}-first", thread, "run.start", assistant_id="ask", input={"log": ["in"]})
        p.settle(thread)
        asked = p.get(None, f"{thread}/state")["tasks"][0]["interrupts"][0]["id"]
        subscription = {"channels": ["values", "input", "lifecycle"]}
        with p.listen(f"{answer}-events", "POST", f"{thread}/stream/events", subscription) as events:
            events.until(ends_run)
            if answer == "respond":
                command(p, "respond", thread, "input.respond", namespace=[], interrupt_id=asked, response="yes")
            else:
                command(p, "start", thread, "run.start", assistant_id="ask", input="yes")
            events.until(ends_run)
    thread = watch(p, "asked", "ask", [])
    p.settle(thread)
    command(p, "respond-unknown", thread, "input.respond", namespace=[], interrupt_id="f" * 32, response=1)


@scenario
def protocol_commands(p):
    thread = watch(p, "run", "steps", [])
    p.settle(thread)
    command(p, "state", thread, "state.get", namespace=[])
    command(p, "checkpoints", thread, "state.listCheckpoints", limit=1)
    command(p, "inject", thread, "input.inject", namespace=[], message={"role": "user", "content": "hi"})
    command(p, "reconnect", thread, "subscription.reconnect", run_id="x")
    command(p, "unknown", thread, "no.such")
    command(p, "no-assistant", thread, "run.start", input={})
    command(p, "unknown-assistant", thread, "run.start", assistant_id="nowhere", input={})
    p.post("no-command", f"{thread}/commands")
    for step, body in {"no-channels": {}, "unknown-channel": {"channels": ["x"]}}.items():
        with p.listen(step, "POST", f"{thread}/stream/events", body):
            pass
    checkpoint = p.get(None, f"{thread}/state")["parent_checkpoint"]["checkpoint_id"]
    command(p, "fork", thread, "state.fork", checkpoint_id=checkpoint)


@scenario
def protocol_socket(p):
    def reply(event):
        return event["event"] in ("success", "error")

    thread = p.thread()
    with p.socket("frames", f"{thread}/stream/events") as (frames, send):
        send(id=1, method="subscription.subscribe", params={"channels": ["values", "lifecycle"]})
        if not (subscribed := frames.until(reply)):
            return
        subscription = p.label(subscribed["data"]["result"]["subscription_id"], "subscription")
        command(p, None, thread, "run.start", assistant_id="steps", input={"log": ["in"]})
        end = frames.until(ends_run)["data"]["seq"]
        again = {"subscription_id": subscription, "channels": ["values"]}
        for number, params in ((2, again), (3, again | {"since": end})):
            send(id=number, method="subscription.reconnect", params=params)
            frames.until(reply)
        for number in (4, 5):
            send(id=number, method="subscription.unsubscribe", params={"subscription_id": subscription})
            frames.until(reply)
