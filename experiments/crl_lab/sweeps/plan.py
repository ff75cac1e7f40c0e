"""From a sweep file to its runs, and the compiled programs that they share."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import getitem
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

from crl_jax.names import unknown_name
from crl_jax.options import canonical_key
from crl_lab.config.config import Config, short_key
from crl_lab.config.idle_options import IdleOptionError
from crl_lab.config.resolve import is_file, load_config, named_in
from crl_lab.config.spelling import split_key
from crl_lab.config.yaml_input import read_yaml
from crl_lab.errors import CrlError
from crl_lab.storage.run_directory import RunDirectory, folder_name
from crl_lab.sweeps.applicability import applicable, option_keys, own_key
from crl_lab.sweeps.options import SweepOptions, read_options
from crl_lab.training.branch_point import as_branched, refuse_writing_into_source, with_branch_point

SweepSource = str | PathLike[str] | Mapping[str, Any]
_MOST_RUNS = 100_000
_LONGEST_FOLDER = 100
_SECTIONS = ("set", "grid", "slurm")


class Run(NamedTuple):
    """One seed of one point of a sweep. Runs with the same `program` can train side by side."""

    path: Path
    point: Config
    seed: int
    program: int

    @property
    def directory(self) -> RunDirectory:
        """The run's directory."""
        return RunDirectory(self.path)

    @property
    def config(self) -> Config:
        """The point's configuration, with this run's seed."""
        return self.point.model_copy(update={"first_seed": self.seed})


@dataclass(frozen=True)
class Sweep:
    """A sweep file's options, its folder, and the runs that it expands to."""

    options: SweepOptions
    out: Path
    runs: list[Run]


def load_sweep(
    source: SweepSource,
    out: str | PathLike[str] | None = None,
    *,
    scale: str | None = None,
    seeds: int | None = None,
    from_run: str | PathLike[str] | None = None,
    after_task: int | None = None,
) -> Sweep:
    """Expand a sweep into its runs, and check every run's configuration. Nothing is trained or written.

    Args:
        source: The path of a sweep file, or a mapping with its keys.
        out: The sweep's folder. By default, runs/NAME-SCALE.
        scale: "smoke", "cpu" or "paper", in place of the file's.
        seeds: The number of seeds, in place of the file's.
        from_run: The run that every run goes on from, in place of the file's `from`.
        after_task: The position of the last task to take from it, in place of the file's.

    Returns:
        The plan, which `sweep` trains and `sweep_status` describes.

    Raises:
        CrlError: If the file or any run's configuration is invalid.
    """
    file = None if isinstance(source, Mapping) else Path(source)
    settings = dict(source) if isinstance(source, Mapping) else read_yaml(Path(source), "presets")
    flags = {
        "scale": scale,
        "seeds": seeds,
        "from_run": from_run and fspath(from_run),
        "after_task": after_task,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    try:
        options = read_options({"name": file.stem if file else "sweep"} | _respelled(settings) | given)
        points = list(_points(options, file.parent if file else Path()))
        _refuse_repeats(points)
    except CrlError as error:
        raise (CrlError(f"{file}: {error}") if file else error) from None
    folder = Path(out or Path("runs", folder_name(f"{options.name[:60]}-{points[0][1].scale}"))).expanduser()
    runs, programs = list[Run](), dict[str, int]()
    seed_list = list(range(options.first_seed, options.first_seed + options.seeds))
    for path, given_config in points:
        config = _as_begun(folder / path, _branched(folder / path, given_config, seed_list))
        program = programs.setdefault(_static_part(config), len(programs))
        runs += [Run(folder / path / f"seed-{seed}", config, seed, program) for seed in seed_list]
    return Sweep(options, folder, runs)


def _branched(folder: Path, config: Config, seeds: list[int]) -> Config:
    """Return a point's configuration with its branch point, which its seeds that have begun already have."""
    if not config.branch:
        return config
    refuse_writing_into_source(config, folder)
    each = [as_branched(config, RunDirectory(folder / f"seed-{seed}")) for seed in seeds]
    begun, waiting = (
        next(filter(None, each), config),
        [x for x, own in zip(seeds, each, strict=True) if not own],
    )
    return with_branch_point(begun, waiting) if waiting else begun


def _as_begun(folder: Path, config: Config) -> Config:
    """Return a point's configuration with the defaults that its first seeds had, so that they agree."""
    for record in sorted(folder.glob("seed-*/run.json")):
        # If the run cannot be read, its status says so.
        with suppress(CrlError, ValueError):
            seed = int(record.parent.name.removeprefix("seed-"))
            begun = RunDirectory(record.parent).continued(config.model_copy(update={"first_seed": seed}))
            return begun.model_copy(update={"first_seed": config.first_seed})
    return config


def _respelled(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Respell a sweep file's keys, and put dotted ones where they belong. A run's options go under `set`."""
    found: dict[str, Any] = {}
    for key, value in settings.items():
        first, _, rest = str(key).partition(".")
        section = {"from": "from_run"}.get(canonical_key(first), canonical_key(first))
        if rest and section not in _SECTIONS:
            section, rest = "set", str(key)
        if not (rest or (section in _SECTIONS and isinstance(value, Mapping | None))):
            _add_once(found, section, value)
        elif not isinstance(found.setdefault(section, {}), dict):
            raise CrlError(f"{section} should hold `key: value` lines")
        else:
            for name, inner in _flattened({rest: value} if rest else value or {}):
                _add_once(found[section], name, inner)
    return found


def _flattened(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Give a section's entries by dotted key, so that `learner: {discount: x}` is `learner.discount: x`."""
    for key, value in section.items():
        nested = isinstance(value, Mapping) and "." not in str(key)
        for name, inner in ({f"{key}.{k}": v for k, v in value.items()} if nested else {key: value}).items():
            yield ".".join(split_key(name)), inner


def _add_once(settings: dict[str, Any], key: str, value: Any) -> None:
    if key in settings:
        raise CrlError(f"{key} appears twice; keep one")
    settings[key] = value


def _points(options: SweepOptions, beside: Path) -> Iterator[tuple[Path, Config]]:
    """Yield each point's folder, and its configuration with a single seed."""
    _refuse_above_limit(len(options.presets) * len(options.methods) * len(options.learners) * options.seeds)
    sources = [beside.absolute() / preset if is_file(preset) else preset for preset in options.presets]
    cells = [
        (source, named_in(source, method, learner))
        for source, learner, method in product(sources, options.learners, options.methods)
    ]
    pairs = dict.fromkeys(pair for _, pair in cells)
    for key in [*options.set, *options.grid]:
        if not any(own_key(key, *pair) for pair in pairs):
            raise CrlError(
                unknown_name("option", key, dict.fromkeys(x for pair in pairs for x in option_keys(*pair)))
            )
    sizes = {
        pair: math.prod(len(x) for key, x in options.grid.items() if own_key(key, *pair)) for pair in pairs
    }
    _refuse_above_limit(options.seeds * sum(sizes[pair] for _, pair in cells))
    idle: dict[str, IdleOptionError] = {}
    used: set[str] = set()
    for source, (method, learner) in cells:
        fixed, grid = applicable(method, options.set, learner), applicable(method, options.grid, learner)
        while True:
            try:
                points = list(_grid_points(options, source, method, learner, fixed, grid))
                break
            except IdleOptionError as error:
                # Like an option that a method lacks, it applies to the other methods and presets.
                key = next((x for x in fixed | grid if own_key(x, method, learner) == error.key), "")
                if not key.startswith(("method.", "learner.")):
                    raise
                idle[key] = error
                fixed, grid = ({k: v for k, v in x.items() if k != key} for x in (fixed, grid))
        used |= {*fixed, *grid}
        yield from points
    for key in idle.keys() - used:
        raise idle[key]


def _grid_points(
    options: SweepOptions,
    source: str | Path,
    method: str,
    learner: str | None,
    fixed: dict[str, Any],
    grid: dict[str, Any],
) -> Iterator[tuple[Path, Config]]:
    branch = (
        {"branch.source": options.from_run, "branch.after_task": options.after_task}
        if options.from_run
        else {}
    )
    for values in product(*grid.values()):
        varied = dict(zip(grid, values, strict=True))
        choices: dict[str, Any] = {"scale": options.scale, "seeds": 1, "first_seed": options.first_seed}
        config = load_config(
            source, method=method, learner=learner, **choices, overrides=branch | fixed | varied
        )
        keys = {own_key(key, method, learner) or key: value for key, value in varied.items()}
        label = ",".join(f"{short_key(key)}={_spelling(config, key, value)}" for key, value in keys.items())
        origin = source.stem if isinstance(source, Path) else config.preset or source
        yield Path(*map(safe_folder, filter(None, [origin, config.label, label]))), config


def _refuse_above_limit(runs: int) -> None:
    if runs > _MOST_RUNS:
        raise CrlError(f"this sweep has more than {_MOST_RUNS:,} runs, which is the limit; split it")


def _spelling(config: Config, key: str, given: Any) -> str:
    """Return an option's resolved value as text, so that `1e-3` and `0.001` give the same folder."""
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
    """Return a folder's name for `text` that is safe in any shell. A digest stands for what had to go."""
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
                    "List each preset, learner, method and value once."
                )
            seen[identity] = path


def _static_part(config: Config) -> str:
    """Return, as text, all of a configuration that decides its compiled program."""
    settings: dict[str, Any] = config.to_dict() | {"name": None, "preset": None}
    for key in config.traced_options(config.build_learner()).values():
        *sections, name = key.split(".")
        del reduce(getitem, sections, settings)[name]
    return json.dumps(settings, sort_keys=True)
