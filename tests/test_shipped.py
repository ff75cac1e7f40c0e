"""The exports in checkpoints/, against the table in its README."""

import json
import re
from pathlib import Path

import pytest

from crl_lab import load_config

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "checkpoints"
ROW = r"\| `(.*)` \| `crl train (\S+).*` \| .* \| ([\d.]+) \| `crl (.*)` \|"
ROWS = re.findall(ROW, (FOLDER / "README.md").read_text("utf-8"))


def test_each_is_listed_and_all_are_small():
    assert {row[0] for row in ROWS} == {path.name for path in FOLDER.iterdir() if path.is_dir()}
    assert sum(path.stat().st_size for path in FOLDER.rglob("*")) < 5e6


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(("name", "preset", "score", "command"), ROWS, ids=[row[0] for row in ROWS])
@pytest.mark.slow
def test_it_is_its_presets_and_meets_its_score(crl, monkeypatch, name, preset, score, command):
    monkeypatch.chdir(ROOT)
    assert load_config(FOLDER / name / "config.yaml") == load_config(preset)
    found = json.loads(crl(*command.split(), "--json")[1])
    # Rounding can turn a close choice, and with it an episode.
    assert found.get("completion", found["mean_return"]) == [pytest.approx(float(score), abs=0.02)]
