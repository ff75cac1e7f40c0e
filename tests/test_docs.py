import re
from pathlib import Path

import numpy as np
import pytest

from crl_envs.flatland.options import MapOptions
from crl_lab import ENVIRONMENTS, METHODS, load_config
from crl_lab.config.presets import PRESETS
from crl_lab.config.scales import SCALES
from crl_lab.sweeps.options import SlurmOptions, SweepOptions
from tools import docs_tables

ROOT = Path(__file__).parents[1]


def page(name):
    (path,) = ROOT.glob(f"docs/**/{name}.md")
    return path.read_text("utf-8")


def examples(name):
    return re.findall(r"```python\n(.*?)```", page(name), re.DOTALL)


def test_the_python_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for name in ("tutorial", "runs", "architecture", "compiled-flatland", "flatland", "sweeps"):
        for code in examples(name):
            exec(code, names)
    assert (tmp_path / "report" / "report.html").exists()
    assert names["state"]["model"]["params"]["value"]["kernel"].shape[0] == 2
    np.testing.assert_allclose(names["means"]["return"], names["aacl"].matrix[:, 1, -1], atol=1e-6)
    assert names["timestep"].observation.shape == (8, 4, 165)


@pytest.mark.slow
def test_the_example_of_flatlands_runner_runs(tmp_path, monkeypatch, capsys):
    (code,) = examples("flatland-plus")
    (tmp_path / "checkpoints").symlink_to(ROOT / "checkpoints")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert float(capsys.readouterr().out.split()[-1]) > 0.5


def test_the_example_files_load():
    tasks = load_config(ROOT / "examples" / "partial-change.yaml").build_tasks()
    assert [(task.params.size, task.steps) for task in tasks] == [(6, 320_000), (6, 320_000), (8, 160_000)]
    tasks = load_config(ROOT / "examples" / "own-stages.yaml", scale="smoke").build_tasks()
    assert [[stage.steps for stage in task.stages] for task in tasks] == [[40_000, 40_000], [40_000, 80_000]]


def test_every_name_and_option_is_documented():
    pages = "configuration methods aacl aacl-baselines cde cde-baselines minigrid environments flatland"
    text = "".join(map(page, [*pages.split(), "flatland-plus", "sweeps"]))
    assert [name for name in METHODS if f"`{name}`" not in page("methods")] == []
    models = [*ENVIRONMENTS.values(), MapOptions, SweepOptions, SlurmOptions]
    models += [model for recipe in METHODS.values() for model in (recipe.options, recipe.learner_options)]
    names = [*PRESETS, *METHODS, *ENVIRONMENTS, *(name for model in models for name in model.model_fields)]
    assert [name for name in names if not re.search(rf"[`.]{name}`", text)] == []


@pytest.mark.parametrize(
    ("heading", "preset", "count"),
    [
        ("MiniGrid", "minigrid-expansion", 10),
        ("Bigfish", "bigfish-expansion", 18),
        ("Flatland", "flatland-custom", 15),
    ],
)
def test_the_tables_of_scales_are_true(heading, preset, count):
    section = page("configuration").split(f"### {heading}")[1].split("\n#")[0]
    rows = re.findall(r"^\| `([\w.]+)`[^|]*\| (.*) \| (.*) \| (.*) \|$", section, re.MULTILINE)
    assert len(rows) == count
    for scale, *column in zip(SCALES, *(row[1:] for row in rows), strict=True):
        documented = {
            key: value.split(", ") if key.endswith(("channels", "sizes")) else value.replace(",", "")
            for (key, *_), value in zip(rows, column, strict=True)
        }
        config = load_config(preset, scale=scale)
        assert load_config(config, overrides=documented) == config


@pytest.mark.parametrize("path", docs_tables.PAGES, ids=lambda path: path.stem)
def test_the_tables_of_results_are_those_of_the_csv_files(path):
    text = path.read_text("utf-8")
    assert docs_tables.with_current_tables(text) == text, "run python experiments/tools/docs_tables.py"


def test_links_between_pages_lead_somewhere():
    for source in [*ROOT.glob("*.md"), ROOT / "checkpoints/README.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", source.read_text("utf-8")):
            target = source.parent / path if path else source
            assert target.exists(), f"{source.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, source.name
