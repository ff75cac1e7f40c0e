"""The manual: its examples run, its commands parse, and its generated parts are current."""

import inspect
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from pydantic import Field

from crl_jax import Options
from crl_lab import ENVIRONMENTS, METHODS, load_config
from crl_lab.cli.arguments import make_parser
from crl_lab.config.presets import PRESETS
from crl_lab.config.scales import SCALES
from crl_lab.config.yaml_input import parse_assignments
from crl_lab.sweeps.options import read_options
from crl_lab.sweeps.plan import _respelled
from tools import docs_reference, docs_tables

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "checkpoints/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# These have tests of their own below. The other pages' blocks use the tutorial's runs.
RUN_APART = [ROOT / "README.md", ROOT / "docs/tutorial.md", ROOT / "docs/guides/flatland.md"]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def blocks(path, language):
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def each_page(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT)))


def run_blocks(path):
    names = {}
    for code in blocks(path, "python"):
        exec(code, names)
    return names


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The folder in which the tutorial ran, and the variables that it made."""
    folder = tmp_path_factory.mktemp("tutorial")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, run_blocks(ROOT / "docs/tutorial.md")


def test_the_tutorial_does_what_it_says(tutorial):
    folder, names = tutorial
    assert "ft (entropy_cost=0.02)" in (folder / "report" / "report.html").read_text("utf-8")
    np.testing.assert_allclose(names["means"]["return"], names["aacl"].matrix[:, 1, -1], atol=1e-6)


@each_page([path for path in PAGES if blocks(path, "python") and path not in RUN_APART])
def test_a_pages_python_runs_after_the_tutorial(path, tutorial, monkeypatch):
    monkeypatch.chdir(tutorial[0])
    names = run_blocks(path)
    if path.stem == "run-directory":
        assert names["state"]["model"]["params"]["value"]["kernel"].shape[0] == 2
    if path.stem == "host-simulators":
        assert names["timestep"].observation.shape == (8, 4, 165)


@pytest.mark.slow
def test_the_readmes_example_runs_at_the_smoke_scale(tmp_path, monkeypatch):
    (code,) = blocks(ROOT / "README.md", "python")
    assert '"scale": "cpu"' in code
    monkeypatch.chdir(tmp_path)
    exec(code.replace('"scale": "cpu"', '"scale": "smoke"'), {})
    assert (tmp_path / "report" / "report.html").exists()


@pytest.mark.slow
def test_the_example_of_flatlands_runner_runs(tmp_path, monkeypatch, capsys):
    (tmp_path / "checkpoints").symlink_to(ROOT / "checkpoints")
    monkeypatch.chdir(tmp_path)
    run_blocks(ROOT / "docs/guides/flatland.md")
    assert float(capsys.readouterr().out.split()[-1]) > 0.5


@each_page([path for path in PAGES if blocks(path, "sh")])
def test_a_pages_commands_parse_and_their_runs_can_be_configured(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in "".join(blocks(path, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for word in words:
            if re.fullmatch(r"(examples|experiments|checkpoints)/[\w./-]+", word):
                assert Path(word).exists(), line
        if words[:1] != ["crl"]:
            continue
        given = vars(make_parser().parse_args(words[1:]))
        if words[1] == "train" and not given["plugins"]:
            choices = {key: given[key] for key in inspect.signature(load_config).parameters if key in given}
            load_config(**choices, overrides=parse_assignments(given["assignments"]))


def test_the_guides_configurations_and_sweep_files_are_valid(tmp_path):
    guides = "configuration", "learners-and-methods", "environments", "sequences", "branching"
    for name in (*guides, "sweeps", "slurm"):
        for text in blocks(ROOT / "docs" / "guides" / f"{name}.md", "yaml"):
            if "presets" in (settings := yaml.safe_load(text)):
                read_options({"name": name} | _respelled(settings))
            else:
                (tmp_path / "run.yaml").write_text(text)
                load_config(tmp_path / "run.yaml")


def test_the_ingredients_of_flatland_plus_are_its_presets():
    (text,) = blocks(ROOT / "docs/guides/flatland-plus.md", "yaml")
    assert yaml.safe_load(text)["env"].items() <= load_config("flatland-plus").env.items()


def test_the_example_files_load():
    tasks = load_config(ROOT / "examples" / "partial-change.yaml").build_tasks()
    assert [(task.params.size, task.steps) for task in tasks] == [(6, 320_000), (6, 320_000), (8, 160_000)]
    tasks = load_config(ROOT / "examples" / "own-stages.yaml", scale="smoke").build_tasks()
    assert [[stage.steps for stage in task.stages] for task in tasks] == [[40_000, 40_000], [40_000, 80_000]]


def test_every_option_has_a_description():
    assert docs_reference.undescribed_options() == []


def test_an_option_without_a_description_is_found(monkeypatch):
    class Inner(Options):
        bare: int = 0

    class Outer(Options):
        parts: tuple[Inner, ...] | None = Field(None, description="Some parts.")

    monkeypatch.setitem(ENVIRONMENTS, "outer", Outer)
    found = docs_reference.undescribed_options()
    assert "Inner.bare" in found
    assert "Outer.parts" not in found


def test_every_public_name_has_a_description():
    markers = docs_reference.API_MARKER.findall(page("reference/api"))
    assert {"crl_jax", "aacl_jax", "cde_jax", "crl_envs", "crl_lab"} <= set(markers)
    assert docs_reference.undescribed_names() == []


def test_every_argument_of_the_command_has_a_description():
    for name, parser in docs_reference.commands().items():
        assert [action.dest for action in parser._actions if not action.help] == [], name


def test_every_method_and_preset_is_on_its_page():
    described = page("reference/methods").partition("<!-- table:")[0]
    assert [name for name in METHODS if f"`{name}`" not in described] == []
    assert [name for name in PRESETS if f"`{name}`" not in page("reference/presets")] == []


@pytest.mark.parametrize(
    ("heading", "preset", "count"),
    [
        ("MiniGrid", "minigrid-expansion", 10),
        ("Bigfish", "bigfish-expansion", 18),
        ("Flatland", "flatland-custom", 16),
    ],
)
def test_the_tables_of_scales_are_true(heading, preset, count):
    section = page("reference/presets").split(f"### {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| `([\w.]+)`[^|]*\| (.*) \| (.*) \| (.*) \|$", section, re.MULTILINE)
    assert len(rows) == count
    for scale, *column in zip(SCALES, *(row[1:] for row in rows), strict=True):
        documented = {
            key: value.split(", ") if key.endswith(("channels", "sizes")) else value.replace(",", "")
            for (key, *_), value in zip(rows, column, strict=True)
        }
        config = load_config(preset, scale=scale)
        assert load_config(config, overrides=documented) == config


@each_page(list(docs_reference.PAGES))
def test_the_generated_pages_are_current(path):
    assert path.read_text("utf-8") == docs_reference.PAGES[path](), "run make docs"


@each_page([path for path in PAGES if re.search("^<!-- table:", path.read_text("utf-8"), re.MULTILINE)])
def test_the_generated_tables_are_current(path):
    text = path.read_text("utf-8")
    assert docs_tables.with_current_tables(text) == text, "run make docs"


def test_links_lead_somewhere_in_the_repository():
    """The site's build checks links too, but not the README's, and it accepts anchors that only it has."""
    for source in [ROOT / "CHANGELOG.md", *PAGES]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", source.read_text("utf-8")):
            target = source.parent / path if path else source
            assert target.exists(), f"{source.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, source.name
