"""Imports the objects that langgraph.json refers to."""

import ast
import contextlib
import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from . import import_path
from .import_path import is_package
from .link import Json

# Folders on the import path only so that a file finds its neighbours. A root that the project named is preferred.
_guessed_roots: set[Path] = set()
_src_packages: list[Path] = []
_project = Path()
# Told which part is loading, so that the server can name it if the process dies or hangs.
on_part: list[Callable[[str], None]] = []


class LoadError(Exception):
    """What a key of langgraph.json refers to cannot be loaded."""


@contextlib.contextmanager
def part(key: str, reference: str) -> Iterator[None]:
    """Blames whatever goes wrong within it on a key of langgraph.json."""
    name = f"{key} ({reference})"
    for tell in on_part:
        tell(name)
    try:
        yield
    except BaseException as error:
        raise LoadError(name) from error


def extend_import_path(project: Path, import_dirs: Sequence[Path]) -> None:
    global _project
    _project = project
    import_path.extend(project, import_dirs)
    _src_packages.extend(filter(is_package, (folder / "src" for folder in (*import_dirs, project))))


def load(reference: Json) -> Any:
    module = _import_file(Path(reference["file"])) if "file" in reference else _import_module(reference["module"])
    found: Any = module
    for name in reference["attribute"].split("."):
        if not hasattr(found, name):
            public = ", ".join(key for key in vars(module) if not key.startswith("_"))
            raise LookupError(f"{module.__file__} has no attribute {reference['attribute']!r}; it has: {public}")
        found = getattr(found, name)
    return found


def fingerprint(folders: Sequence[Path], facts: Sequence[str]) -> str:
    """Changes when the code that renders a thread's state may have."""
    digest = hashlib.sha256("\0".join(facts).encode())
    for name, module in sorted(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or "site-packages" in file or not Path(file).is_file():
            continue
        if module is sys.modules["__main__"]:  # its file is langgraph.json
            continue
        if any(Path(file).is_relative_to(folder) for folder in folders):
            digest.update(name.encode() + Path(file).read_bytes())
    return digest.hexdigest()[:16]


def _import_module(name: str) -> ModuleType:
    _guess_roots(_src_packages, [name.partition(".")[0]])
    return importlib.import_module(name)


def _import_file(file: Path) -> ModuleType:
    """Prefers the name that other code would import the file by.

    Then its relative imports work, and its classes can be found again from a checkpoint.
    """
    dotted, levels = _imports_of(file)
    imported = list(dict.fromkeys(name.partition(".")[0] for name in dotted))
    _guess_roots([*_src_packages, _outermost_package(file).parent, file.parent], imported)
    names = [name for name in _names_for(file, imported) if _resolves_to(name, file)]
    # A relative import needs as many packages above the module as it has dots.
    if name := next((name for name in names if name.count(".") + (file.stem == "__init__") >= levels), None):
        return importlib.import_module(name)

    # Checkpoints record this name, so it must stay the same when the project is moved.
    name = f"cairn_graph_{hashlib.sha256(os.fsencode(os.path.relpath(file, _project))).hexdigest()[:8]}"
    if name in sys.modules:
        return sys.modules[name]
    # As a package, so that `from . import x` finds the file's neighbours.
    spec = importlib.util.spec_from_file_location(name, file, submodule_search_locations=[str(file.parent)])
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _imports_of(file: Path) -> tuple[list[str], int]:
    """Returns the dotted names that the file imports, and the most dots that a relative import of it has."""
    names, levels = [], 0
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [] if node.level else [f"{node.module}.{alias.name}" for alias in node.names]
            levels = max(levels, node.level)
    return names, levels


def _outermost_package(path: Path) -> Path:
    """Returns the path itself if it is in no package."""
    while is_package(path.parent):
        path = path.parent
    return path


def _guess_roots(folders: Sequence[Path], imported: Sequence[str]) -> None:
    """Puts folders on the import path, except a package whose modules the project imports by their full names.

    Otherwise src/redis would pass for the package redis with code that tries whether that is installed.
    """
    for folder in folders:
        bare = any(PathFinder.find_spec(name, [str(folder)]) and not _is_importable(name) for name in imported)
        qualified = is_package(folder) and _outermost_package(folder).name in imported
        if str(folder) not in sys.path and (bare or not (qualified or _would_hide_package(folder))):
            import_path.append(folder)
            _guessed_roots.add(folder)


def _would_hide_package(folder: Path) -> bool:
    """Tells whether a file in the folder has the name of a package that is needed and has no __init__.py.

    Such a package loses to a file anywhere on the path, as agent/ does to agent/agent.py, or google to google.py.
    """
    files = [file for file in folder.glob("*.py") if file.stem.isidentifier()]
    for name in {file.stem for file in files} - sys.modules.keys():
        places = [Path(place) for place in _folders_of(name)]
        if not places or is_package(places[0]):
            continue
        # `from agent import agent` more likely means a variable of that file.
        modules = {entry.stem for place in places for entry in place.iterdir()} - {name}
        taken = _taken_from(name, files)
        # If the folder's files do not import the name, a library still may.
        if taken & modules or (not taken and "site-packages" in places[0].parts):
            return True
    return False


def _taken_from(module: str, files: Sequence[Path]) -> set[str]:
    """Returns the names that the files import from a top-level module, with "" for the module itself."""
    dotted = []
    for file in files:
        with contextlib.suppress(SyntaxError):  # the project may never import this file
            dotted += [f"{name}.".split(".") for name in _imports_of(file)[0]]
    return {parts[1] for parts in dotted if parts[0] == module}


def _is_importable(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _names_for(file: Path, imported: Sequence[str]) -> Iterator[str]:
    """Yields the names that the file may have, beginning with those in a package that it imports from itself."""
    places = [([name], Path(folder)) for name in imported for folder in _folders_of(name)]
    roots = dict.fromkeys(Path(entry) for entry in sys.path if entry)
    ranked = sorted(roots, key=lambda root: (is_package(root), root in _guessed_roots, -len(root.parts)))
    for package, folder in (*places, *(([], root) for root in ranked)):
        if file.is_relative_to(folder):
            parts = [*package, *file.with_suffix("").relative_to(folder).parts]
            if parts[-1] == "__init__":
                parts.pop()
            if parts and not any("." in piece for piece in parts):
                yield ".".join(parts)


def _folders_of(package: str) -> Sequence[str]:
    if package in sys.modules:
        return list(vars(sys.modules[package]).get("__path__", ()))
    spec = importlib.util.find_spec(package)
    return list(spec.submodule_search_locations or ()) if spec else []


def _resolves_to(name: str, file: Path) -> bool:
    outermost, dot, _ = name.partition(".")
    if dot:
        return any(file.is_relative_to(folder) for folder in _folders_of(outermost))
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin == str(file)
