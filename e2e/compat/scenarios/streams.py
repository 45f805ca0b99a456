from compat.player import scenario

HELLO = {"messages": [{"role": "user", "content": "hi"}]}


def stream(p, step, graph, mode, **options):
    return p.run(step, p.thread(step), graph, "stream", stream_mode=mode, **options)


@scenario
def stream_modes(p):
    p.run("default", p.thread(), "steps", "stream")
    for mode in ("values", "updates", "custom", "tasks", "checkpoints", "debug", "events"):
        stream(p, mode, "steps", mode)
    stream(p, "several", "steps", ["values", "updates", "custom"])


@scenario
def stream_messages(p):
    for mode in ("messages", "messages-tuple", "values"):
        stream(p, mode, "chat", mode, input=HELLO)
    for mode in ("messages", "messages-tuple", "updates", "tools"):
        stream(p, f"tool-{mode}", "tools", mode, input=HELLO)
    thread = p.thread()
    for step in (None, "second-turn-messages"):
        p.run(step, thread, "tools", "stream", stream_mode="messages", input=HELLO)
        p.settle(thread)
    stream(p, "agent", "agent", "messages-tuple", input={"messages": [{"role": "user", "content": "call shout hi"}]})


@scenario
def stream_subgraphs(p):
    stream(p, "hidden", "nested", ["updates", "custom"])
    for mode in ("values", "updates", "custom", "lifecycle"):
        stream(p, mode, "nested", mode, stream_subgraphs=True)
    for mode in ("messages", "messages-tuple"):
        stream(p, mode, "nested_chat", mode, stream_subgraphs=True, input=HELLO)
        stream(p, f"hidden-{mode}", "nested_chat", mode, input=HELLO)
    stream(p, "hidden-both-messages", "nested_chat", ["messages", "messages-tuple"], input=HELLO)
    stream(p, "checkpoints", "shallow_ask", "checkpoints", stream_subgraphs=True)
    stream(p, "pause", "shallow_ask", ["values", "updates"], stream_subgraphs=True)
    stream(p, "failure", "nested_fail", "updates", stream_subgraphs=True)


@scenario
def stream_outcomes(p):
    for mode in ("values", "updates", "tasks", "messages-tuple", "custom"):
        stream(p, f"pause-{mode}", "ask", mode)
    for mode in ("values", "tasks"):
        stream(p, f"failure-{mode}", "fail", mode)
    thread = p.thread()
    p.run("pause", thread, "ask", "stream", stream_mode=["values", "updates"])
    p.run("resume", thread, "ask", "stream", stream_mode=["values", "updates"], command={"resume": "yes"})


@scenario
def stream_joins(p):
    thread = p.thread()
    events = p.run("resumable", thread, "steps", "stream", stream_mode=["values", "updates"], stream_resumable=True)
    p.settle(thread)
    run = f"{thread}/runs/{events[0]['data']['run_id']}/stream"
    p.call("replay", "GET", run, headers={"Last-Event-ID": "-1"})
    p.call("after-id", "GET", run, headers={"Last-Event-ID": events[3]["id"]})
    p.call("one-mode", "GET", run, headers={"Last-Event-ID": "-1"}, params={"stream_mode": "updates"})
    with p.listen("finished", "GET", run) as joined:
        joined.until()
    unkept = p.start(None, p.thread("unkept"), "steps")
    p.get(None, f"{unkept}/join")
    with p.listen("not-resumable", "GET", f"{unkept}/stream", headers={"Last-Event-ID": "-1"}) as joined:
        joined.until()
    run, release = p.hold(p.thread("held"), stream_mode=["updates"], stream_resumable=True)
    with p.listen("live", "GET", f"{run}/stream", headers={"Last-Event-ID": "-1"}) as joined:
        joined.until(lambda event: event["event"] == "updates")
        release()
        joined.until()


@scenario
def thread_stream(p):
    def run_done(event):
        return event["event"] == "metadata" and event["data"].get("status") == "run_done"

    ends = {"run_modes": run_done, "lifecycle": run_done, "state_update": lambda event: "'c'" in str(event)}
    for mode, end in ends.items():
        thread = p.thread(mode)
        with p.listen(mode, "GET", f"{thread}/stream", params={"stream_modes": mode}) as events:
            p.start(None, thread, "steps", after_seconds=2)
            events.until(end)
