"""From keys as users type them to the names of options, leaving alone what is for their own code."""

import re
from collections.abc import Mapping
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from crl_jax.options import canonical_key, spelled
from crl_lab.config.yaml_input import Unquoted
from crl_lab.errors import CrlError

KeyPath = tuple[str, ...]
_SECTIONS = ("method", "env", "learner")
_TRUTHS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_NUMBER = re.compile(r"[-+]?(\d[\d_]{0,30}\.?\d{0,30}|\.\d{1,30})(e[-+]?\d{1,3})?", re.IGNORECASE)


def split_key(key: Any, above: KeyPath = ()) -> KeyPath:
    """Return the path of a dotted key. Its parts are respelled as far as the name of an option."""
    path = above
    for part in str(key).split("."):
        path += (Unquoted(part.strip()) if _within_option(path) else canonical_key(part),)
    return path


def respell(value: Any, path: KeyPath, dotted: dict[KeyPath, Any]) -> Any:
    """Return a copy of the settings at `path` with their keys respelled, and move dotted keys into `dotted`.

    The values of options keep their keys, since only `spell_options` knows which are free-form. No list or
    mapping appears twice in the copy, so that an override changes only one place.
    """
    if _within_option(path):
        return _copy(value, lambda text: text, lambda key: key)
    if isinstance(value, list | tuple):
        return [respell(inner, (*path, str(index)), dotted) for index, inner in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    found: dict[str, Any] = {}
    for key, inner in value.items():
        own = split_key(key, path)
        is_dotted = len(own) > len(path) + 1
        if own in dotted if is_dotted else own[-1] in found:
            raise _repeated(key, own[-1])
        if is_dotted:
            dotted[own] = inner
        else:
            found[own[-1]] = respell(inner, own, dotted)
    return found


def spell_options(values: Mapping[Any, Any], options: type[BaseModel]) -> dict[str, Any]:
    """Return `values` under the names that `options` has for them, ready for it to validate.

    An option that is a mapping or may be anything keeps its keys as they were written. Where it declares no
    type, unquoted text that reads as a number, or as true or false, becomes one.
    """
    found: dict[str, Any] = {}
    first_keys: dict[str, Any] = {}
    for key, value in values.items():
        name = spelled(key, options.model_fields) or canonical_key(str(key))
        if getattr(first_keys.setdefault(name, key), "line", 0) and name in found and getattr(key, "line", 0):
            raise _repeated(key, name)
        field = options.model_fields.get(name)
        found[name] = _spell_value(value, field.annotation if field else str)
    return found


def _spell_value(value: Any, annotation: Any) -> Any:
    kinds = _kinds_in(annotation)
    if nested := next(
        (kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None
    ):
        if isinstance(value, list | tuple):
            return [_spell_value(inner, nested) for inner in value]
        if isinstance(value, Mapping) and dict not in kinds:
            return spell_options(value, nested)
    if {Any, object} & {*kinds} or annotation in (dict, list, tuple):
        return _copy(value, _typed, _typed_key)
    return _copy(value, str, lambda key: str(key) if isinstance(key, Unquoted) else key)


def _kinds_in(annotation: Any) -> list[Any]:
    """List the types that an annotation is made of."""
    if not (origin := get_origin(annotation)):
        return [annotation] if isinstance(annotation, type) else []
    return [origin, *(kind for argument in get_args(annotation) for kind in _kinds_in(argument))]


def _copy(value: Any, read_text: Any, read_key: Any) -> Any:
    if isinstance(value, dict):
        return {read_key(key): _copy(inner, read_text, read_key) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copy(inner, read_text, read_key) for inner in value)
    return read_text(value) if isinstance(value, Unquoted) else value


def _typed(text: str) -> Any:
    """Read unquoted text as what it looks like. `3e6` is a whole number, and `010` is ten."""
    lower = text.lower()
    if lower in _TRUTHS:
        return _TRUTHS[lower]
    if lower.lstrip("+-") in (".inf", ".nan"):
        return float(lower.replace(".", ""))
    if not _NUMBER.fullmatch(text):
        return str(text)
    digits = lower.replace("_", "")
    if digits.lstrip("+-").isdecimal():
        return int(digits)
    number = float(digits)
    return int(number) if "e" in digits and "." not in digits and number.is_integer() else number


def _typed_key(key: Any) -> Any:
    """A key such as `on` or `no` stays a word, but one that reads as a number is one."""
    if not isinstance(key, Unquoted):
        return key
    return _typed(key) if _NUMBER.fullmatch(key) or key.lower() in ("true", "false") else str(key)


def _within_option(path: KeyPath) -> bool:
    return any(part in _SECTIONS for part in path[:-1])


def _repeated(key: Any, name: str) -> CrlError:
    line = getattr(key, "line", 0)
    return CrlError(f"key {name!r} appears again{f' on line {line}' if line else ''}; keep one")
