"""The figures that are reported, and what Cairn's should be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from comparison.contenders import AEGRAS, PEERS
from comparison.results import Results


@dataclass(frozen=True)
class Figure:
    label: str
    workload: str
    field: str

    @property
    def more_is_better(self) -> bool:
        return self.field.endswith("per_s")

    def of(self, results: Results, server: str) -> float | None:
        return results.median(server, self.workload, self.field)

    def lead(self, results: Results, rivals: Sequence[str]) -> float:
        """How many times better Cairn is than the best of those rivals that passed."""
        ours = known(self.of(results, "cairn"))
        theirs = [value for rival in rivals if (value := self.of(results, rival))]
        ratios = (ours / value if self.more_is_better else value / ours for value in theirs)
        return known(min(ratios, default=None))

    def over_floor(self, results: Results) -> float:
        return known(self.of(results, "cairn")) / known(self.of(results, "floor"))


class Unmeasured(Exception):
    pass


def known(value: float | None) -> float:
    if value is None:
        raise Unmeasured
    return value


ECHO = Figure("`echo` through `runs/wait`, p50 ms", "run-latency", "p50_ms")
ECHO_P99 = Figure("`echo` through `runs/wait`, p99 ms", "run-latency", "p99_ms")
THROUGHPUT = Figure("Runs/s, 32 clients", "run-throughput", "per_s")
ASYNC_STEP = Figure("A step, `async`, ms", "steps", "async_ms_per_step")
SYNC_STEP = Figure("A step, `sync`, ms", "steps", "sync_ms_per_step")
EARLY_TURN = Figure("Chat turns 1-20, ms", "conversation", "first20_p50_ms")
LATE_TURN = Figure("Chat turns 181-200, ms", "conversation", "last20_p50_ms")
STATE = Figure("State of 800 messages, ms", "state-read", "p50_ms")
HISTORY = Figure("History of 10 such states, ms", "history-read", "p50_ms")
FIRST_TOKEN = Figure("First token, ms", "stream", "first_token_p50_ms")
TOKENS = Figure("Tokens/s on one stream", "stream", "tokens_per_s")
REQUESTS = (
    Figure("Thread creates/s", "thread-create", "per_s"),
    Figure("Thread gets/s", "thread-get", "per_s"),
    Figure("Thread searches/s", "thread-search", "per_s"),
    Figure("Store puts/s", "store-put", "per_s"),
    Figure("Store gets/s", "store-get", "per_s"),
)
DISK = Figure("The chat on disk, MB", "conversation", "disk_mb")
WAL = Figure("The chat in the WAL, MB", "conversation", "wal_mb")
IDLE = Figure("Idle memory of the Go process, MiB", "idle", "own_mib")
IDLE_TOTAL = Figure("Idle memory with child processes, MiB", "idle", "total_mib")
AGENT_TURNS = (
    Figure("`create_agent` turns 1-20, ms", "agent", "first20_p50_ms"),
    Figure("`create_agent` turns 31-50, ms", "agent", "last20_p50_ms"),
)
COMMIT = Figure("One commit, ms", "commit", "p50_ms")


@dataclass
class Target:
    figure: Figure
    wanted: str
    # Gives the result in words and whether it meets the target, or raises Unmeasured.
    judge: Callable[[Results], tuple[str, bool]]


def near_floor(figure: Figure, wanted: str, holds: Callable[[float], bool]) -> Target:
    def judge(results: Results) -> tuple[str, bool]:
        ratio = figure.over_floor(results)
        return f"{ratio:.2f}× the floor", holds(ratio)

    return Target(figure, wanted, judge)


def ahead(figure: Figure, times: int, rivals: Sequence[str], than: str) -> Target:
    def judge(results: Results) -> tuple[str, bool]:
        lead = figure.lead(results, rivals)
        return f"{lead:.1f}×", lead >= times

    return Target(figure, f"{times}× {than}", judge)


def ahead_of_all(figure: Figure) -> Target:
    def judge(results: Results) -> tuple[str, bool]:
        over_aegra, over_all = figure.lead(results, AEGRAS), figure.lead(results, PEERS)
        return f"{over_aegra:.1f}× Aegra, {over_all:.2f}× the best peer", over_aegra >= 10 and over_all > 1

    return Target(figure, "10× Aegra, and ahead of every peer", judge)


def judge_sync_step(results: Results) -> tuple[str, bool]:
    extra = known(SYNC_STEP.of(results, "cairn")) - known(ASYNC_STEP.of(results, "floor"))
    commit = known(COMMIT.of(results, "floor"))
    return f"the floor plus {extra / commit:.1f} commits of {commit:.2f} ms", extra <= 3 * commit


def judge_idle_memory(results: Results) -> tuple[str, bool]:
    mebibytes = known(IDLE.of(results, "cairn"))
    return f"{mebibytes:.1f} MiB", mebibytes < 40


TARGETS = (
    near_floor(ECHO, "at most 3.5× the floor", lambda ratio: ratio <= 3.5),
    ahead_of_all(THROUGHPUT),
    near_floor(ASYNC_STEP, "at most 1.4× the floor", lambda ratio: ratio <= 1.4),
    Target(SYNC_STEP, "the floor plus at most 3 commits", judge_sync_step),
    near_floor(LATE_TURN, "below the floor", lambda ratio: ratio < 1),
    ahead(STATE, 10, PEERS, "faster than the best peer"),
    ahead(HISTORY, 4, PEERS, "faster than the best peer"),
    near_floor(TOKENS, "at least 0.6× the floor", lambda ratio: ratio >= 0.6),
    *map(ahead_of_all, REQUESTS),
    ahead(DISK, 40, AEGRAS, "less than Aegra"),
    ahead(WAL, 15, AEGRAS, "less than Aegra"),
    Target(IDLE, "under 40 MiB", judge_idle_memory),
)
