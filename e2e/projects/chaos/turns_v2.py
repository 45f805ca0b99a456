"""The next release of `turns`. It has renamed three nodes, and its state is a model that requires a new field."""

import operator
from typing import Annotated, Any

from pydantic import BaseModel
from turns import build


class State(BaseModel):
    user: str
    turn: int
    currency: str
    upgrades: int = 0
    errand: str | None = None
    gate: str | None = None
    child: dict[str, Any] | None = None
    result: Any = None
    log: Annotated[list[str], operator.add] = []
    audits: Annotated[list[str], operator.add] = []

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    return state | {"currency": "EUR", "upgrades": state.get("upgrades", 0) + 1}


graph = build(State, {"think": "plan", "order": "place_order", "review": "confirm"})
