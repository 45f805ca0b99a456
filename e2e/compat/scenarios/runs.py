from compat.player import MISSING, scenario


def aftermath(p, step, thread):
    p.settle(thread)
    p.get(f"{step}-thread", thread)
    p.get(f"{step}-state", f"{thread}/state")


def statuses(p, step, thread):
    """Records how the thread's runs stand, the oldest first."""
    runs = sorted(p.get(None, f"{thread}/runs"), key=lambda run: run["created_at"])
    p.record(step, {"body": " ".join(run["status"] for run in runs)})


@scenario
def runs(p):
    thread = p.thread(topic="tea")
    run = p.start("create", thread, "steps", metadata={"team": "red"}, after_seconds=1)
    p.get("join", f"{run}/join")
    p.settle(thread)
    p.get("get", run)
    p.get("join-again", f"{run}/join")
    p.run("wait", thread, "steps", config={"tags": ["t"], "recursion_limit": 9}, durability="exit")
    aftermath(p, "wait", thread)
    p.get("list", f"{thread}/runs")
    p.get("list-page", f"{thread}/runs", limit=1, offset=1, select=["run_id", "status"])
    p.get("list-session", f"{thread}/runs", select=["langsmith_session_name"])
    p.get("list-priority", f"{thread}/runs", select=["priority", "refused_resume"])
    p.get("list-status", f"{thread}/runs", status="error")
    p.call("cancel-finished", "POST", f"{run}/cancel")
    p.delete("delete", run)
    p.get("get-deleted", run)
    made = f"/threads/{p.id('made')}"
    p.run("if-not-exists", made, "steps", if_not_exists="create", metadata={"team": "red"})
    p.settle(made)
    p.get("if-not-exists-thread", made)


@scenario
def settings(p):
    assistant = p.id("assistant")
    made = {"context": {"model": "big", "credential": "abc"}, "metadata": {"origin": "assistant"}}
    p.post(None, "/assistants", graph_id="settings", assistant_id=assistant, config={"tags": ["a"]}, **made)
    p.run("inherited", p.thread("one", topic="tea"), assistant, metadata={"team": "red"})
    p.run("context", p.thread("two"), assistant, context={"model": "huge"})
    p.run("configurable", p.thread("three"), "settings", config={"configurable": {"model": "huge"}})
    p.run("both", p.thread("four"), "settings", config={"configurable": {"a": 1}}, context={"model": "huge"})


@scenario
def stateless(p):
    p.run("wait", "", "steps")
    p.run("wait-failure", "", "fail")
    p.run("wait-interrupt", "", "ask")
    p.run("stream", "", "steps", "stream")
    run = p.start("create", "", "steps", on_completion="keep", stream_resumable=True, after_seconds=1)
    p.get("join", f"{run}/join")
    p.call("join-stream", "GET", run[run.index("/runs") :] + "/stream", headers={"Last-Event-ID": "-1"})
    batch = [{"assistant_id": graph, "input": {}, "after_seconds": 1} for graph in ("steps", "nested")]
    p.call("batch", "POST", "/runs/batch", batch)
    p.call("batch-empty", "POST", "/runs/batch", [])


@scenario
def interrupts(p):
    thread = p.thread()
    p.run("pause", thread, "ask")
    aftermath(p, "paused", thread)
    statuses(p, "paused-runs", thread)
    p.get("join-paused", f"{thread}/runs/{p.get(None, f'{thread}/runs')[0]['run_id']}/join")
    p.run("resume", thread, "ask", command={"resume": {"ok": True}, "update": {"note": "n"}})
    aftermath(p, "resumed", thread)
    p.run("goto", thread, "ask", command={"goto": "b"})
    p.run("send", thread, "ask", command={"goto": {"node": "b", "input": {"log": []}}})
    p.run(None, thread, "ask")
    p.run("resume-false", thread, "ask", command={"resume": False})


@scenario
def parallel_interrupts(p):
    thread = p.thread()
    p.run("pause", thread, "ask_both")
    aftermath(p, "paused", thread)
    tasks = p.get(None, f"{thread}/state")["tasks"]
    left, right = (task["interrupts"][0]["id"] for task in sorted(tasks, key=lambda task: task["name"]))
    p.run("resume-one", thread, "ask_both", command={"resume": {left: "L"}})
    aftermath(p, "half", thread)
    p.run("resume-other", thread, "ask_both", command={"resume": {right: "R"}})


@scenario
def breakpoints(p):
    thread = p.thread()
    p.run("before", thread, "steps", interrupt_before=["b"])
    aftermath(p, "before", thread)
    p.run("after", thread, "steps", "stream", input=None, interrupt_after="*", stream_mode=["values", "updates"])
    p.run("finish", thread, "steps", input=None)


@scenario
def subgraphs(p):
    thread = p.thread()
    p.run("pause", thread, "shallow_ask")
    aftermath(p, "paused", thread)
    p.get("state-subgraphs", f"{thread}/state", subgraphs=True)
    inner = p.get(None, f"{thread}/state")["tasks"][0]["checkpoint"]
    p.post("inner-state", f"{thread}/state/checkpoint", checkpoint=inner)
    p.post("inner-history", f"{thread}/history", checkpoint=inner, limit=10)
    p.post("inner-update", f"{thread}/state", checkpoint=inner, values={"note": "edit"}, as_node="a")
    p.run("resume", thread, "shallow_ask", command={"resume": "yes"})


@scenario
def failures(p):
    thread = p.thread()
    p.run("wait", thread, "fail")
    aftermath(p, "failed", thread)
    statuses(p, "failed-runs", thread)
    p.get("join", f"{thread}/runs/{p.get(None, f'{thread}/runs')[0]['run_id']}/join")
    p.run("mended", thread, "fail", input={"note": "mended"})
    aftermath(p, "mended", thread)
    p.run("recursion", p.thread("deep"), "steps", config={"recursion_limit": 1})
    p.run("no-input", p.thread("empty"), "steps", input=None)


@scenario
def run_errors(p):
    thread = p.thread()
    for how in ("", "wait", "stream"):
        p.run(f"{how or 'create'}-no-thread", f"/threads/{MISSING}", "steps", how)
        p.run(f"{how or 'create'}-no-assistant", thread, MISSING, how)
    p.run("unknown-graph", thread, "nowhere")
    p.post("assistant-absent", f"{thread}/runs")
    p.run("bad-mode", thread, "steps", stream_mode="x")
    p.run("bad-strategy", thread, "steps", multitask_strategy="x")
    p.run("bad-config", thread, "steps", config=[])
    run = f"{thread}/runs/{MISSING}"
    p.get("get", run)
    p.get("get-bad-id", f"{thread}/runs/x")
    p.get("join", f"{run}/join")
    with p.listen("join-stream", "GET", f"{run}/stream") as stream:
        stream.until()
    p.delete("delete", run)
    p.call("cancel", "POST", f"{run}/cancel")
    p.post("cancel-many-empty", "/runs/cancel")
    p.post("cancel-many-unknown", "/runs/cancel", thread_id=thread[9:], run_ids=[MISSING])


def multitask(p, strategy):
    thread = p.thread()
    first, release = p.hold(thread)
    p.get("busy-thread", thread)
    second = p.run("second", thread, "steps", "", multitask_strategy=strategy)
    if strategy == "enqueue":
        statuses(p, "queued", thread)
    if strategy in ("reject", "enqueue"):
        p.post("update-while-busy", f"{thread}/state", values={"note": "n"}, as_node="a")
        release()
    last = first if strategy == "reject" else f"{thread}/runs/{second['run_id']}"
    p.get("result", f"{last}/join")
    p.settle(thread)
    statuses(p, "runs", thread)


@scenario
def multitask_reject(p):
    multitask(p, "reject")


@scenario
def multitask_enqueue(p):
    multitask(p, "enqueue")


@scenario
def multitask_interrupt(p):
    multitask(p, "interrupt")


@scenario
def multitask_rollback(p):
    multitask(p, "rollback")


@scenario
def cancel(p):
    for action in ("interrupt", "rollback"):
        thread = p.thread(action)
        run, _ = p.hold(thread)
        with p.listen(f"{action}-stream", "GET", f"{run}/stream") as stream:
            p.call(action, "POST", f"{run}/cancel", params={"action": action, "wait": 1})
            stream.until()
        aftermath(p, action, thread)
        statuses(p, f"{action}-runs", thread)
        p.get(f"{action}-join", f"{run}/join")


@scenario
def cancel_pending(p):
    thread = p.thread()
    run = p.start(None, thread, "steps", after_seconds=600)
    p.call("one", "POST", f"{run}/cancel")
    statuses(p, "one-runs", thread)
    run = p.start(None, thread, "steps", after_seconds=600)
    p.post("many", "/runs/cancel", thread_id=thread[9:], run_ids=[run.rpartition("/")[2]])
    statuses(p, "many-runs", thread)
    p.get("thread", thread)
