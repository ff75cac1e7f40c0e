"""Users' own learners, methods, networks and environments, from the Python files that they name."""

import importlib
import inspect
import random
import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import flax.linen as nn
import numpy as np

from crl_envs import EnvOptions
from crl_jax.algorithm import Algorithm
from crl_jax.capabilities import USUAL
from crl_jax.names import canonical
from crl_jax.networks.torsos import BUILT_IN, NETWORKS
from crl_jax.recipe import MethodRecipe, Recipe, on_learner
from crl_lab.config.catalogue import ENVIRONMENTS, LEARNERS, METHODS
from crl_lab.config.registries import entry_modules, registered_ids
from crl_lab.config.user_code import SourceFile, UserCode, is_installed, source_file, top_level_spec
from crl_lab.errors import CrlError
from crl_lab.paths import local_path

_SEED = 0
# Each dictionary that a plugin may have, with where its entries go and what they must be.
_TABLES: dict[str, tuple[dict[str, Any], Callable[[Any], bool], str]] = {
    "LEARNERS": (LEARNERS, lambda x: _is_subclass(x, Algorithm), "a subclass of Algorithm"),
    "METHODS": (METHODS, lambda x: isinstance(x, MethodRecipe | Recipe), "a MethodRecipe or a Recipe"),
    "NETWORKS": (
        NETWORKS,
        lambda x: callable(x) and not isinstance(x, nn.Module),
        "a Flax module's class, or a function that makes the module without arguments",
    ),
    "ENVIRONMENTS": (ENVIRONMENTS, lambda x: _is_subclass(x, EnvOptions), "a subclass of EnvOptions"),
}
# A plugin's name wins over these, so that a new built-in one never breaks a user's file.
_BUILT_IN: dict[str, dict[str, Any]] = {"METHODS": dict(METHODS), "ENVIRONMENTS": dict(ENVIRONMENTS)}


class Plugin(NamedTuple):
    """A file that was run, with the names in its dictionaries and the environment ids that it registered."""

    source: SourceFile
    names: dict[str, set[str]]
    ids: set[tuple[str, str]]


_LOADED: dict[Path, Plugin] = {}


def loaded_plugins() -> list[Path]:
    """Return the files that this process has loaded as plugins."""
    return list(_LOADED)


def plugin_details() -> list[Plugin]:
    """Return what is known of each plugin that this process has loaded."""
    return list(_LOADED.values())


def load_plugin(path: str | PathLike[str]) -> None:
    """Run a file, once, and offer by name what its dictionaries hold.

    They are `METHODS`, `LEARNERS`, `NETWORKS` and `ENVIRONMENTS`, and a file may have any of them.
    The file can import the modules beside it, but an installed package of the same name comes first.

    Args:
        path: The Python file.

    Raises:
        CrlError: If it fails to run, or if an entry is of the wrong kind or has a name that is taken.
    """
    file = local_path(path).resolve()
    if file in _LOADED:
        return
    if file.suffix.lower() != ".py" or not file.is_file():
        raise CrlError(f"there is no Python file {path}. Check the path after --plugin.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # Workers inherit this path.
    importlib.invalidate_caches()
    before = registered_ids()
    source, names = _run(path, file)
    ids = {key for key, entry in registered_ids().items() if before.get(key) is not entry}
    _refuse_namesakes(path, file.parent, [name for key in ids for name in entry_modules(*key)])
    entries = {title: _new_entries(path, names, title) for title in _TABLES}
    learners = [*LEARNERS.values(), *entries["LEARNERS"].values()]
    entries["METHODS"] = {name: _recipe(path, name, x, learners) for name, x in entries["METHODS"].items()}
    for title, new in entries.items():
        _TABLES[title][0].update(new)
    UserCode().add_file(source)  # This notes its modules as they are now, before any later edit.
    _LOADED[file] = Plugin(source, {title: set(new) for title, new in entries.items()}, ids)


def _recipe(path: Any, name: str, entry: MethodRecipe | Recipe, learners: list[type[Algorithm]]) -> Recipe:
    """Give a method that knows no learner the first one that has what it needs, for when none is named."""
    if isinstance(entry, Recipe):
        return entry
    if not (fitting := [learner for learner in learners if entry.requires <= USUAL | learner.provides]):
        raise CrlError(f"{path}: no learner has all that METHODS[{name!r}] requires")
    # The learners' defaults for a built-in method of this name mean nothing to the one that replaces it.
    return on_learner(replace(entry, name=name, takes_defaults=name not in _BUILT_IN["METHODS"]), fitting[0])


def _run(path: Any, file: Path) -> tuple[SourceFile, dict[str, Any]]:
    """Run the file as a module that stays imported, which dataclasses and pickle rely on."""
    name, found = file.stem, top_level_spec(file.stem) if file.stem.isidentifier() else None
    if name in sys.modules or not (found and found.origin == str(file)):
        name = f"crl_plugin_{zlib.crc32(bytes(file)):08x}"
    spec = spec_from_file_location(name, file) or ModuleSpec(name, None, origin=str(file))
    module = sys.modules[name] = module_from_spec(spec)
    try:
        source = source_file(name, file)
        _refuse_namesakes(path, file.parent, source.imports())
        with _constant_seeds():
            exec(compile(source.content, file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        del sys.modules[name]
        if isinstance(error, CrlError):
            raise
        raise CrlError(f"{path} failed:\n{traceback.format_exc(limit=-2).rstrip()}") from None
    # Workers then get its classes as this process made them, and do not run the file again.
    cloudpickle.register_pickle_by_value(module)
    return source, vars(module)


@contextmanager
def _constant_seeds() -> Iterator[None]:
    """What a plugin draws as it loads, such as a maze, must be the same in every process and on resuming."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(_SEED)
    np.random.seed(_SEED)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _refuse_namesakes(path: Any, folder: Path, modules: Iterable[str]) -> None:
    """Python keeps one module of each name, so a plugin could silently get another plugin's neighbour."""
    for top in {name.partition(".")[0] for name in modules}:
        own, found = PathFinder.find_spec(top, [str(folder)]), top_level_spec(top)
        if not (own and found and own.origin and found.origin) or is_installed(top):
            continue
        if own.origin != found.origin and _contents(own) != _contents(found):
            raise CrlError(
                f"{path} uses the module {top}, but Python finds {found.origin} before {own.origin}. "
                "Rename one of the two."
            )


def _contents(spec: ModuleSpec) -> list[bytes]:
    folders = spec.submodule_search_locations or ()
    files = [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
    return [file.read_bytes() for file in files or [Path(str(spec.origin))] if file.is_file()]


def _is_subclass(entry: Any, base: type) -> bool:
    return isinstance(entry, type) and issubclass(entry, base)


def _new_entries(path: Any, names: dict[str, Any], title: str) -> dict[str, Any]:
    (known, fits, kind), given = _TABLES[title], names.get(title, {})
    if not isinstance(given, dict):
        raise CrlError(f"{path}: {title} should be a dictionary from names to {kind}")
    # A plugin that imports our own dictionaries does not offer all that is in them.
    entries = {
        canonical(str(name)): x
        for name, x in given.items()
        if known.get(canonical(str(name))) is not x or x is None
    }
    for name, entry in entries.items():
        if not fits(entry):
            raise CrlError(f"{path}: {title}[{name!r}] should be {kind}")
        if title == "LEARNERS" and inspect.isabstract(entry):
            raise CrlError(
                f"{path}: {title}[{name!r}] must also define {', '.join(sorted(entry.__abstractmethods__))}"
            )
        is_free = name not in known or known[name] is _BUILT_IN.get(title, {}).get(name)
        if not is_free or (title == "NETWORKS" and name in (*BUILT_IN, "dense")):
            raise CrlError(f"{path}: the name {name!r} is taken; choose another")
    return entries
