"""From a sweep file to its runs, and the compiled programs that they share."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, product
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from crl_jax.names import unknown_name
from crl_lab.catalogue import METHODS
from crl_lab.config import Config, short_key
from crl_lab.errors import CrlError
from crl_lab.resolve import is_file, load_config
from crl_lab.run_directory import RunDirectory, folder_name
from crl_lab.sweeps.options import SweepOptions, read_options
from crl_lab.validation import choose
from crl_lab.yaml_input import read_yaml

SweepSource = str | PathLike[str] | Mapping[str, Any]
_MOST_RUNS = 100_000
_LONGEST_FOLDER = 100


class Run(NamedTuple):
    """One seed of one point. Runs with the same `program` can train side by side."""

    path: Path
    point: Config
    seed: int
    program: int

    @property
    def directory(self) -> RunDirectory:
        return RunDirectory(self.path)

    @property
    def config(self) -> Config:
        return self.point.model_copy(update={"first_seed": self.seed})


@dataclass(frozen=True)
class Sweep:
    options: SweepOptions
    out: Path
    runs: list[Run]


def load_sweep(
    source: SweepSource,
    out: str | PathLike[str] | None = None,
    *,
    scale: str | None = None,
    seeds: int | None = None,
) -> Sweep:
    """Expand a sweep file, or a mapping with its keys, and check every run's configuration."""
    file = None if isinstance(source, Mapping) else Path(source)
    settings = dict(source) if isinstance(source, Mapping) else read_yaml(Path(source), "presets")
    given = {key: value for key, value in {"scale": scale, "seeds": seeds}.items() if value is not None}
    try:
        options = read_options({"name": file.stem if file else "sweep"} | settings | given)
        points = list(_points(options, file.parent if file else Path()))
        _refuse_repeats(points)
    except CrlError as error:
        raise CrlError(f"{file}: {error}" if file else str(error)) from None
    folder = Path(out or Path("runs", folder_name(f"{options.name[:60]}-{points[0][1].scale}"))).expanduser()
    runs, programs = list[Run](), dict[str, int]()
    for path, config in points:
        program = programs.setdefault(_static_part(config), len(programs))
        seed_list = range(options.first_seed, options.first_seed + options.seeds)
        runs += [Run(folder / path / f"seed-{seed}", config, seed, program) for seed in seed_list]
    return Sweep(options, folder, runs)


def _points(options: SweepOptions, beside: Path) -> Iterator[tuple[Path, Config]]:
    """Each one's folder, and its configuration with a single seed."""
    _refuse_above_limit(len(options.presets) * len(options.methods) * options.seeds)
    sources = [beside.absolute() / preset if is_file(preset) else preset for preset in options.presets]
    pairs = [
        (source, _own_method(source, options) if method is None else choose("method", method, METHODS))
        for source, method in product(sources, options.methods)
    ]
    methods = dict.fromkeys(method for _, method in pairs)
    for key in [*options.set, *options.grid]:
        if not any(has_option(method, key) for method in methods):
            raise CrlError(unknown_name("option", key, dict.fromkeys(chain(*map(_options_of, methods)))))
    sizes = {m: math.prod(len(x) for key, x in options.grid.items() if has_option(m, key)) for m in methods}
    _refuse_above_limit(options.seeds * sum(sizes[method] for _, method in pairs))
    for source, method in pairs:
        fixed, grid = applicable(method, options.set), applicable(method, options.grid)
        for values in product(*grid.values()):
            varied = dict(zip(grid, values, strict=True))
            choices: dict[str, Any] = {"scale": options.scale, "seeds": 1, "first_seed": options.first_seed}
            config = load_config(source, method=method, **choices, overrides=fixed | varied)
            label = ",".join(f"{short_key(key)}={_spelling(config, key, varied[key])}" for key in varied)
            origin = source.stem if isinstance(source, Path) else config.preset or source
            yield Path(*map(safe_folder, filter(None, [origin, method, label]))), config


def _refuse_above_limit(runs: int) -> None:
    if runs > _MOST_RUNS:
        raise CrlError(f"this sweep has more than {_MOST_RUNS:,} runs, which is the limit; split it")


def _own_method(source: str | Path, options: SweepOptions) -> str:
    first_point = options.set | {key: values[0] for key, values in options.grid.items()}
    needed = {key: x for key, x in first_point.items() if not key.startswith(("method.", "learner."))}
    return load_config(source, scale=options.scale, overrides=needed).method["name"]


def has_option(method: str, key: str) -> bool:
    """A method's or a learner's option applies to those that have it."""
    section, *names = key.split(".")
    return section not in ("method", "learner") or ".".join([section, *names[:1]]) in _options_of(method)


def applicable(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if has_option(method, key)}


def _options_of(method: str) -> list[str]:
    sections = {"method": METHODS[method].options, "learner": METHODS[method].learner_options}
    return [f"{section}.{name}" for section, options in sections.items() for name in options.model_fields]


def _spelling(config: Config, key: str, given: Any) -> str:
    """As resolved, so that `1e-3` and `0.001` give the same folder."""
    value: Any = config.to_dict()
    try:
        for part in key.split("."):
            value = value[int(part)] if isinstance(value, list) else value[part]
    except (LookupError, ValueError, TypeError):
        value = given
    if isinstance(value, list) and all(isinstance(x, int | str) for x in value):
        return "+".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value)


def safe_folder(text: str) -> str:
    """One folder's name, in any shell. A digest stands for whatever had to go."""
    if re.fullmatch(rf"\w[\w.=,+-]{{0,{_LONGEST_FOLDER}}}", text, re.ASCII):
        return text
    return f"{folder_name(text)[:40].strip('-')}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _refuse_repeats(points: list[tuple[Path, Config]]) -> None:
    seen: dict[str, Path] = {}
    for path, config in points:
        # Some file systems ignore letter case.
        for identity in (str(path).lower(), config.model_dump_json()):
            if identity in seen:
                raise CrlError(
                    f"two points are the same, or share a folder: {seen[identity]} and {path}. "
                    "List each preset, method and value once."
                )
            seen[identity] = path


def _static_part(config: Config) -> str:
    """All that decides the compiled program."""
    settings: dict[str, Any] = config.to_dict() | {"name": None, "preset": None}
    for key in config.traced_options(config.build_learner()).values():
        section, name = key.split(".")
        del settings[section][name]
    return json.dumps(settings, sort_keys=True)
