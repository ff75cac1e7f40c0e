"""What a run depends on besides its configuration: the user's code, packages, and a starting export."""

import ast
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from crl_jax.networks import NETWORKS
from crl_lab.config.catalogue import ENVIRONMENTS, METHODS, methods_in
from crl_lab.config.config import Config
from crl_lab.config.plugins import Plugin, plugin_details
from crl_lab.config.registries import entry_modules, find_ids, module_of, registration_digest
from crl_lab.config.sequence import environment_names, environments_of
from crl_lab.config.user_code import SourceFile, UserCode, distributions_of, is_installed
from crl_lab.errors import CrlError
from crl_lab.messages import notify
from crl_lab.storage.arrays import MANIFEST
from crl_lab.storage.changes import find_changes, history_notes, in_words
from crl_lab.storage.run_directory import RunDirectory

# Runs go on under any supported version of these. Another one changes rounding, and not the problem.
_NUMERICAL_PACKAGES = {"jax", "jaxlib", "flax", "optax", "orbax", "numpy", "chex", "jaxtyping", "pydantic"}


def describe_dependencies(config: Config) -> dict[str, Any]:
    """Return the entries of run.json that say what `config` would depend on if it were trained now."""
    method = UserCode()
    used: dict[str, set[Any]] = {
        "METHODS": set(methods_in(config.method["name"])),
        "LEARNERS": {config.learner.get("name")},
        "NETWORKS": {str(config.learner.get("network"))},
    }
    for plugin in plugin_details():
        if any(names & plugin.names[title] for title, names in used.items()):
            method.add_file(plugin.source)
    recipes = [METHODS[name].method or METHODS[name] for name in sorted(used["METHODS"])]
    parts: list[Any] = [
        config.recipe.learner,
        config.recipe.learner_options,
        *map(NETWORKS.get, used["NETWORKS"]),
    ]
    parts += [part for recipe in recipes for part in (recipe.build, recipe.options)]
    method.add_modules(module_of(part) for part in parts if part is not None)
    described = {"environment": _describe_environment(config), "method": _describe(method)}
    return {"dependencies": described, **_describe_start(config)}


def warn_of_changes(run: RunDirectory, config: Config) -> None:
    """Say so if `run`, which has `config`, is about to play on other code than it was trained on."""
    record = run.read_record()
    for note in history_notes(record, str(run.path)):
        notify(f"warning: {note}")
    try:
        now = {"dependencies": describe_dependencies(config)["dependencies"]}
    except CrlError as error:
        return notify(f"warning: {error}")
    if changes := find_changes(record, now):
        notify(
            f"warning: since {run.path} was trained, there was a change in {in_words(changes)}, "
            "so its figures may not repeat."
        )


def _describe_environment(config: Config) -> dict[str, dict[str, str]]:
    code, named = UserCode(), environment_names(config)
    for plugin in plugin_details():
        if plugin.names["ENVIRONMENTS"].intersection(named) or _alters_other_code(plugin):
            code.add_file(plugin.source)
    code.add_modules([module_of(ENVIRONMENTS[name]) for name in named])
    registrations = {}
    for library in filter(None, {own.simulator_package for own in environments_of(config).values()}):
        code.add_modules([library])
        names, followed = set(_ids_in(config.to_dict())), set[tuple[str, str]]()
        while new := {key for name in names for key in find_ids(library, name)} - followed:
            for key in sorted(new):
                _add_registration(code, *key)
            followed |= new
            # A user's environment may be built around another that it makes by its id.
            names |= {name for file in code.files.values() for name in file.first_arguments("make")}
        if library == "gymnasium":
            registrations = {f"the registration of {name}": registration_digest(name) for _, name in followed}
    _refuse_edited_modules(code)
    return _describe(code, registrations)


def _ids_in(settings: Any) -> Iterator[str]:
    """Yield `env.id`, and the id of each task or stage that has its own."""
    if isinstance(settings, dict):
        if name := settings.get("env", {}).get("id"):
            yield str(name)
        yield from _ids_in([settings.get(key) for key in ("tasks", "stages", "evaluation")])
    elif isinstance(settings, list):
        for inner in settings:
            yield from _ids_in(inner)


def _add_registration(code: UserCode, library: str, name: str) -> None:
    modules = entry_modules(library, name)
    code.add_modules(modules)
    is_released = all(is_installed(module.partition(".")[0]) for module in modules)
    for plugin in plugin_details():
        # A plugin that only imports a package registers all of that package's ids, without meaning any.
        if (library, name) in plugin.ids and (
            not is_released or any(name.encode() in file.content for file in _files_of(plugin))
        ):
            code.add_file(plugin.source)


def _alters_other_code(plugin: Plugin) -> bool:
    """Return whether a plugin may affect a run that does not use it, for example by patching a class."""
    offers_nothing = not (any(plugin.names.values()) or plugin.ids)
    files = _files_of(plugin) if offers_nothing else [plugin.source]
    for node in (node for file in files if file.tree for node in _run_on_import(file.tree)):
        match node:
            case ast.Attribute(ctx=ast.Store()) | ast.Call(ast.Name("setattr")):
                return True
            case ast.Expr(ast.Call(ast.Name("print"))):
                pass
            case ast.Subscript(ctx=ast.Store()) | ast.Expr(ast.Call()) if offers_nothing:
                return True
    return False


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
            yield child
            yield from _run_on_import(child)


def _files_of(plugin: Plugin) -> list[SourceFile]:
    code = UserCode()
    code.add_file(plugin.source)
    return list(code.files.values())


def _refuse_edited_modules(code: UserCode) -> None:
    """Refuse a module that was edited after its import, since new workers would run the edited file."""
    sent_by_value = {"__main__", *(plugin.source.name for plugin in plugin_details())}
    for file in code.files.values():
        if file.name in sent_by_value or not file.path.is_file():
            continue
        if replace(file, content=file.path.read_bytes()).digest != file.digest:
            raise CrlError(
                f"{file.path} was edited after this process imported it. "
                "Undo the edit, or start the program again."
            )


def _describe(code: UserCode, registrations: dict[str, str] | None = None) -> dict[str, dict[str, str]]:
    digests = dict(registrations or {})
    for file in code.files.values():
        digests[file.label if file.label not in digests else str(file.path)] = file.digest
    versions = {
        distribution.name.lower(): distribution.version
        for top in code.packages - _NUMERICAL_PACKAGES
        for distribution in distributions_of(top)
    }
    return {"code": dict(sorted(digests.items())), "packages": dict(sorted(versions.items()))}


def _describe_start(config: Config) -> dict[str, str]:
    """Return a digest of the export in `start_from`, if it is still there, from its manifest."""
    if config.start_from is None:
        return {}
    manifest = RunDirectory(Path(config.start_from).expanduser()).policy / MANIFEST
    return {"start_digest": hashlib.sha256(manifest.read_bytes()).hexdigest()} if manifest.is_file() else {}
