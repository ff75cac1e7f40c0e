"""What a release's manual showed, or its packages exported, must stay where it was. Only add to this."""

from pkgutil import resolve_name

import pytest

from crl_lab import load_run
from locations import ROOT

NAMES = {
    "crl_jax": """
        ActiveTask Context EnvSpec Environment Learner Method Model Options Policy Recipe Stage Task TimeStep
        TimeStep.first activate chain continual_metrics evaluate
    """,
    "aacl_jax": "METHODS AaclOptions Impala ImpalaOptions ImpalaState action_representations",
    "cde_jax": "METHODS Dqn DqnOptions DqnState Expansion",
    "crl_envs": """
        AtlantisOptions BigfishOptions EmptyRoom EnvOptions EnvpoolOptions FlatlandOptions FourRooms
        FourRoomsOptions FrameReader GymnasiumOptions GymnaxOptions HostError LavaCrossing LavaCrossingOptions
        MiniGridOptions RoomParams ScenarioFileError ScenarioList UnsupportedScenarioError host_session
        load_scenario load_statistics read_scenarios scenario_of write_scenarios
    """,
    "crl_envs.flatland.native": """
        Flatland FlatlandParams FlatlandState Penalties Pool Railway Rewards Trains advance complete
        deadlock_avoidance deadlocked deciding is_over make_pool make_pools predict shortest_path speed start
        stuck tree useful_actions
    """,
    "crl_lab": """
        ENVIRONMENTS METHODS Config Config.build_learner Config.build_tasks CrlError Study Study.curves
        Study.run Study.table Study.train cached_scenarios export_policy load_config load_plugin load_policy
        load_results load_run load_sweep render_gif sweep sweep_status train write_report
    """,
    "crl_lab.rail_policy": "RailPolicy",
    # The `crl` command of an editable install imports this, and Slurm's queued job scripts run the next.
    "crl_lab.cli": "main",
    "crl_lab.sweeps.job": "Job main",
}
SCRIPTS = """
    aacl_calibration aacl_complete_change aacl_curves aacl_figure_13 aacl_figure_14 aacl_runtimes aacl_table_1
    aacl_table_2 aacl_table_10 aacl_table_11 aacl_table_12 aacl_table_13 aacl_table_14 aacl_table_15
    aacl_table_16 aacl_table_17 cde_figure_3 cde_figure_5 cde_figure_6 cde_figure_7 cde_figure_8 cde_table_1
    cde_table_2 cde_table_4 flatland_ablation flatland_corridor flatland_failures flatland_lambda
    flatland_pathfinding flatland_plus flatland_transfer kill_soak reproduce_all tuning_ablation
    two_core_ceiling
"""


def exists(name):
    try:
        resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


@pytest.mark.parametrize("module", NAMES)
def test_each_released_name_can_be_imported(module):
    assert [name for name in NAMES[module].split() if not exists(f"{module}:{name}")] == []


@pytest.mark.parametrize("script", SCRIPTS.split())
def test_each_released_script_is_in_its_place_and_imports(script):
    assert resolve_name(script).__file__ == str(ROOT / "experiments" / f"{script}.py")


def test_a_restored_run_has_the_attributes_that_the_manual_showed():
    run = load_run(ROOT / "checkpoints" / "minigrid-aacl")
    assert [len(task.actions) for task in run.experiment.tasks] == [7, 5, 3]
    assert (len(run.tasks), run.config.method["name"]) == (3, "aacl")
