"""Makes the project's folders importable as if they were installed, and has each of their files run once."""

import importlib.abc
import importlib.metadata
import os
import sys
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


def is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def append(folder: Path) -> None:
    """At the end, as on the official server, so that the folder hides no installed package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def extend(project: Path, import_dirs: Sequence[Path]) -> None:
    own_packages: dict[str, list[str]] = {}
    for folder in (*import_dirs, project):
        src = folder / "src"
        roots = [src, folder] if src.is_dir() and not is_package(src) else [folder]
        for root in roots:
            append(root)
        own_packages |= {name: [str(src), str(folder)] for name in _installed_from(folder)}
    # Last, because a package's neighbours are not the project's.
    for folder in filter(is_package, import_dirs):
        append(folder.parent)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _ProjectFinder([project, *import_dirs], own_packages))


def _installed_from(folder: Path) -> set[str]:
    """Returns the top-level names that an installation of the folder's own distribution has copied."""
    try:
        manifest = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8-sig"))
        name = (manifest.get("project") or manifest["tool"]["poetry"])["name"]
        files = importlib.metadata.files(name) or ()
    except (OSError, ValueError, KeyError, importlib.metadata.PackageNotFoundError):
        return set()
    return {file.parts[0].removesuffix(".py") for file in files if file.suffix == ".py"}


class _ProjectFinder(importlib.abc.MetaPathFinder):
    """Departs from Python's own search in two cases, in each of which a module would otherwise exist twice.

    The project's source wins over a copy that `pip install .` has made of it. And a file that has two names, such as
    shop.graph and src.shop.graph, is one module.
    """

    def __init__(self, folders: Sequence[Path], own_packages: dict[str, list[str]]) -> None:
        self._folders = tuple(f"{folder}{os.sep}" for folder in folders)
        self._own_packages = own_packages
        self._names_by_file: defaultdict[str, set[str]] = defaultdict(set)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if target is not None or (path is not None and not any(map(self._is_own, path))):
            return None
        spec = PathFinder.find_spec(name, self._own_packages.get(name, path))
        if spec is None or spec.origin is None or not self._is_own(spec.origin):
            return None
        names = self._names_by_file[spec.origin]
        names.add(name)
        for other in names - {name}:
            if other in sys.modules:
                spec.loader = _Alias(other)
        return spec if name in self._own_packages or isinstance(spec.loader, _Alias) else None

    def _is_own(self, path: str) -> bool:
        return f"{path}{os.sep}".startswith(self._folders) and "site-packages" not in path


class _Alias(importlib.abc.Loader):
    def __init__(self, original: str) -> None:
        self._original = original

    def exec_module(self, module: ModuleType) -> None:
        # Submodules too. Importing one anew would replace what `from .graph import graph` has put in its package.
        for name, loaded in sys.modules.copy().items():
            if f"{name}.".startswith(f"{self._original}."):
                sys.modules[module.__name__ + name.removeprefix(self._original)] = loaded
