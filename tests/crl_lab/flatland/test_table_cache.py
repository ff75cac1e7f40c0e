"""The cache of large pools' tables gives what building them gives, or is not used."""

import chex
import pytest

from crl_envs import FlatlandOptions, write_scenarios
from crl_envs.flatland.maps.splits import ScenarioList
from crl_envs.flatland.native import make_pools
from crl_lab.flatland import pools, table_cache
from crl_lab.flatland.pools import scenario_folder, with_pools
from railways import MAPS

LISTS = [
    ScenarioList(FlatlandOptions(map=MAPS[x]).map.build(), "training", 16) for x in ("deadlock", "corridor")
]


@pytest.fixture
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(table_cache, "_LEAST_SCENARIOS", 32)
    calls = []
    monkeypatch.setattr(pools, "make_pools", lambda *given: calls.append(1) or make_pools(*given))
    return calls


def assert_alike(found, expected):
    chex.assert_trees_all_equal(found[0], expected[0], strict=True)
    assert found[1] == expected[1]


def test_the_same_lists_are_tabulated_once(builds):
    first, second = with_pools(LISTS, 9), with_pools(LISTS, 9)
    assert_alike(second, (make_pools([wanted.draw() for wanted in LISTS], 9), first[1]))
    assert len(builds) == 1
    assert with_pools(LISTS, 20)[0][0].trains == 20
    assert with_pools(LISTS[::-1], 9)[1] != first[1]


def test_scenarios_from_another_machine_replace_the_tables(builds, tmp_path):
    before, others = with_pools(LISTS, 9), LISTS[0].draw()[::-1]
    with (scenario_folder() / LISTS[0].file_name).open("wb") as file:
        write_scenarios(file, others)
    after = with_pools(LISTS, 9)
    chex.assert_trees_all_equal(after[0], make_pools([others, LISTS[1].draw()], 9))
    assert after[1] != before[1]
    assert len(list(tmp_path.glob("crl-jax/tables/*"))) == 1


def test_other_code_builds_its_own_tables(builds, tmp_path, monkeypatch):
    (code := tmp_path / "code" / "rules.py").parent.mkdir()
    for text in ("old", "old", "new"):
        code.write_text(text)
        monkeypatch.setattr(table_cache, "_CODE", table_cache.code_digest(code.parent))
        with_pools(LISTS, 9)
    assert len(builds) == 2


def test_damaged_tables_are_built_again(builds, tmp_path):
    expected = with_pools(LISTS, 9)
    (path,) = tmp_path.glob("crl-jax/tables/*")
    whole = path.read_bytes()
    for damaged in (b"", whole[:-99], whole[:9000] + b"\x55" + whole[9001:]):
        path.write_bytes(damaged)
        assert_alike(with_pools(LISTS, 9), expected)
    assert len(builds) == 4


@pytest.mark.parametrize(("limit", "value"), [("_LEAST_SCENARIOS", 33), ("_MOST_BYTES", 1000)])
def test_small_pools_and_huge_ones_are_not_kept(builds, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(table_cache, limit, value)
    with_pools(LISTS, 9)
    assert not list(tmp_path.glob("crl-jax/tables/*"))
