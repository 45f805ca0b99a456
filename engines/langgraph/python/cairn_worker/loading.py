"""Imports the objects that langgraph.json refers to."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from .link import Json

# Folders on the import path only so that a file finds its neighbours. A root that the project named is preferred.
_guessed_roots: set[Path] = set()
_project = Path()


def extend_import_path(project: Path, import_dirs: Sequence[Path]) -> None:
    """Makes local dependencies importable as if they were installed."""
    global _project
    _project = project
    roots: list[Path] = []
    for folder in (*import_dirs, project):
        if (folder / "src").is_dir():
            roots.append(folder / "src")
        roots.append(folder)
    sys.path[:0] = dict.fromkeys(map(str, roots))
    # Last, because a package's neighbours are not the project's.
    sys.path.extend(str(folder.parent) for folder in import_dirs if _is_package(folder))


def load(reference: Json) -> Any:
    module = (
        _import_file(Path(reference["file"])) if "file" in reference else importlib.import_module(reference["module"])
    )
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
        if any(Path(file).is_relative_to(folder) for folder in folders):
            digest.update(name.encode() + Path(file).read_bytes())
    return digest.hexdigest()[:16]


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


def _import_file(file: Path) -> ModuleType:
    """Prefers the name that other code would import the file by.

    Then it runs once, its relative imports work, and its classes can be found again from a checkpoint.
    """
    top = file.parent
    while _is_package(top):
        top = top.parent
    for folder in (top, file.parent):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
            _guessed_roots.add(folder)

    containing = {Path(entry) for entry in sys.path if entry and file.is_relative_to(entry)}
    for root in sorted(containing, key=lambda root: (_is_package(root), root in _guessed_roots, -len(root.parts))):
        parts = file.with_suffix("").relative_to(root).parts
        name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
        if name and not any("." in part for part in parts) and _resolves_to(name, file):
            return importlib.import_module(name)

    # Checkpoints record this name, so it must stay the same when the project is moved.
    name = f"cairn_graph_{hashlib.sha256(os.fsencode(os.path.relpath(file, _project))).hexdigest()[:8]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _resolves_to(name: str, file: Path) -> bool:
    outermost = importlib.util.find_spec(name.partition(".")[0])
    if outermost is None:
        return False
    if "." not in name:
        return outermost.origin == str(file)
    return any(file.is_relative_to(folder) for folder in outermost.submodule_search_locations or ())
