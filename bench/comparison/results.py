"""The raw results: a file for each round, server and workload."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path

from comparison.measuring import Result


@dataclass
class Results:
    folder: Path
    rounds: range

    def path(self, number: int, server: str, workload: str) -> Path:
        return self.folder / f"round-{number}" / server / f"{workload}.json"

    def save(self, number: int, server: str, result: Result) -> None:
        path = self.path(number, server, result["workload"])
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(result) + "\n")
        unfinished.replace(path)

    def of(self, server: str, workload: str) -> list[Result]:
        paths = (self.path(number, server, workload) for number in self.rounds)
        return [json.loads(path.read_text()) for path in paths if path.exists()]

    def errors(self, server: str, workload: str) -> list[str]:
        return [result["error"] for result in self.of(server, workload) if not result["ok"]]

    def median(self, server: str, workload: str, field: str) -> float | None:
        """Over the rounds that passed."""
        values = [result[field] for result in self.of(server, workload) if result["ok"] and field in result]
        return statistics.median(values) if values else None
