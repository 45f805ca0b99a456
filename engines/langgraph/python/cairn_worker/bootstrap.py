"""Starts the worker from sources sent over its socket, so that nothing is installed or left on disk."""

import importlib.abc
import importlib.machinery
import importlib.util
import json
import socket
import sys
from types import ModuleType

SOCKET_FD = 3


class SentModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: object, **__: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self.sources:
            return None
        return importlib.util.spec_from_loader(name, self, is_package="." not in name)

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.sources[module.__name__], f"<{module.__name__}>", "exec"), module.__dict__)


def start() -> None:
    connection = socket.socket(fileno=SOCKET_FD)
    connection.setblocking(True)
    connection.set_inheritable(False)
    incoming = connection.makefile("rb", buffering=1 << 16)
    sys.meta_path.insert(0, SentModules(json.loads(incoming.readline())))
    importlib.import_module("cairn_worker.main").main(connection, incoming)


if __name__ == "__main__":
    start()
