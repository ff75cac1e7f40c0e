"""Flatland's scenario pools: made once on all cores, kept on disk, and put on the device."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import jax

from crl_envs.flatland.files import archive
from crl_envs.flatland.files.plain_data import ScenarioFileError
from crl_envs.flatland.host.mirrored import MirrorParams
from crl_envs.flatland.maps.splits import SCENARIOS_PER_MAP, ScenarioList, fingerprint
from crl_envs.flatland.native import Pool, make_pools
from crl_envs.flatland.native.checks import check_size
from crl_envs.flatland.scenario import NoScenarioError, Scenario, UnsupportedScenarioError
from crl_lab.errors import CrlError
from crl_lab.flatland.table_cache import TableCache
from crl_lab.messages import Say, silent
from crl_lab.parallel import parallel_map
from crl_lab.paths import cache_folder, replacing

# What messages and run.json call a change in the pools.
SCENARIOS = "Flatland's scenarios"
# Fewer are made sooner than a worker starts.
_MAPS_FOR_WORKERS = 64


def lists_in(planned: Any) -> list[ScenarioList]:
    """Return the distinct `ScenarioList`s among the leaves of the pytree `planned`."""
    return list(dict.fromkeys(leaf for leaf in jax.tree.leaves(planned) if isinstance(leaf, ScenarioList)))


def with_pools(planned: Any, trains: int, say: Say = silent, only_first: bool = False) -> tuple[Any, str]:
    """Return `planned` with a pool in place of each `ScenarioList`, and a digest of all their scenarios.

    With `only_first`, each pool has just its list's first scenario, which takes almost no time to make.
    """
    lists = lists_in(planned)
    if not lists:
        return planned, ""
    if not only_first and any(map(_is_mirrored, jax.tree.leaves(planned, _is_mirrored))):
        for wanted, group in zip(lists, cached_scenarios(lists, say), strict=True):
            _check_redrawn(wanted, group)
    pools, digest = _pools([replace(x, size=1) for x in lists] if only_first else lists, trains, say)
    by_list = dict(zip(lists, pools, strict=True))
    return jax.tree.map(lambda x: by_list[x] if isinstance(x, ScenarioList) else x, planned), digest


def _pools(lists: Sequence[ScenarioList], trains: int, say: Say) -> tuple[list[Pool], str]:
    cache = TableCache(lists, trains, [path for wanted in lists for path in _paths(wanted)])
    if stored := cache.load():
        return stored
    groups = cached_scenarios(lists, say)
    try:
        pools, digest = make_pools(groups, trains), _digest(groups)
    except UnsupportedScenarioError as error:
        raise CrlError(str(error)) from None
    cache.store(pools[0], digest)
    return pools, digest


def cached_scenarios(lists: Sequence[ScenarioList], say: Say = silent) -> list[list[Scenario]]:
    """Return the scenarios of each list, making and storing only those that no file has yet.

    Args:
        lists: Descriptions of scenarios, such as those of `FlatlandOptions.scenarios`.
        say: Is given a message when making them takes long, or when the cache cannot be used.

    Returns:
        For each list, the same scenarios that its `draw` gives.
    """
    groups = [_stored(wanted, say) for wanted in lists]
    short = [(wanted, group) for wanted, group in zip(lists, groups, strict=True) if len(group) < wanted.size]
    try:
        for wanted, group in short:
            _begin(wanted, group)
        missing = [range(len(group) // SCENARIOS_PER_MAP, wanted.maps) for wanted, group in short]
        many = sum(map(len, missing)) >= _MAPS_FOR_WORKERS
        if many:
            total, split = sum(wanted.size for wanted, _ in short), short[0][0].split
            say(f"Making {total:,} {split} scenarios, once, in {scenario_folder()}.")
        with parallel_map(many) as apply:
            for (wanted, group), numbers in zip(short, missing, strict=True):
                group += [scenario for made in apply(wanted.draw_on_map, numbers) for scenario in made]
                _store(wanted, group, say)
    except (NoScenarioError, UnsupportedScenarioError) as error:
        raise CrlError(str(error)) from None
    return [group[: wanted.size] for wanted, group in zip(lists, groups, strict=True)]


def scenario_folder() -> Path:
    """Return the folder in which scenarios are kept between runs."""
    return cache_folder() / "scenarios"


def _is_mirrored(params: Any) -> bool:
    return isinstance(params, MirrorParams)


def _check_redrawn(wanted: ScenarioList, group: list[Scenario]) -> None:
    """Check that the host, which draws its scenarios anew, gets the same ones as the device has."""
    try:
        redrawn = wanted.draw_on_map(0)[: len(group)]
    except NoScenarioError as error:
        raise CrlError(str(error)) from None
    if _digest([redrawn]) != _digest([group[: len(redrawn)]]):
        raise CrlError(
            f"this machine draws other scenarios than those stored as {wanted.file_name}, so the host back "
            f"end cannot play them. Use the native one, or delete that file if it is in {scenario_folder()}."
        )


def _digest(groups: Sequence[Sequence[Scenario]]) -> str:
    digest = hashlib.sha256()
    for scenario in chain(*groups):
        times = [(train.start, train.earliest_departure, train.latest_arrival) for train in scenario.trains]
        digest.update(
            fingerprint(scenario) + repr((times, scenario.time_limit, *scenario.malfunctions)).encode()
        )
    return digest.hexdigest()


def _paths(wanted: ScenarioList) -> list[Path]:
    return [scenario_folder() / name for name in archive.readable_names(wanted.file_name)]


def _stored(wanted: ScenarioList, say: Say) -> list[Scenario]:
    found = wanted.shipped()
    for path in _paths(wanted):
        try:
            if len(found) < wanted.size and path.is_file():
                with path.open("rb") as file:
                    found = max(found, archive.read_scenarios(file), key=len)
        except (ScenarioFileError, OSError):
            say(f"warning: {path} cannot be read, and will be made again.")
    return found


def _begin(wanted: ScenarioList, group: list[Scenario]) -> None:
    """Add two maps' scenarios, so that a list that cannot be made or used fails now and not hours in."""
    have = len(group) // SCENARIOS_PER_MAP
    for number in range(have, min(have + 2, wanted.maps)):
        group += wanted.draw_on_map(number)
    track_varies = group[0].rail.key != group[-1].rail.key
    check_size([group[:SCENARIOS_PER_MAP]], times=wanted.maps if track_varies else 1)


def _store(wanted: ScenarioList, scenarios: list[Scenario], say: Say) -> None:
    try:
        with replacing(scenario_folder() / wanted.file_name) as file:
            archive.write_scenarios(file, scenarios)
    except OSError as error:
        fix = "Set XDG_CACHE_HOME to another folder."
        say(f"warning: scenarios cannot be kept in {scenario_folder()}: {error.strerror}. {fix}")
