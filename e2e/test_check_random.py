"""`cairn check` finds exactly the threads that break when they go on with a randomly changed graph.

Each graph is served twice. Its second copy gets the declaration that the check suggests.
"""

import json
import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from check_support import check, copy_project
from harness import Server
from random_graphs import Version

FIRST = int(os.environ.get("CHECK_SEED", "100"))
MANY = range(FIRST, FIRST + int(os.environ.get("CHECK_SEEDS", "30")))
BATCH = 10
SUFFIXES = {"python": "py", "js": "ts"}
MENDABLE = {"rename", "drop_key", "move_key", "retype_key", "require_key"}
MAX_RUNS = 100


@dataclass
class Case:
    language: str
    seed: int
    declared: bool
    threads: list = field(default_factory=list)

    def __post_init__(self):
        self.id = f"{self.language}_{self.seed}" + "_declared" * self.declared
        self.old = Version(self.seed)
        self.new = self.old.changed()


@dataclass
class Thread:
    id: str
    # These are what the old code left.
    questions: dict
    answered: list
    effects: list
    keys: set
    waits: bool


def write_project(folder, cases, version, upgrades=None):
    copy_project("planned", folder)
    sources = {
        "python": "import json\nfrom planned import build, upgrade_for\n",
        "js": 'import { build, upgradeFor } from "./planned.ts";\n',
    }
    for case in cases:
        plan = json.dumps(getattr(case, version).plan())
        sources[case.language] += {
            "python": f"plan = json.loads({plan!r})\n{case.id}, up_{case.id} = build(plan), upgrade_for(plan)\n",
            "js": f"export const {case.id} = build({plan}), up_{case.id} = upgradeFor({plan});\n",
        }[case.language]
    for language, source in sources.items():
        (folder / f"graphs.{SUFFIXES[language]}").write_text(source)
    graphs = {case.id: f"./graphs.{SUFFIXES[case.language]}:{case.id}" for case in cases}
    config = {"dependencies": ["."], "graphs": graphs, "cairn": {"upgrades": upgrades or {}}}
    (folder / "langgraph.json").write_text(json.dumps(config))
    return folder / "langgraph.json"


def effects_of(server, thread_id):
    with open(server.env["EFFECTS"]) as lines:
        return [line.split()[1] for line in lines if line.startswith(thread_id)]


def run(server, case, thread_id, **request):
    """Returns the result, and the questions in it by their ids."""
    body = {"assistant_id": case.id, **request}
    result = server.http.post(f"/threads/{thread_id}/runs/wait", json=body).raise_for_status().json()
    return result, {asked["id"]: asked["value"] for asked in result.get("__interrupt__", ())}


def answering(questions):
    return {"command": {"resume": {id: f"to {text}" for id, text in questions.items()}}} if questions else {}


def leave_threads(server, case):
    """Leaves a thread at each question, at some breakpoints, and at the end. A copy goes on from each."""
    chance, thread_id = random.Random(case.seed), server.client.threads.create()["thread_id"]
    request, answered, effects = {"input": {"done": {}}}, [], []
    while True:
        breakpoints = {"interrupt_before": "*"} if chance.random() < 0.25 else {}
        result, _ = run(server, case, thread_id, **request, **breakpoints)
        assert "__error__" not in result, (case.id, result)
        state = server.client.threads.get_state(thread_id)
        questions = {asked["id"]: asked["value"] for asked in state["interrupts"]}
        effects = effects + effects_of(server, thread_id)
        keys = {key for key, value in state["values"].items() if value is not None}
        waits = server.client.threads.get(thread_id)["status"] == "interrupted"
        case.threads.append(Thread(thread_id, questions, answered, effects, keys, waits))
        if not waits:
            assert sorted(effects) == sorted(case.old.roles()), case.id
            return
        chosen = dict(chance.sample(sorted(questions.items(), key=lambda item: item[1]), min(len(questions), 1)))
        request, answered = answering(chosen), [*answered, *chosen.values()]
        thread_id = server.client.threads.copy(thread_id)["thread_id"]


def harm(server, case, thread):
    """Takes a thread to its end on the new code, and says what went wrong. It knows nothing of the check's rules."""
    earlier = len(effects_of(server, thread.id))
    answered, effects = (thread.answered, thread.effects) if thread.waits else ([], [])
    questions, request = thread.questions, answering(thread.questions) if thread.waits else {"input": {"done": {}}}
    for _ in range(MAX_RUNS):
        answered = [*answered, *questions.values()]
        result, questions = run(server, case, thread.id, **request)
        if "__error__" in result:
            return f"failed: {result['__error__']}"
        if again := set(questions.values()) & set(answered):
            return f"asked {again} again"
        if not questions:
            break
        request = answering(questions)
    effects, done = effects + effects_of(server, thread.id)[earlier:], result["done"]
    if repeated := [role for role, count in Counter(effects).items() if count > 1]:
        return f"repeated {repeated}"
    if skipped := (case.old.roles() & case.new.roles()) - set(effects):
        return f"skipped {skipped}"
    if lost := set(effects) - done.keys():
        return f"lost the work of {lost}"
    given = {answer for role, answers in done.items() for n, answer in enumerate(answers) if answer == f"to {role}?{n}"}
    if unheard := {f"to {text}" for text in answered} - given:
        return f"lost the answers {unheard}"
    wanted = {case.new.moved.get(key, key) for key in thread.keys} & case.new.keys.keys()
    if dropped := (wanted if case.declared else thread.keys) - result.keys():
        return f"dropped {dropped}"
    return None


def completed(case, suggested):
    """Fills in what only the author of a change knows: the function, and new names that the check did not guess."""
    names = {node.role: node.name for node in case.new.nodes()}
    renamed = {}
    for old, guess in suggested.get("renamed_nodes", {}).items():
        if (name := names.get(old.split(":")[-1])) is not None:
            renamed[old] = name
            if {kind for kind, _ in case.new.changes} <= MENDABLE:
                assert guess in (name, "NEW_NAME"), (case.id, case.new.changes, suggested)
    state = [f"./graphs.{SUFFIXES[case.language]}:up_{case.id}" for _ in suggested.get("state", ())]
    return {key: value for key, value in {"renamed_nodes": renamed, "state": state}.items() if value}


def compare(folder, seeds, languages):
    """Returns how many threads broke and how many did not, without and with a declaration."""
    cases = [Case(language, seed, declared) for language in languages for seed in seeds for declared in (False, True)]
    env = {"EFFECTS": folder / "effects"}
    env["EFFECTS"].touch()
    with Server(write_project(folder / "old", cases, "old"), env=env) as old:
        for case in cases:
            leave_threads(old, case)
        old.stop()

        # A renamed subgraph hides what has changed within it, so each round may suggest more.
        upgrades = {}
        for number in range(MAX_RUNS):
            config = write_project(folder / f"new{number}", cases, "new", upgrades)
            report = check(old, config, "--json", "--all").report
            suggested, before = (report["declaration"] or {"cairn": {"upgrades": {}}})["cairn"]["upgrades"], upgrades
            for case in cases:
                if case.declared and (added := completed(case, suggested.get(case.id, {}))):
                    has = upgrades.get(case.id, {})
                    renamed = has.get("renamed_nodes", {}) | added.get("renamed_nodes", {})
                    upgrades = upgrades | {case.id: added | has | {"renamed_nodes": renamed}}
            if upgrades == before:
                break

        found = {}
        for problem in report["problems"]:
            for id in problem["ids"]:
                found.setdefault(id, []).append(f"{problem['cause']} {problem['subgraph']}:{problem['name']}")
        assert report["unchecked"] == []
        wrong, counts = [], Counter()
        with Server(config, beside=old, env=env) as new:
            for case in cases:
                mended = case.declared and {kind for kind, _ in case.new.changes} <= MENDABLE
                for number, thread in enumerate(case.threads):
                    harmed = harm(new, case, thread)
                    counts[case.declared, bool(harmed)] += 1
                    if bool(harmed) != (thread.id in found) or (mended and harmed):
                        wrong.append(f"{case.id} #{number} {case.new.changes}: {harmed}, but {found.get(thread.id)}")
    assert not wrong, "\n".join(wrong)
    return counts


def test_a_few_seeds(tmp_path):
    counts = compare(tmp_path, [1, 5], SUFFIXES)
    assert counts[False, True] > counts[True, True] > 0 < counts[False, False]


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", MANY[::BATCH])
@pytest.mark.parametrize("language", SUFFIXES)
def test_many_seeds(tmp_path, language, first):
    print(compare(tmp_path, range(first, min(first + BATCH, MANY.stop)), [language]))
