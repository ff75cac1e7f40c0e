"""Write the manual's references of options and commands from the source, and list the public API."""

import argparse
import ast
import inspect
import json
import pkgutil
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

import crl_lab
from crl_envs import EnvOptions
from crl_lab.cli.arguments import make_parser
from crl_lab.config.catalogue import learners_for, recipe_for, usual_learner
from crl_lab.sweeps.options import SlurmOptions, SweepOptions

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"
API_MARKER = re.compile(r"^<!-- api: ([\w.]+) -->$", re.MULTILINE)
_NOTICE = "<!-- `make docs` writes this page from the source. Edit the descriptions there. -->"
_TYPES = {"integer": "whole number", "number": "number", "string": "text", "boolean": "true or false"}
# pydantic gives a limit its own name if the field also has a validator, and otherwise JSON Schema's.
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_BOUNDS |= {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
# Users write these in another form than the one that is stored, and that the schema describes.
_WRITTEN_AS = {
    **dict.fromkeys(("method", "learner", "env", "env.map"), "name or mapping"),
    "slurm.gpus": "whole number or text",
    "slurm.time": "whole number or text",
    "slurm.memory": "text",
}

Model = type[BaseModel]

_OPTIONS_INTRODUCTION = """\
This page lists every key of a configuration and of a sweep file. You can set any of a run's options in
[a file or with `--set`](../guides/configuration.md).

**A preset and a scale replace many of these defaults.** [Presets and scales](presets.md) has their main
values, and a run's `config.yaml` has every value that it used. Where the default is "not set", the value
comes from the preset or the scale, or the description says what applies."""

_METHODS_INTRODUCTION = """\
Each table has the defaults on the method's usual learner. In a chain such as `ewc+cbp`, an option goes under
its method's name, as in `method.ewc.ewc_lambda`."""
_NOTES = {"env.map": "The defaults depend on the kind of map. [Flatland's rules](flatland.md#maps) has them."}


def description(model: Model, name: str) -> str:
    """Return an option's description. A field that only changes its default keeps its base class's."""
    fields = (getattr(base, "model_fields", {}).get(name) for base in model.__mro__)
    return next((" ".join(field.description.split()) for field in fields if field and field.description), "")


def _models_in(annotation: Any) -> Iterator[Model]:
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _with_nested(model: Model) -> Iterator[Model]:
    yield model
    for field in model.model_fields.values():
        for inner in _models_in(field.annotation):
            yield from _with_nested(inner)


def undescribed_options() -> list[str]:
    """List the options, in every model that users can configure, that have no description."""
    roots: list[Model] = [crl_lab.Config, SweepOptions, *crl_lab.ENVIRONMENTS.values()]
    roots += [learner.options_type for learner in crl_lab.LEARNERS.values()]
    roots += [x for recipe in crl_lab.METHODS.values() for x in (recipe.options, recipe.learner_options)]
    models = {inner for model in roots for inner in _with_nested(model)}
    return sorted(
        f"{m.__name__}.{name}" for m in models for name in m.model_fields if not description(m, name)
    )


def _number(value: float) -> str:
    return f"{int(value):,}" if value == int(value) and abs(value) < 1e13 else f"{value:g}"


def _values(schema: Mapping[str, Any]) -> str:
    """Say in words which values a JSON schema allows."""
    if "anyOf" in schema:
        shared = {key: value for key, value in schema.items() if key != "anyOf"}
        return " or ".join(_values(one | shared) for one in schema["anyOf"] if one.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{choice}`" for choice in schema.get("enum", [schema.get("const")]))
    if "prefixItems" in schema:
        return f"list of {len(schema['prefixItems'])} ({'; '.join(map(_values, schema['prefixItems']))})"
    if schema.get("type") == "array":
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        count = "" if not most else f" of {least:,} to {most:,}" if least else f" of up to {most:,}"
        return f"list{count} (each: {_values(schema['items'])})"
    kind = _TYPES.get(schema.get("type", ""), "mapping")
    bounds = {sign: _number(schema[key]) for key, sign in _BOUNDS.items() if key in schema}
    if bounds.keys() == {"≥", "≤"}:
        return f"{kind} from {bounds['≥']} to {bounds['≤']}"
    return " ".join([kind, " and ".join(f"{sign} {bound}" for sign, bound in bounds.items())]).strip()


def _default(model: Model, name: str) -> str:
    field = model.model_fields[name]
    value = None if field.is_required() else field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel):
        value = getattr(value, "kind", None)
    if value in (None, "", (None,), (), {}):
        return "not set"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * (lines[0].count(" | ") + 1) + "|", *lines[1:]])


def _options_table(model: Model, prefix: str, names: Iterable[str] | None = None) -> str:
    schemas = model.model_json_schema()["properties"]
    rows = []
    for name in model.model_fields if names is None else names:
        values = _WRITTEN_AS.get(prefix + name) or _values(schemas[name])
        rows.append([f"`{prefix}{name}`", values, _default(model, name), description(model, name)])
    return _table(["Option", "Values", "Default", "Meaning"], rows) if rows else "It has no options."


def _nested_tables(model: Model, prefix: str, level: str) -> Iterator[str]:
    """Yield a heading and a table for each mapping, or list of mappings, among a model's options."""
    schemas = model.model_json_schema()["properties"]
    for name, field in model.model_fields.items():
        for inner in _models_in(field.annotation):
            key = prefix + name + ".N" * _values(schemas[name]).startswith("list")
            yield f"{level} Options under `{key}`"
            yield from filter(None, [_NOTES.get(key), _options_table(inner, f"{key}.")])
            yield from _nested_tables(inner, f"{key}.", level)


def _learner_sections() -> Iterator[str]:
    for name, learner in crl_lab.LEARNERS.items():
        summary = inspect.cleandoc(learner.__doc__ or "").partition("\n\n")[0]
        yield from (f"### Learner `{name}`", summary, _options_table(learner.options_type, "learner."))


def _other_defaults(method: str) -> Iterator[str]:
    """Yield a sentence for each learner on which a method has other defaults than on its usual one."""
    usual = recipe_for(method).options
    for learner in learners_for(method):
        model = recipe_for(method, learner).options
        changed = [name for name in model.model_fields if _default(model, name) != _default(usual, name)]
        if changed:
            values = " and ".join(f"`{name}` is {_default(model, name)}" for name in changed)
            yield f"On `{learner}`, by default {values}."


def _method_sections() -> Iterator[str]:
    """Yield a section for each method. One with the same options as an earlier one links to that."""
    first_with: dict[str, str] = {}
    for name, recipe in crl_lab.METHODS.items():
        options = "\n\n".join([_options_table(recipe.options, "method."), *_other_defaults(name)])
        first = first_with.setdefault(options, name)
        yield f"### Method `{name}`"
        yield f"{recipe.help}. Its usual learner is `{usual_learner(name)}`."
        repeated = first != name and recipe.options.model_fields
        yield f"It has the same options as [`{first}`](#method-{first})." if repeated else options


def _environment_sections() -> Iterator[str]:
    yield "Every environment has these options, including one from a plugin."
    yield _options_table(EnvOptions, "env.")
    for name, model in crl_lab.ENVIRONMENTS.items():
        own = [
            key
            for key, field in model.model_fields.items()
            if key not in EnvOptions.model_fields or field.default != EnvOptions.model_fields[key].default
        ]
        yield from (f"### Environment `{name}`", f"{model.__doc__}.", _options_table(model, "env.", own))
        yield from _nested_tables(model, "env.", "####")


def options_page() -> str:
    """Return the reference of every option, as Markdown."""
    parts = [
        *("# Options", _NOTICE, _OPTIONS_INTRODUCTION),
        *("## Configuration", "In a key, N stands for a position in a list, counted from 0."),
        _options_table(crl_lab.Config, ""),
        *_nested_tables(crl_lab.Config, "", "###"),
        *("## Sweep files", _options_table(SweepOptions, "")),
        *("### Slurm jobs", str(SlurmOptions.__doc__), _options_table(SlurmOptions, "slurm.")),
        *("## Environments", *_environment_sections()),
        *("## Learners", *_learner_sections()),
        *("## Methods", _METHODS_INTRODUCTION, *_method_sections()),
    ]
    return "\n\n".join(parts) + "\n"


def commands() -> dict[str, argparse.ArgumentParser]:
    """Return the parser of each of `crl`'s commands, by the command's name."""
    (subparsers,) = (x for x in make_parser()._actions if isinstance(x, argparse._SubParsersAction))
    return dict(subparsers.choices)


def _argument(action: argparse.Action) -> str:
    value = str(action.metavar or "|".join(map(str, action.choices or [action.dest.upper()])))
    value = "" if action.nargs == 0 else value + " ..." * (action.nargs in ("+", "*"))
    return " ".join([*action.option_strings, value]).strip()


def command_line_page() -> str:
    """Return the reference of the `crl` command, as Markdown."""
    parts = [
        *("# The `crl` command", _NOTICE),
        "`crl COMMAND --help` prints the same descriptions, and `crl --version` prints the version.",
    ]
    for name, parser in commands().items():
        actions = [action for action in parser._actions if action.dest != "help"]
        actions.sort(key=lambda action: (not action.required, action.dest == "plugins"))
        usage = ["crl", name, *(_argument(action) for action in actions if action.required), "[FLAGS]"]
        rows = [[f"`{_argument(x)}`", (x.help or "")[:1].upper() + (x.help or "")[1:]] for x in actions]
        parts += [f"## `crl {name}`", str(parser.description), f"```text\n{' '.join(usage)}\n```"]
        parts.append(_table(["Argument", "Meaning"], rows))
    return "\n\n".join(parts) + "\n"


def public_objects(path: str) -> dict[str, Any]:
    """Return what a package exports, or else the one object at `path`, by dotted name."""
    found = pkgutil.resolve_name(path)
    if not inspect.ismodule(found):
        return {path: found}
    return {f"{path}.{name}": getattr(found, name) for name in sorted(found.__all__, key=str.lower)}


def constant_description(path: str) -> str:
    """Return the docstring that follows an exported constant's assignment, anywhere in its package."""
    package, _, name = path.rpartition(".")
    for file in sorted(Path(pkgutil.resolve_name(package).__file__).parent.rglob("*.py")):
        for first, second in pairwise(ast.parse(file.read_text("utf-8")).body):
            match first, second:
                case (
                    ast.Assign(targets=[ast.Name(id=found)]) | ast.AnnAssign(target=ast.Name(id=found)),
                    ast.Expr(value=ast.Constant(value=str(text))),
                ) if found == name:
                    return inspect.cleandoc(text)
    return ""


def _source_without_docstring(path: str, found: Any) -> Iterator[str]:
    """Read the source, because dataclasses and named tuples make up a `__doc__` when they have none."""
    (definition,) = ast.parse(inspect.getsource(found)).body
    assert isinstance(definition, ast.ClassDef | ast.FunctionDef)
    if not ast.get_docstring(definition):
        yield path
    if inspect.isclass(found):
        methods = [x.name for x in definition.body if isinstance(x, ast.FunctionDef) and x.name[0] != "_"]
        yield from (f"{path}.{name}" for name in methods if not inspect.getdoc(getattr(found, name)))


def undescribed_names() -> list[str]:
    """List the names in the API reference, and the public methods of its classes, that have no docstring."""
    missing: list[str] = []
    for marker in API_MARKER.findall((REFERENCE / "api.md").read_text("utf-8")):
        for path, found in public_objects(marker).items():
            if inspect.isclass(found) or inspect.isroutine(found):
                missing += _source_without_docstring(path, found)
            elif not (found.__doc__ if inspect.ismodule(found) else constant_description(path)):
                missing.append(path)
    return missing


PAGES = {REFERENCE / "options.md": options_page, REFERENCE / "command-line.md": command_line_page}

if __name__ == "__main__":
    for page, contents in PAGES.items():
        page.write_text(contents(), "utf-8")
