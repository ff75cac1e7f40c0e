"""Finding the user's own files that a piece of code imports, without running any of them.

Import statements are read from the source, so those inside functions count too, as do the modules that only
a worker process will import.
"""

import ast
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

_OWN_PACKAGES = {"crl_jax", "crl_envs", "aacl_jax", "cde_jax", "crl_lab"}
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class SourceFile:
    """One of the user's modules, with the contents that this process runs."""

    name: str
    path: Path
    content: bytes

    @cached_property
    def tree(self) -> ast.Module | None:
        """The file's syntax tree, or None if it is compiled or does not parse."""
        with suppress(SyntaxError, ValueError):
            return ast.parse(self.content)
        return None

    @cached_property
    def digest(self) -> str:
        """A SHA-256 that line endings, comments and layout do not affect."""
        return hashlib.sha256(ast.unparse(self.tree).encode() if self.tree else self.content).hexdigest()

    @property
    def label(self) -> str:
        """The file's path within its package, which does not depend on where that is."""
        depth = self.name.count(".") + 1 + (self.path.stem == "__init__")
        return "/".join(self.path.parts[-depth:])

    def imports(self) -> Iterator[str]:
        """Yield the absolute names of what it may import. Some name attributes, and not modules."""
        package = self.name if self.path.stem == "__init__" else self.name.rpartition(".")[0]
        for node in ast.walk(self.tree) if self.tree else ():
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in node.names)
        for name in self.first_arguments("import_module", "__import__"):
            with suppress(ImportError):
                yield resolve_name(name, package)

    def first_arguments(self, *functions: str) -> Iterator[str]:
        """Yield the text that it passes first to functions or methods of those names."""
        for node in ast.walk(self.tree) if self.tree else ():
            match node:
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [ast.Constant(str(text)), *_]):
                    if name in functions:
                        yield text


@dataclass
class UserCode:
    """Some of the user's files with all that they import: more such `files`, and installed `packages`."""

    files: dict[Path, SourceFile] = field(default_factory=dict)
    packages: set[str] = field(default_factory=set)

    def add_file(self, file: SourceFile) -> None:
        """Add `file` and what it imports."""
        if file.path not in self.files:
            self.files[file.path] = file
            self.add_modules(file.imports())

    def add_modules(self, names: Iterable[str]) -> None:
        """Add the modules of those dotted names, their parent packages, and what they import."""
        for name in names:
            top = name.partition(".")[0]
            if not is_installed(top):
                for file in _files_of(name):
                    self.add_file(file)
            elif top not in _OWN_PACKAGES and top not in sys.stdlib_module_names:
                self.packages.add(top)


# For each file that this process has imported: which import it was, and the file as first seen after it.
_IMPORTED: dict[Path, tuple[object, SourceFile]] = {}


def source_file(name: str, path: Path) -> SourceFile:
    """Read a module's file. Once the module is imported, later edits of the file are not what runs."""
    path, module = path.resolve(), sys.modules.get(name)
    if module is None:
        return SourceFile(name, path, path.read_bytes())
    identity = getattr(module, "__spec__", None) or module  # Reloading a module gives it a new spec.
    if path not in _IMPORTED or _IMPORTED[path][0] is not identity:
        _IMPORTED[path] = identity, SourceFile(name, path, path.read_bytes())
    return _IMPORTED[path][1]


def is_installed(top: str) -> bool:
    """Whether a top-level module is Python's, crl-jax's, or a released package's, which has a version."""
    if top in _OWN_PACKAGES or top in sys.stdlib_module_names:
        return True
    spec = top_level_spec(top)
    places = [spec.origin] if spec and spec.origin else list((spec and spec.submodule_search_locations) or ())
    if not (places and all(_INSTALL_FOLDERS & set(Path(place).parts) for place in places)):
        return False
    return not any(map(_was_built_from_a_folder, distributions_of(top)))


def top_level_spec(top: str) -> ModuleSpec | None:
    """Return what `import top` would find."""
    with suppress(ImportError, ValueError):
        return find_spec(top)
    return None


@cache
def distributions_of(top: str) -> list[metadata.Distribution]:
    """Return the installed distributions that provide a top-level module."""
    with suppress(metadata.PackageNotFoundError):
        return [metadata.distribution(top)]
    return [metadata.distribution(name) for name in _providers().get(top, ())]


@cache
def _providers() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def _was_built_from_a_folder(distribution: metadata.Distribution) -> bool:
    """After `pip install .`, users change their code without changing its version."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    # conda's packages name the folder that they were built in, too.
    by_conda = "conda" in (distribution.read_text("INSTALLER") or "")
    return bool({"dir_info", "vcs_info"} & origin.keys()) and not by_conda


def _files_of(name: str) -> Iterator[SourceFile]:
    parts = name.split(".")
    if parts[0] == "__main__":  # A script has no spec, and a notebook no file.
        script = Path(getattr(sys.modules["__main__"], "__file__", ""))
        yield from [source_file("__main__", script)] if script.is_file() else []
        return
    spec = top_level_spec(parts[0])
    for depth in range(1, len(parts) + 1):
        if spec is None:
            return
        if spec.origin and Path(spec.origin).is_file():
            yield source_file(".".join(parts[:depth]), Path(spec.origin))
        folders = list(spec.submodule_search_locations or ())
        # `find_spec` would import the parent package to find a submodule.
        spec = PathFinder.find_spec(parts[depth], folders) if depth < len(parts) else None
