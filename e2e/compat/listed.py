"""Holds the differences that were found against those that docs/compatibility.md lists."""

import re
import tomllib
from pathlib import Path

from harness import ROOT

MANUAL = ROOT / "docs" / "compatibility.md"
PATTERNS = tomllib.loads((Path(__file__).parent / "listed.toml").read_text())


def compiled(pattern):
    """`*` stands for any text, and `(a|b)` for either."""
    pieces = re.split(r"\((.*?)\)", pattern)
    choices = (piece.split("|") if index % 2 else [piece] for index, piece in enumerate(pieces))
    return re.compile("".join(f"(?:{'|'.join(map(re.escape, choice))})" for choice in choices).replace(r"\*", ".*"))


def rows_under(heading):
    """The cells of each table row in a section of the manual, without the tables' heads."""
    section = MANUAL.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.*) \|$(?!\n\|-)", section, re.MULTILINE)
    return [row.split(" | ") for row in rows]


def unexplained():
    """Complaints about differences that have patterns and no reason, or the reverse."""
    explained = {row[0] for row in rows_under("Differences") if row[-1].strip()}
    yield from (f"no reason in {MANUAL.name}: {title}" for title in sorted(PATTERNS.keys() - explained))
    yield from (f"no pattern in listed.toml: {title}" for title in sorted(explained - PATTERNS.keys()))


def unexpected(language, lines, patterns=PATTERNS):
    """Complaints about lines that no pattern matches, and patterns that match no line."""
    covered = set()
    for title, entry in patterns.items():
        for pattern in entry.get("both", []) + entry.get(language, []):
            matched = set(filter(compiled(pattern).fullmatch, lines))
            covered |= matched
            if not matched:
                yield f"no longer occurs on {language}: {title}: {pattern}"
    yield from (f"not listed for {language}: {line[:400]}" for line in lines if line not in covered)


def unnamed(route):
    """The route with one name for all its parameters."""
    return re.sub(r"\{\w+\}", "{id}", route)


def routes_in_manual():
    """Whether the route table says that Cairn serves it, for each route in it."""
    return {
        unnamed(f"{method} {path}"): not row[-1].startswith("No")
        for row in rows_under("Routes")
        for methods, path in re.findall(r"`([A-Z, ]+) (/\S*)`", row[0])
        for method in methods.split(", ")
    }


def route_mistakes(official, cairn):
    """Complaints about the route table, given the routes of two OpenAPI documents."""
    table = routes_in_manual()
    official, cairn = set(map(unnamed, official)), set(map(unnamed, cairn))
    yield from (f"not in the route table: {route}" for route in sorted(official - table.keys()))
    yield from (f"the route table is wrong about {route}" for route in table if table[route] != (route in cairn))
