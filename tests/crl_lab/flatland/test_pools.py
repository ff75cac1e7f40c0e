"""The lists of scenarios that pools hold, their file format and their cache."""

import hashlib
import io
import os
import sys
from importlib import resources

import numpy as np
import pytest

from crl_envs import FlatlandOptions, ScenarioFileError, read_scenarios, write_scenarios
from crl_envs.flatland.files import archive
from crl_envs.flatland.maps.splits import ScenarioList, fingerprint
from crl_lab import CrlError, cached_scenarios
from crl_lab.config.curricula import SMALL_SPARSE
from crl_lab.flatland.pools import scenario_folder, with_pools
from railways import MAPS


def listed(options, split="training", size=16):
    return ScenarioList(FlatlandOptions(map=options).map.build(), split, size)


def contents(scenarios):
    return [(s.rail.grid.tolist(), s.trains, s.time_limit, s.malfunctions) for s in scenarios]


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize(
    "options",
    [{"kind": "pathfinding", "size": 3}, {"kind": "malfunction", "trains": 2, "speeds": [1, 0.9, 0.8]}],
)
def test_training_and_evaluation_share_nothing_even_where_each_repeats_itself(options):
    def problems(split):
        trains = [scenario.trains for scenario in listed(options, split, 400).draw()]
        return {(own[0][:3] if len(own) == 1 else tuple(sorted(own))) for own in trains}

    training, evaluation = problems("training"), problems("evaluation")
    assert 5 < len(evaluation) < len(training) < 300
    assert not training & evaluation


def test_random_track_differs_from_map_to_map_and_between_the_two():
    found = [s for split in ("training", "evaluation") for s in listed(MAPS["deadlock"], split, 80).draw()]
    assert len({scenario.rail.grid.tobytes() for scenario in found}) == 20
    assert len({scenario.trains for scenario in found}) == 160


def test_the_lists_never_change():
    """Stored runs refer to scenarios by their numbers. Other draws need another format version."""
    found = [s for options in MAPS.values() for s in listed(options).draw()]
    assert hashlib.sha256(b"".join(map(fingerprint, found))).hexdigest()[:16] == "cf6daf561bd43e09"


def test_the_shipped_lists_are_those_that_presets_evaluate_on_and_need_no_flatland(empty_cache, monkeypatch):
    sizes = (("sparse", 1024), ("varied", 512), (SMALL_SPARSE, 512))
    lists = [FlatlandOptions(map=kind, evaluation_pool_size=n).scenarios("evaluation") for kind, n in sizes]
    shipped = resources.files("crl_envs.flatland.maps") / "shipped"
    assert {path.name for path in shipped.iterdir()} == {wanted.file_name for wanted in lists}
    last = [contents(wanted.draw_on_map(wanted.maps - 1)) for wanted in lists]
    monkeypatch.setitem(sys.modules, "flatland", None)
    assert [contents(found[-8:]) for found in cached_scenarios(lists)] == last
    with pytest.raises(CrlError, match=r"pip install '.\[flatland\]'"):
        cached_scenarios([FlatlandOptions().scenarios("training")])


def test_the_host_refuses_a_stored_list_that_it_would_not_draw(empty_cache, monkeypatch):
    options = FlatlandOptions(backend="host", map="corridor", route_actions=True, pool_size=8)
    planned, other = options.plan(7, "training")[1], options.scenarios("evaluation").draw_on_map(0)
    with_pools(planned, 7)
    monkeypatch.setattr(ScenarioList, "shipped", lambda _: other)
    with pytest.raises(CrlError, match="draws other scenarios"):
        with_pools(planned, 7)


def test_a_file_keeps_everything():
    scenarios = [
        s for kind in ("corridor", "deadlock") for s in listed(MAPS[kind] | {"speeds": [2 / 3, 1]}).draw()
    ]
    write_scenarios(file := io.BytesIO(), scenarios)
    assert contents(read_scenarios(io.BytesIO(file.getvalue()))) == contents(scenarios)


def test_a_file_runs_no_code_and_a_newer_one_is_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for arrays, message in (
        ({"format_version": 1, "cells": np.array([Payload()])}, "damaged"),
        ({"format_version": 2}, "Upgrade crl-jax"),
    ):
        np.savez(file := io.BytesIO(), **arrays)
        with pytest.raises(ScenarioFileError, match=message):
            read_scenarios(io.BytesIO(file.getvalue()))
    assert not (tmp_path / "ran").exists()


def test_the_cache_gives_what_drawing_gives_and_makes_only_what_it_lacks(empty_cache, monkeypatch):
    short, long = (listed(MAPS["deadlock"], size=size) for size in (11, 24))
    expected, drawn, draw = contents(long.draw()), [], ScenarioList.draw_on_map
    monkeypatch.setattr(
        ScenarioList, "draw_on_map", lambda own, number: drawn.append(number) or draw(own, number)
    )
    for wanted in (short, long, short, long):
        assert contents(cached_scenarios([wanted])[0]) == expected[: wanted.size]
    assert drawn == [0, 1, 2]

    (path,), said = scenario_folder().iterdir(), []
    for damaged in (
        b"",
        path.read_bytes()[:-99],
        path.read_bytes()[:400] + bytes(9) + path.read_bytes()[409:],
    ):
        path.write_bytes(damaged)
        assert contents(cached_scenarios([long], said.append)[0]) == expected
    assert ["made again" in text for text in said] == [True] * 3


def test_no_flipped_bit_gives_other_scenarios_or_a_raw_error():
    scenarios = listed(MAPS["deadlock"], size=8).draw()
    write_scenarios(file := io.BytesIO(), scenarios)
    whole, refused = file.getvalue(), 0
    for place in range(len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        try:
            assert contents(read_scenarios(io.BytesIO(damaged))) == contents(scenarios)
        except ScenarioFileError:
            refused += 1
    assert refused > len(whole) / 2


def test_a_later_release_finds_and_migrates_the_cached_files_of_this_one(empty_cache, monkeypatch):
    wanted = listed(MAPS["deadlock"], size=8)
    (before,) = cached_scenarios([wanted])

    def longer_episodes(arrays):
        return arrays | {"scenarios": arrays["scenarios"] + [0, 0, 1, 0, 0]}

    monkeypatch.setattr(archive, "_MIGRATIONS", [longer_episodes])
    monkeypatch.setattr(archive, "FORMAT_VERSION", 2)
    assert wanted.file_name.endswith("-v2.npz")
    (after,) = cached_scenarios([wanted])
    assert [one.time_limit for one in after] == [one.time_limit + 1 for one in before]


def test_workers_make_the_same_and_an_unwritable_cache_costs_only_a_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    wanted, said = listed({"kind": "pathfinding", "size": 5}, size=600), []
    assert contents(cached_scenarios([wanted], said.append)[0]) == contents(wanted.draw())
    assert ("Making 600 training scenarios" in said[0], "XDG_CACHE_HOME" in said[1]) == (True, True)


def test_a_family_too_small_to_split_is_named(empty_cache, monkeypatch):
    monkeypatch.setattr("crl_envs.flatland.maps.splits.split_of", lambda scenario: "training")
    with pytest.raises(CrlError, match="too few scenarios"):
        cached_scenarios([listed({"kind": "pathfinding", "size": 2}, "evaluation")])


def test_a_list_too_large_for_a_pool_is_refused_before_it_is_made(empty_cache):
    with pytest.raises(CrlError, match=r"Lower env\.pool_size"):
        cached_scenarios([listed("sparse", size=1_000_000)])
