import re
from pathlib import Path

from aacl_jax import ImpalaOptions
from aacl_jax.methods.aacl import AaclOptions
from crl_envs import MiniGridOptions
from crl_lab import METHODS, load_config
from crl_lab.presets import PRESETS
from crl_lab.scales import SCALES

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def test_the_python_examples_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for name in ("configuration", "runs", "architecture"):
        for code in re.findall(r"```python\n(.*?)```", page(name), re.DOTALL):
            exec(code, names)
    assert (tmp_path / "report" / "report.html").exists()
    assert names["state"]["model"]["params"]["value"]["kernel"].shape[0] == 1


def test_the_example_file_loads():
    tasks = load_config(ROOT / "examples" / "partial-change.yaml").build_tasks()
    assert [(task.params.size, task.steps) for task in tasks] == [(6, 320_000), (6, 320_000), (8, 160_000)]


def test_every_name_and_option_is_documented():
    text = "".join(map(page, ("configuration", "methods", "environments")))
    options = [*ImpalaOptions.model_fields, *AaclOptions.model_fields, *MiniGridOptions.model_fields]
    assert [name for name in [*PRESETS, *METHODS, *options] if not re.search(rf"[`.]{name}`", text)] == []


def test_the_table_of_scales_is_true():
    rows = re.findall(
        r"^\| `([\w.]+)` \| (\d.*) \| (\d.*) \| (\d.*) \|$", page("configuration"), re.MULTILINE
    )
    assert len(rows) == 10
    for key, *values in rows:
        documented = [
            value.replace(",", "") if key != "learner.channels" else value.split(", ") for value in values
        ]
        for scale, value in zip(SCALES, documented, strict=True):
            config = load_config("minigrid-expansion", scale=scale)
            assert load_config(config, overrides={key: value}) == config
