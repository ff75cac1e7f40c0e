"""Reading YAML as people write it, within limits.

Scalars stay text until an option's type is known. YAML's own guesses make `1e-4` a string, `010` eight
and a task named `no` false.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml

from crl_lab.errors import CrlError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
_MERGE = "tag:yaml.org,2002:merge"
_UNQUOTED = "!unquoted"
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep; no option needs more than 5"


class Unquoted(str):
    """Text that was written without quotes, on that `line`, and so may stand for a number, true or false."""

    line = 0


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in ("tag:yaml.org,2002:null", _MERGE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    } | {None: [(_UNQUOTED, re.compile(""))]}

    def construct_unquoted(self, node: yaml.Node) -> Unquoted:
        text = Unquoted(node.value)
        text.line = node.start_mark.line + 1
        return text


_TextLoader.add_constructor(_UNQUOTED, _TextLoader.construct_unquoted)


def read_yaml(path: Path, first_key: str = "preset") -> dict[str, Any]:
    """Return the mapping in a file, with its keys as they were written."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CrlError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_BYTES:
        raise CrlError(f"{path} is larger than 1 MB, the limit for a configuration. Is it the right file?")
    settings = parse_yaml(content, str(path))
    if not isinstance(settings, dict):
        problem = "is empty" if settings is None else "does not hold `key: value` lines"
        raise CrlError(f"{path} {problem}. Start it with a line such as `{first_key}: minigrid-expansion`.")
    return settings


def parse_yaml(content: str | bytes, origin: str) -> Any:
    try:
        loader = _TextLoader(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        hint = ". Indent with spaces, not tabs" if "'\\t'" in problem else ""
        if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
            hint += ". The text has non-breaking spaces; replace them with ordinary ones"
        raise CrlError(f"{origin}{line}: not valid YAML: {problem}{hint}") from error
    except yaml.reader.ReaderError as error:
        raise CrlError(
            f"{origin} is not UTF-8 text (position {error.position}). Save it as UTF-8."
        ) from error
    except RecursionError as error:
        raise CrlError(f"{origin}: {_TOO_DEEP}") from error
    except (ValueError, LookupError) as error:
        raise CrlError(f"{origin}: {error}") from error


def _check_nodes(root: yaml.Node) -> None:
    """Visit the nodes with their aliases expanded, which must end before anything is built from them."""
    waiting = [(root, 0)]
    values = 1
    while waiting:
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if isinstance(node, yaml.ScalarNode):
            continue
        children = _checked_values(node) if isinstance(node, yaml.MappingNode) else node.value
        values += len(children)
        if values > MAX_VALUES:
            raise ValueError(f"it expands to more than {MAX_VALUES:,} values; use fewer aliases")
        waiting += [(child, depth + 1) for child in children]


def _checked_values(mapping: yaml.MappingNode) -> list[yaml.Node]:
    seen = set()
    for key, _ in mapping.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise ValueError(f"the key on line {line} is not a name")
        if key.value in seen:
            raise ValueError(f"key {key.value!r} appears again on line {line}; keep one")
        seen.add(key.value)
    return [value for _, value in mapping.value]


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise CrlError(
                f"--set {assignment[:80]!r} is not KEY=VALUE; write, for example, --set env.size=8"
            )
        overrides[key] = parse_yaml(value, f"--set {key}")
    return overrides
