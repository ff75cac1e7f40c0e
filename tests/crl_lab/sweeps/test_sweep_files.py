"""What a sweep file expands to, and which are refused. Nothing here trains."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crl_lab import METHODS, CrlError, load_config, load_sweep
from crl_lab.sweeps.options import SlurmOptions
from crl_lab.sweeps.plan import safe_folder
from locations import ROOT

CLEAN = """\
presets: [minigrid-expansion]
methods: [ft, online-ewc]
seeds: 2
set:
  steps_per_task: 3000000
grid:
  learner.learning_rate: [0.0001, 0.001]
slurm:
  time: 90
  memory: 16G
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_sweep(tmp_path / "mine.yaml")

    return write_and_load


def test_the_example_has_24_ordinary_runs_in_three_programs():
    runs = load_sweep(ROOT / "examples" / "sweep.yaml").runs
    assert [run.program for run in runs] == [0] * 8 + [1] * 8 + [2] * 8
    assert runs[14].path == Path("runs/learning-rates-cpu/minigrid-contraction/ft/learning_rate=0.003/seed-2")
    assert runs[14].config == load_config(
        "minigrid-contraction", method="ft", first_seed=2, overrides={"learner.learning_rate": 0.003}
    )


def test_only_options_that_set_shapes_need_another_program():
    grid = {"learner.hidden_size": [8, 16], "learner.discount": [0.9, 1], "method.ewc_lambda": [0, 1, 10]}
    runs = load_sweep({"presets": "minigrid-expansion", "methods": ["online-ewc", "ft"], "grid": grid}).runs
    assert [run.program for run in runs] == [0] * 6 + [1] * 6 + [2] * 2 + [3] * 2
    assert runs[-1].path.parent.name == "hidden_size=16,discount=1.0"


@pytest.mark.parametrize("method", METHODS)
def test_every_hyperparameter_is_an_option_that_a_sweep_can_trace(method):
    config = load_config("cartpole-physics", method=method, scale="smoke")
    learner = config.build_learner()
    assert config.traced_options(learner).keys() == learner.hyper.keys()


def test_the_limit_counts_only_each_methods_own_options():
    grid = {"method.ewc_lambda": range(1, 41), "method.mas_lambda": range(1, 41)}
    settings = {"presets": "cartpole-physics", "methods": ["dqn-ewc", "dqn-mas"], "seeds": 40, "grid": grid}
    assert len(load_sweep(settings).runs) == 2 * 40 * 40


def test_accents_give_one_folder_however_they_are_encoded(load):
    composed, apart = (
        load(f"name: {name}\npresets: minigrid-expansion").out for name in ("r\xe9", "re\u0301")
    )
    assert composed == apart


def test_a_preset_may_be_a_file_beside_the_sweep(load, tmp_path):
    (tmp_path / "own tasks.yaml").write_text("env: minigrid\nmethod: ft\ntasks: [{actions: [left, forward]}]")
    (run,) = load("presets: own tasks.yaml").runs
    assert (run.config.name, run.config.method["name"]) == ("own tasks", "ft")


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("3000000", "3e6").replace("0.0001", "1e-4"),
        CLEAN.replace("3000000", "3_000_000").replace("90", "1:30:00").replace("16G", "16 GB"),
        CLEAN.upper().replace("90", "1.5h"),
        CLEAN.replace("learner.learning_rate", "learner:\n    learning_rate"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_runs(load, saved):
    clean, found = load(CLEAN), load(saved)
    assert (found.runs, found.options.slurm) == (clean.runs, clean.options.slurm)
    assert (found.options.slurm.time, found.options.slurm.memory) == (90, 16_384)


BOMB = "a0: &a0 [x, x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
HUNDRED = list(range(1, 101))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty.*`presets: "),
        (CLEAN + "seeds: 3", "'seeds' appears again on line 11"),
        (CLEAN.replace("seeds: 2", "seeds: few"), "seeds is 'few': should be a whole number"),
        (CLEAN.replace("seeds: 2", "seeds: [1, 2]"), "seeds: should be how many"),
        (CLEAN.replace("0.001", "fast"), "learner.learning_rate is 'fast': should be a number"),
        (CLEAN.replace("0.001", "1e-4"), "two points are the same"),
        (CLEAN.replace("learning_rate", "learning_rat"), "Did you mean 'learner.learning_rate'"),
        (CLEAN.replace("learner.learning_rate", "method.ewc_lamda"), "Did you mean 'method.ewc_lambda'"),
        (CLEAN.replace("[0.0001, 0.001]", "[]"), "grid.learner.learning_rate: is empty"),
        (CLEAN.replace("presets", "preset"), "Did you mean 'presets'"),
        (CLEAN.replace("ft,", "tf,"), "unknown method 'tf'"),
        (CLEAN.replace("steps_per_task", "seeds"), "seeds cannot be under set or grid"),
        (CLEAN.replace("steps_per_task", "learner.learning_rate"), "under both set and grid"),
        (CLEAN.replace("90", "1:30"), "slurm.time: '1:30' is ambiguous"),
        (CLEAN.replace("90", "3"), "two minutes longer"),
        (CLEAN.replace("16G", "16"), "slurm.memory: '16' should be a number with its unit"),
        (CLEAN.replace("memory", "mem"), "unknown slurm key 'mem'"),
        (CLEAN + '  partition: "a\\ntouch b"', "slurm.partition: should be one line"),
        (CLEAN.replace("seeds: 2", "seeds: 25001"), "more than 100,000 runs"),
        (
            "presets: minigrid-complete\nmethods: ft\ngrid:"
            + "".join(
                f"\n  learner.{key}: {HUNDRED}" for key in ("batch_size", "hidden_size", "unroll_length")
            ),
            "more than 100,000 runs",
        ),
        (BOMB, "use fewer aliases"),
        (CLEAN + "#" * 1_000_000, "larger than 1 MB"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_file_is_named_with_the_cause(load, text, message):
    with pytest.raises(CrlError, match=rf"mine\.yaml.*{message}"):
        load(text)


@pytest.mark.parametrize(
    ("time", "minutes"), [("2-03:04:05", 3065), ("2d", 2880), ("1_440", 1440), ("1e2", 100), ("45 min", 45)]
)
def test_times(time, minutes):
    assert SlurmOptions(time=time).time == minutes


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_text_gives_one_harmless_folder_of_its_own(one, other):
    name = safe_folder(one)
    assert (name == safe_folder(other)) == (one == other)
    assert len(name.encode()) < 200
    assert name[0] not in ".-="
    assert not set(name) & set("/\\ '\"<>$`;&|*?%\n\0")
