"""The exports in checkpoints/, against the table in its README."""

import json
import re
from pathlib import Path

import pytest

from crl_lab import load_config

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "checkpoints"
ROW = r"\| `(.*)` \| `crl train (.*)` \| .* \| ([\d.]+) \| `crl (.*)` \|"
ROWS = re.findall(ROW, (FOLDER / "README.md").read_text("utf-8"))


def test_each_is_listed_and_all_are_small():
    assert {row[0] for row in ROWS} == {path.name for path in FOLDER.iterdir() if path.is_dir()}
    assert sum(path.stat().st_size for path in FOLDER.rglob("*")) < 5e6


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(("name", "made_by", "score", "command"), ROWS, ids=[row[0] for row in ROWS])
@pytest.mark.slow
def test_it_is_its_presets_and_meets_its_score(crl, monkeypatch, name, made_by, score, command):
    monkeypatch.chdir(ROOT)
    preset, *flags = made_by.split()
    changes = dict(flag.split("=") for flag in flags if "=" in flag)
    differences = load_config(FOLDER / name / "config.yaml").differences(
        load_config(preset, overrides=changes)
    )
    assert differences.keys() <= {"evaluation.measure"}  # That has no part in training.
    found = json.loads(crl(*command.split(), "--json")[1])
    # Rounding can turn a close choice, and with it an episode.
    assert found.get("completion", found["mean_return"]) == [pytest.approx(float(score), abs=0.02)]
