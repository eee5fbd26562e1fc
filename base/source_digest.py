"""Compute the digest of a module's source and of the project sources that it imports."""

import hashlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

# Regular expressions, because parsing every imported file would slow the start of each command.
_FROM_IMPORT = re.compile(r"^from +([\w.]+) +import +(\([^)]*\)|(?:.*\\\n)*.*)", re.MULTILINE)
_PLAIN_IMPORT = re.compile(r"^import +(.*)", re.MULTILINE)


@cache
def compute_source_digest(module_name: str) -> str:
    """Return a digest of an imported module and its transitive module-level imports.

    Relative and absolute imports are followed within gen2emu and within the top-level package of
    `module_name`. The digest does not depend on where the files are installed.
    """
    root_packages = frozenset({"gen2emu", module_name.partition(".")[0]})
    visited_names, pending_names = {module_name}, [module_name]
    while pending_names:
        new_names = _find_imported_modules(pending_names.pop(), root_packages) - visited_names
        visited_names |= new_names
        pending_names += new_names
    sources = "".join(_read_source(name) for name in sorted(visited_names))
    return hashlib.sha256(sources.encode()).hexdigest()[:12]


@cache
def _find_source_path(module_name: str) -> Path | None:
    """Locate the source of `module_name` without importing it; None if it has no source file."""
    if module_file := getattr(sys.modules.get(module_name), "__file__", None):
        return Path(module_file) if module_file.endswith(".py") else None
    package_name, _, stem = module_name.rpartition(".")
    package_path = _find_source_path(package_name) if package_name else None
    if package_path is None or package_path.name != "__init__.py":
        return None
    candidates = (package_path.with_name(f"{stem}.py"), package_path.parent / stem / "__init__.py")
    return next((path for path in candidates if path.is_file()), None)


@cache
def _read_source(module_name: str) -> str:
    """Return the source of `module_name`, with the stub that lists a lazy package's imports."""
    path = _find_source_path(module_name)
    if path is None:
        return ""
    paths = [path, path.with_suffix(".pyi")] if path.name == "__init__.py" else [path]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths if path.is_file())


@cache
def _find_imported_modules(module_name: str, root_packages: frozenset[str]) -> set[str]:
    """Return the modules under `root_packages` that `module_name` imports at module level."""
    return {
        name
        for name in _iter_imported_names(module_name)
        if name.partition(".")[0] in root_packages and _find_source_path(name)
    }


def _iter_imported_names(module_name: str) -> Iterator[str]:
    source, path = _read_source(module_name), _find_source_path(module_name)
    is_package = path is not None and path.name == "__init__.py"
    package_name = module_name if is_package else module_name.rpartition(".")[0]
    for origin, names in _FROM_IMPORT.findall(source):
        origin = resolve_name(origin, package_name)
        yield origin
        yield from (f"{origin}.{name}" for name in re.findall(r"\w+", names))
    for names in _PLAIN_IMPORT.findall(source):
        yield from re.findall(r"[\w.]+", names)
