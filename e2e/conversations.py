"""Conversations with the graphs of the `runs` project, for tests that disturb them and compare the outcome."""

from dataclasses import dataclass, field

from probed import Thread

BEGIN = {"input": {"topic": "one"}}
AGAIN = {"input": {"topic": "two"}}
GO_ON = {}
WITH_HISTORY = BEGIN | {"durability": "async"}


def resume(answer, **more):
    return {"command": {"resume": answer, **more}}


def answering(answers):
    def request(thread):
        ids = {item["value"]: item["id"] for item in thread.state()["interrupts"]}
        return resume({ids[question]: answer for question, answer in answers.items()})

    return request


def at_head(request):
    return lambda thread: {**request, "checkpoint_id": thread.state()["checkpoint"]["checkpoint_id"]}


def at_step(step, request):
    def pinned(thread):
        found = thread.server.client.threads.get_history(thread.id, metadata={"step": step})
        return {**request, "checkpoint_id": found[-1]["checkpoint"]["checkpoint_id"]}

    return pinned


NOTE = {"update": {"log": ["note"]}}
# Each has a graph, its requests, and the log that they leave when that graph is the root, if it is plain to see.
CONVERSATIONS = {
    "input": ("line", [BEGIN, AGAIN], "a b c a b c"),
    "resume and update": ("approvals", [BEGIN, resume("yes", **NOTE), resume("no")], "note first:yes pay second:no"),
    "resume at the head": (
        "approvals",
        [BEGIN, at_head(resume("yes", **NOTE)), at_head(resume("no"))],
        "note first:yes pay second:no",
    ),
    "two updates in one step": (
        "twice",
        [BEGIN, resume("yes", **NOTE), resume("no", update={"log": ["more"]})],
        "note more ask:yes:no",
    ),
    "two questions in a node": ("twice", [BEGIN, resume("yes"), resume("no")], "ask:yes:no"),
    "resume map": (
        "parallel",
        [BEGIN, answering({"left?0": "yes", "right?0": "ok"}), answering({"left?1": "no"})],
        "left:yes:no plain right:ok join",
    ),
    "one answer of two": ("parallel", [BEGIN, answering({"right?0": "ok"})], None),
    "interrupt_before": ("before", [BEGIN, GO_ON, GO_ON], "a b c"),
    "interrupt_after": ("after", [BEGIN, GO_ON, GO_ON], "a b c"),
    "update at a breakpoint": ("before", [BEGIN, {"command": NOTE}, at_head(GO_ON)], "a note b c"),
    "old checkpoint": ("line", [WITH_HISTORY, at_step(0, GO_ON), at_step(0, AGAIN)], "a b c"),
    "old question": ("approvals", [WITH_HISTORY, resume("yes"), at_step(0, resume("no"))], None),
    "two calls in a node": ("calls", [BEGIN], "a a"),
    "own memory": ("memory", [BEGIN, AGAIN], None),
    "tasks": ("asking_tasks", [BEGIN, resume("yes"), resume("no")], "a a a ask:yes b:no"),
    "tasks by id": (
        "asking_tasks",
        [BEGIN, answering({"ask?0": "yes"}), answering({"flow?0": "no"})],
        "a a a ask:yes b:no",
    ),
    "delta channel": (
        "delta",
        [{"input": {"log": ["in"]}}, resume("yes", **NOTE), {"input": {"log": ["in"]}}],
        "in note first:yes pay in",
    ),
}


@dataclass
class Turn:
    run: str
    writes: int
    outcome: dict = field(default_factory=dict)


@dataclass
class Talk:
    """One thread's way through a conversation. Each of its runs keeps its first `cut` writes."""

    case: tuple
    thread: Thread
    cut: int | None = None
    turns: list = field(default_factory=list)

    def start(self, number, **options):
        name, place, durability = self.case
        graph, requests, _ = CONVERSATIONS[name]
        request = requests[number](self.thread) if callable(requests[number]) else requests[number]
        graph += "_nested" * (place == "nested")
        return self.thread.start(graph, **{"durability": durability, **request, **options})

    def outcome(self, run):
        result = self.thread.join(run)
        state = self.thread.state()
        return {
            "error": result.get("__error__"),
            "values": state["values"],
            "next": state["next"],
            "questions": sorted(item["value"] for item in state["interrupts"]),
            "status": self.thread.status(),
        }


def undisturbed(server, case):
    talk = Talk(case, server.thread())
    for number in range(len(CONVERSATIONS[case[0]][1])):
        run = talk.start(number)
        outcome = talk.outcome(run)
        talk.turns.append(Turn(run, len(talk.thread.records(run)), outcome))
    return talk
