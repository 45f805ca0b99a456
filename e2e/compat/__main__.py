"""Plays the scenarios against Cairn and the official dev servers. docs/compatibility.md describes it."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx

import compat.scenarios  # noqa: F401
import contract
from compat import auth, listed, servers
from compat.differences import differences
from compat.player import SCENARIOS, Player

LANGUAGES = ["python", "js"]


def record(start, language):
    with start(language) as (url, folder), ThreadPoolExecutor(4) as pool:
        played = pool.map(lambda name: Player(name, url, folder).play(), SCENARIOS)
        document = httpx.get(f"{url}/openapi.json", timeout=60, trust_env=False)
        routes = list(contract.operations(document.json())) if document.is_success else []
        return {"scenarios": dict(zip(SCENARIOS, played, strict=True)), "routes": routes}


def recording(start, language, reuse):
    file = servers.INSTALLED / f"{start.__name__}-{language}.json"
    if start.__name__ not in reuse:
        servers.install(language)
        print(f"Playing {len(SCENARIOS)} scenarios against {start.__name__}, on {language}", flush=True)
        file.write_text(json.dumps(record(start, language)))
    return json.loads(file.read_text())


def complaints_about(language, reuse):
    official, cairn = (recording(start, language, reuse) for start in (servers.official, servers.cairn))
    lines, steps = [], 0
    for name in SCENARIOS:
        theirs, ours = official["scenarios"][name], cairn["scenarios"][name]
        for server, played in (("the official server", theirs), ("Cairn", ours)):
            if played["failure"]:
                yield f"{name} broke off on {server} for {language}: {played['failure']}"
        lines += differences(name, theirs, ours)
        steps += len(ours["steps"])
    report = servers.INSTALLED / f"differences-{language}.txt"
    report.write_text("".join(f"{line}\n" for line in lines))
    print(f"Compared {steps} answers on {language}. The differences are in {report}", flush=True)
    yield from listed.unexpected(language, lines)
    yield from listed.route_mistakes(official["routes"], cairn["routes"])


def main():
    parser = argparse.ArgumentParser(prog="python -m compat", description=__doc__)
    parser.add_argument("--language", choices=LANGUAGES, help="compare only this one")
    parser.add_argument("--reuse", nargs="+", choices=["official", "cairn"], default=[], help="take its last answers")
    parser.add_argument("--only", choices=["scenarios", "auth"], help="compare only this part")
    options = parser.parse_args()
    complaints = list(listed.unexplained())
    for language in [options.language] if options.language else LANGUAGES:
        if options.only != "auth":
            complaints += complaints_about(language, options.reuse)
        if options.only != "scenarios":
            complaints += auth.complaints_about(language, options.reuse)
    print("\n".join(complaints) or "Every difference is listed, every listed one occurs, and nothing leaks.")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
