"""Measures Cairn, its peers and the in-process floors, and prints the tables. See docs/performance.md."""

import argparse
import signal
import sys
import time
from pathlib import Path

from comparison import conditions, report
from comparison.contenders import CONTENDERS, PEERS
from comparison.measuring import CHAT, WORKLOADS
from comparison.results import Results
from harness import ROOT


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__)
    for name, choices in (("--servers", list(CONTENDERS)), ("--workloads", WORKLOADS)):
        parser.add_argument(name, nargs="+", choices=choices, default=choices, metavar="NAME", help=" ".join(choices))
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--duration", type=float, default=1, help="seconds of a timed loop; default: %(default)s")
    parser.add_argument("--results", type=Path, default=ROOT / "bench" / "results", help="default: bench/results")
    parser.add_argument("--full", action="store_true", help="repeat the peers' conversations in every round")
    parser.add_argument("--resume", action="store_true", help="measure only what has no result yet")
    parser.add_argument("--publish", action="store_true", help="write the figures into docs/ and the README")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.duration <= 0:
        parser.error("--rounds and --duration must be above 0")
    return arguments


def take(results: Results, number: int, server: str, workloads: list[str], duration: float) -> None:
    """Saves a result for every workload, so that a server which breaks ends only its own turn."""
    taken_on, log = {"conditions": conditions.describe(duration)}, results.folder / f"{server}.log"
    began, left, cause = time.monotonic(), list(workloads), "the measuring program ended early"
    try:
        for result in CONTENDERS[server].measure(workloads, duration, log):
            results.save(number, server, result | taken_on)
            left.remove(result["workload"])
            outcome = "" if result["ok"] else f" FAILED: {result['error']}"
            print(f"round {number}, {server}, {time.monotonic() - began:.0f} s: {result['workload']}{outcome}")
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".replace(f"{ROOT}/", "")
    for workload in left:
        results.save(number, server, {"workload": workload, "ok": False, "error": cause} | taken_on)
        print(f"round {number}, {server}: {workload} FAILED: {cause}")


def main() -> None:
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = Results(arguments.results.resolve(), range(1, arguments.rounds + 1))
    results.folder.mkdir(parents=True, exist_ok=True)
    plan = []
    for number in results.rounds:
        for server in filter(arguments.servers.__contains__, CONTENDERS):
            chosen = filter(arguments.workloads.__contains__, CONTENDERS[server].workloads)
            paths = {workload: results.path(number, server, workload) for workload in chosen}
            if not arguments.resume:
                for path in paths.values():
                    path.unlink(missing_ok=True)
            skipped = CHAT if server in PEERS and number > 1 and not arguments.full else ()
            if missing := [name for name, path in paths.items() if not path.exists() and name not in skipped]:
                CONTENDERS[server].install()
                plan.append((number, server, missing))
    for number, server, workloads in plan:
        take(results, number, server, workloads, arguments.duration)
    print("", *report.sections(results).values(), sep="\n\n")
    if arguments.publish:
        report.publish(results)


main()
