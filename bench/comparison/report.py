"""Turns results into Markdown, and puts it between the marks in the manual and the README."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from comparison import targets as t
from comparison.chart import chart, rounded
from comparison.contenders import AEGRAS, CONTENDERS, PEERS
from comparison.results import Results
from harness import ROOT

OF_RUNS = (t.ECHO, t.ECHO_P99, t.THROUGHPUT, t.ASYNC_STEP, t.SYNC_STEP, t.FIRST_TOKEN, t.TOKENS)
OF_CHAT = (t.EARLY_TURN, t.LATE_TURN, t.STATE, t.HISTORY, t.DISK, t.WAL)
COMPARED = ("floor", "cairn", *PEERS)
VARIANTS = ("floor", "cairn", "cairn-mongo", "floor-js", "cairn-js")
CHARTED = (t.ECHO, t.THROUGHPUT, t.ASYNC_STEP, t.LATE_TURN, t.TOKENS, t.DISK)


def table(head: Sequence[str], rows: Iterable[Sequence[str]], alignment: str = "---") -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    lines.insert(1, "|---|" + f"{alignment}|" * (len(head) - 1))
    return "\n".join(lines)


def cell(results: Results, figure: t.Figure, server: str) -> str:
    value, failed = figure.of(results, server), results.errors(server, figure.workload)
    if value is None:
        return "failed" if failed else ""
    return rounded(value) + (" (failed at times)" if failed else "")


def figures_table(results: Results, figures: Sequence[t.Figure], servers: Sequence[str]) -> str:
    rows = ([figure.label, *(cell(results, figure, server) for server in servers)] for figure in figures)
    head = ["", *(CONTENDERS[server].label for server in servers)]
    return table(head, (row for row in rows if any(row[1:])), "--:")


def verdict(results: Results, target: t.Target) -> list[str]:
    if results.errors("cairn", target.figure.workload):
        return ["failed", "**no**"]
    try:
        outcome, met = target.judge(results)
    except t.Unmeasured:
        return ["not measured", ""]
    return [outcome, "yes" if met else "**no**"]


def targets_table(results: Results) -> str:
    rows = (
        [re.sub(r",? (ms|MB|MiB)$", "", target.figure.label), target.wanted, *verdict(results, target)]
        for target in t.TARGETS
    )
    return table(["Work", "Target", "Cairn", "Met"], rows)


def failures(results: Results) -> str:
    lines = []
    for server, contender in CONTENDERS.items():
        for workload in contender.workloads:
            if errors := results.errors(server, workload):
                cause = " ".join(errors[0].replace("`", "'").split())[:160]
                rounds = f"{len(errors)} of {len(results.of(server, workload))} rounds"
                lines.append(f"- {contender.label} failed `{workload}` in {rounds}: `{cause}`")
    return "\n".join(lines)


def conditions(results: Results) -> str:
    every = (results.of(server, workload) for server, one in CONTENDERS.items() for workload in one.workloads)
    distinct = sorted({result["conditions"] for found in every for result in found})
    rounds = f"Medians of {len(results.rounds)} rounds." if len(results.rounds) > 1 else "One round."
    if len(results.rounds) > 1 and any(len(results.of(peer, "conversation")) == 1 for peer in PEERS):
        rounds += " The peers' conversations, and the reads of them, are of one round."
    if len(distinct) > 1:
        return "\n- ".join([f"{rounds} They mix these conditions:\n", *distinct])
    return " ".join([rounds, *distinct])


def sections(results: Results) -> dict[str, str]:
    compared = figures_table(results, (*OF_RUNS, *OF_CHAT, *t.REQUESTS, t.IDLE_TOTAL), COMPARED)
    return {
        "comparison": "\n\n".join(filter(None, (compared, conditions(results), failures(results)))),
        "targets": targets_table(results),
        "variants": figures_table(results, (*OF_RUNS, *t.AGENT_TURNS, *OF_CHAT, t.IDLE_TOTAL), VARIANTS),
    }


def headline(results: Results) -> str:
    return (
        f"- Against Aegra, in its better mode: {t.THROUGHPUT.lead(results, AEGRAS):.0f}× the runs a second, "
        f"the late turns of a 200-turn chat {t.LATE_TURN.lead(results, AEGRAS):.0f}× as fast, "
        f"and {t.DISK.lead(results, AEGRAS):.0f}× less disk for that chat.\n"
        f"- Against the same graph in process with nothing on disk: a step takes "
        f"{t.ASYNC_STEP.over_floor(results):.1f}× the time, and a late turn {t.LATE_TURN.over_floor(results):.1f}×. "
        "[Performance](docs/performance.md) has all the figures and the method."
    )


def fill(page: Path, parts: dict[str, str]) -> None:
    text = page.read_text()
    for name, part in parts.items():
        opening, closing = f"<!-- make bench: {name} -->", "<!-- end -->"
        before, _, rest = text.partition(opening)
        _, found, after = rest.partition(closing)
        assert found, f"{page} lacks {opening} or its {closing}"
        text = f"{before}{opening}\n{part}\n{closing}{after}"
    page.write_text(text)


def publish(results: Results) -> None:
    image = {"chart": "![Six of the figures below, as bars](performance.svg)"}
    fill(ROOT / "docs" / "performance.md", sections(results) | image)
    (ROOT / "docs" / "performance.svg").write_text(chart(results, CHARTED, COMPARED))
    try:
        fill(ROOT / "README.md", {"headline": headline(results)})
    except t.Unmeasured:
        print("The README is unchanged: its ratios need results of Cairn, Aegra and the floor.")
