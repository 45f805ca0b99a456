"""Marks what graphs print and log with the ids of their work, for the server's log."""

import contextlib
import contextvars
import io
import json
import logging
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO, cast

RECORD_MARK = "\x1e"
# Escaped, even this many characters fit in the longest line that the server takes.
MAX_LINE_LENGTH = 1 << 16


class _Work:
    def __init__(self, ids: dict[str, str]) -> None:
        self.ids = ids
        # Each thread's unfinished line, since print() writes a line in pieces.
        self.unfinished: dict[int, str] = {}


_work: contextvars.ContextVar[_Work | None] = contextvars.ContextVar("cairn_work", default=None)
# Reentrant, because a finalizer may print while a line is being written.
_writing = threading.RLock()
# A project may replace a stream by a wrapper of its buffer, which the stream would close if it were collected.
_streams: list[TextIO] = []


def _record(level: int, message: str, traceback: str | None = None) -> str:
    work = _work.get()
    return RECORD_MARK + json.dumps(
        {"level": level, "message": message, "traceback": traceback, "ids": work and work.ids}
    )


class _MarkingStream(io.TextIOWrapper):
    """A true text file, so that libraries find its buffer and its descriptor."""

    def write(self, text: str, /) -> int:
        work = _work.get()
        with _writing:
            if work is None or not isinstance(text, str) or text.startswith(RECORD_MARK):
                return super().write(text)
            *lines, rest = (work.unfinished.pop(threading.get_ident(), "") + text).split("\n")
            if len(rest) >= MAX_LINE_LENGTH:
                lines.append(rest)
            elif rest:
                work.unfinished[threading.get_ident()] = rest
            for line in lines:
                for start in range(0, len(line), MAX_LINE_LENGTH):
                    super().write(_record(logging.INFO, line[start : start + MAX_LINE_LENGTH]) + "\n")
        return len(text)


def _marking(stream: TextIO) -> TextIO:
    raw: Any = io.FileIO(stream.fileno(), "w", closefd=False)
    raw.name = stream.name
    marking: Any = _MarkingStream(raw, encoding="utf-8", errors="backslashreplace", write_through=True)
    marking.mode = "w"
    _streams.append(marking)
    return cast(TextIO, marking)


def _reset_lock() -> None:
    """A fork may copy it while another thread holds it."""
    global _writing
    _writing = threading.RLock()


def capture_prints() -> None:
    """Call it before the project is imported, whose log handlers keep the streams that they find."""
    sys.stdout, sys.stderr = _marking(sys.stdout), _marking(sys.stderr)
    os.register_at_fork(after_in_child=_reset_lock)


@contextlib.contextmanager
def log_context(args: Any) -> Iterator[None]:
    """Takes a call's arguments. The tasks and threads that it starts inherit their ids."""
    args = args if isinstance(args, dict) else {}
    thread_id = (args.get("config") or {}).get("configurable", {}).get("thread_id")
    work = _Work(args.get("log_ids") or ({"thread_id": thread_id} if isinstance(thread_id, str) else {}))
    _work.set(work)
    try:
        yield
    finally:
        with _writing:
            while work.unfinished:
                print(_record(logging.INFO, work.unfinished.popitem()[1]), file=sys.__stdout__)


class _RecordFormatter(logging.Formatter):
    """Writes a record as one marked line, which the server logs at the record's level."""

    def format(self, record: logging.LogRecord) -> str:
        trace = self.formatException(record.exc_info) if record.exc_info else record.stack_info
        return _record(record.levelno, f"{record.name}: {record.getMessage()}", trace)


def set_up_logging() -> None:
    if logging.root.handlers:
        return
    name = os.environ.get("LOG_LEVEL", "").strip().upper() or "INFO"
    level = logging.DEBUG if name == "TRACE" else getattr(logging, name, logging.INFO)
    handler = logging.StreamHandler()
    handler.setFormatter(_RecordFormatter())
    logging.basicConfig(level=level, handlers=[handler])
    if level == logging.INFO and not logging.getLogger("httpx").level:
        logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs every request
