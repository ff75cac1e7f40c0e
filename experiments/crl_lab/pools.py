"""Flatland's scenario pools: made once on all cores, kept on disk, and put on the device."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jax

from crl_envs.flatland import archive
from crl_envs.flatland.native import make_pools
from crl_envs.flatland.scenario import NoScenarioError, Scenario, UnsupportedScenarioError
from crl_envs.flatland.splits import SCENARIOS_PER_MAP, ScenarioList, fingerprint
from crl_envs.flatland.stored import ScenarioFileError
from crl_lab.errors import CrlError
from crl_lab.parallel import parallel_map

Say = Callable[[str], None]
# Fewer are made sooner than a worker starts.
_MAPS_FOR_WORKERS = 64


def silent(text: str) -> None:
    pass


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "crl-jax"


def file_name(wanted: ScenarioList) -> str:
    """The same for every size, because a short list is the start of a long one."""
    options = hashlib.sha256(repr(wanted.family).encode()).hexdigest()[:16]
    return f"{type(wanted.family).__name__.lower()}-{options}-{wanted.split}-v{archive.FORMAT_VERSION}.npz"


def with_pools(planned: Any, trains: int, say: Say = silent) -> tuple[Any, str]:
    """The pytree `planned`, with a pool in place of each `ScenarioList`. Also a digest of their scenarios."""
    lists = list(dict.fromkeys(leaf for leaf in jax.tree.leaves(planned) if isinstance(leaf, ScenarioList)))
    if not lists:
        return planned, ""
    groups = cached_scenarios(lists, say)
    try:
        pools = dict(zip(lists, make_pools(groups, trains), strict=True))
    except UnsupportedScenarioError as error:
        raise CrlError(str(error)) from None
    digest = hashlib.sha256(b"".join(fingerprint(scenario) for group in groups for scenario in group))
    filled = jax.tree.map(lambda leaf: pools[leaf] if isinstance(leaf, ScenarioList) else leaf, planned)
    return filled, digest.hexdigest()


def cached_scenarios(lists: Sequence[ScenarioList], say: Say = silent) -> list[list[Scenario]]:
    """What each list's `draw` gives, made only where no file has it yet."""
    groups = [_stored(wanted, say) for wanted in lists]
    short = [(wanted, group) for wanted, group in zip(lists, groups, strict=True) if len(group) < wanted.size]
    try:
        for wanted, group in short:  # One that cannot be made fails now, and not after the others.
            group += wanted.draw_on_map(len(group) // SCENARIOS_PER_MAP)
        missing = [range(len(group) // SCENARIOS_PER_MAP, wanted.maps) for wanted, group in short]
        many = sum(map(len, missing)) >= _MAPS_FOR_WORKERS
        if many:
            total, split = sum(wanted.size for wanted, _ in short), short[0][0].split
            say(f"Making {total:,} {split} scenarios, once, in {scenario_folder()}.")
        with parallel_map(many) as apply:
            for (wanted, group), numbers in zip(short, missing, strict=True):
                group += [scenario for made in apply(wanted.draw_on_map, numbers) for scenario in made]
                _store(wanted, group, say)
    except NoScenarioError as error:
        raise CrlError(str(error)) from None
    return [group[: wanted.size] for wanted, group in zip(lists, groups, strict=True)]


def scenario_folder() -> Path:
    return cache_folder() / "scenarios"


def _stored(wanted: ScenarioList, say: Say) -> list[Scenario]:
    found: list[Scenario] = []
    for folder in (resources.files("crl_envs.flatland") / "shipped", scenario_folder()):
        if len(found) < wanted.size and (path := folder / file_name(wanted)).is_file():
            try:
                with path.open("rb") as file:
                    found = max(found, archive.read_scenarios(file), key=len)
            except (ScenarioFileError, OSError):
                say(f"warning: {path} cannot be read, and will be made again.")
    return found


def _store(wanted: ScenarioList, scenarios: list[Scenario], say: Say) -> None:
    """Whole or not at all, since jobs may share the folder."""
    try:
        scenario_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scenario_folder()) as scratch:
            with (path := Path(scratch, file_name(wanted))).open("wb") as file:
                archive.write_scenarios(file, scenarios)
            path.replace(scenario_folder() / path.name)
    except OSError as error:
        fix = "Set XDG_CACHE_HOME to another folder."
        say(f"warning: scenarios cannot be kept in {scenario_folder()}: {error.strerror}. {fix}")
