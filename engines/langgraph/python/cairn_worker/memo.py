"""A cache with a limit on its size."""

import threading
from typing import Generic, TypeVar

T = TypeVar("T")

GENERATION_BYTES = 16 << 20
# What an entry takes besides its key's and its result's own bytes.
ENTRY_BYTES = 200


class Memo(Generic[T]):
    """Keeps two generations of entries, so a hit needs no bookkeeping. An entry unused for a generation is dropped."""

    def __init__(self, generation_bytes: int = GENERATION_BYTES) -> None:
        self._generation_bytes = generation_bytes
        self._young: dict[bytes, T] = {}
        self._old: dict[bytes, T] = {}
        self._young_bytes = 0
        self._adding = threading.Lock()

    def get(self, key: bytes) -> T | None:
        found = self._young.get(key)
        if found is None and (found := self._old.pop(key, None)) is not None:
            self.add(key, found)
        return found

    def add(self, key: bytes, result: T) -> None:
        """Assumes that a result is about as large as its key."""
        size = 2 * len(key) + ENTRY_BYTES
        # Never waits: a forked process may have inherited the lock, and a result can be worked out again.
        if not self._adding.acquire(blocking=False):
            return
        try:
            if self._young_bytes + size > self._generation_bytes:
                self._old, self._young, self._young_bytes = self._young, {}, 0
            self._young[key] = result
            self._young_bytes += size
        finally:
            self._adding.release()
