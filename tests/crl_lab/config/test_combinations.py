"""Naming learners, chains and networks, in configurations, sweeps and plugins."""

import pytest

from crl_lab import LEARNERS, METHODS, CrlError, load_config, load_plugin, load_sweep
from crl_lab.config.catalogue import recipe_for, usual_learner
from crl_lab.config.resolve import changes_from_preset
from crl_lab.config.scales import dqn, impala, methods, on_policy
from locations import ROOT

ROOM = "minigrid-complete"
RELEASED = {
    "impala": "aacl aacl-o aacl-e aacl-oe aacl-l ft ind all ewc online-ewc clear mask pc upgd tdgr",
    "dqn": "cde cde-bn cde-mv dqn dqn-ewc dqn-pau dqn-pau-ewc dqn-mas dqn-cbp packnet bbf",
    "a2c": "a2c",
    "ppo": "ppo",
}


def test_without_a_learner_each_released_name_has_the_one_that_it_had():
    found = {name: usual_learner(name) for names in RELEASED.values() for name in names.split()}
    assert found == {name: learner for learner, names in RELEASED.items() for name in names.split()}
    assert len(found) == 28


@pytest.mark.parametrize(
    ("settings", "given"),
    [
        ({}, {"learner": "PPO"}),
        ({"learner": "ppo"}, {}),
        ({"learner": {"name": "ppo"}}, {}),
        ({"learner.name": "ppo"}, {}),
        ({}, {"overrides": {"learner": "ppo"}}),
        ({"learner": {"name": "impala", "policy_lag": 3}}, {"overrides": {"learner.name": "ppo"}}),
    ],
)
def test_a_learner_alone_is_fine_tuned_however_it_is_named(settings, given):
    config = load_config({"preset": ROOM} | settings, **given)
    assert config == load_config(ROOM, learner="ppo", method="ft") == load_config(config)
    assert (config.label, changes_from_preset(config)) == ("ft-on-ppo", {"learner.name": "ppo"})


def test_naming_the_usual_learner_changes_nothing():
    assert load_config(ROOM, method="ewc", learner="impala") == load_config(ROOM, method="ewc")
    assert load_config(load_config(ROOM, method="a2c"), method="ppo").learner["name"] == "ppo"


def test_ppos_update_is_under_method_when_ppo_is_the_method_and_otherwise_under_learner():
    as_method = load_config(ROOM, method="ppo", overrides={"method.clip": 0.1}).build_learner()
    as_learner = load_config(ROOM, learner="ppo", overrides={"learner.clip": 0.1}).build_learner()
    assert as_method.options == as_learner.options
    with pytest.raises(CrlError, match=r"Did you mean 'learner\.clip'"):
        load_config(ROOM, learner="ppo", overrides={"method.clip": 0.1})


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ({"name": "Online_EWC + mas", "online-ewc": {"ewc-lambda": "3"}}, {}),
        ({"name": "online-ewc+mas", "ewc_lambda": 3, "mas": None}, {}),
        ({"name": "online-ewc+mas", "ewc_lambda": 5}, {"method.online-ewc.ewc_lambda": 3}),
        ({"name": "online-ewc+mas", "online_ewc": {"ewc_lambda": 5}}, {"method.ewc_lambda": 3}),
        ({"name": "online-ewc", "online_ewc": {"ewc_lambda": 3}}, {"method": "online-ewc+mas"}),
        ({"name": "online-ewc+clear", "ewc_lambda": 3, "replay_steps": 9}, {"method": "online-ewc+mas"}),
    ],
)
def test_chained_methods_have_options_under_their_own_names(method, overrides):
    config = load_config({"preset": ROOM, "scale": "smoke", "method": method}, overrides=overrides)
    assert config.method["name"] == "online-ewc+mas"
    assert (config.method["online_ewc"]["fisher_samples"], config.method["mas"]["importance_samples"]) == (
        32,
        32,
    )
    assert changes_from_preset(config) == {"method.online_ewc.ewc_lambda": 3}
    assert (
        config.traced_options(config.build_learner())["online_ewc.ewc_lambda"]
        == "method.online_ewc.ewc_lambda"
    )


def test_a_strength_has_a_default_for_each_learner_also_in_a_chain():
    alone = {name: recipe_for("ewc", name).options().ewc_lambda for name in LEARNERS}
    assert alone == {name: recipe_for("ewc+upgd", name).options().ewc.ewc_lambda for name in LEARNERS}
    assert alone["impala"] == 10 and len(set(alone.values())) > 1
    with pytest.raises(CrlError, match="greater than or equal to 0"):
        load_config(ROOM, method="ewc", learner="ppo", overrides={"method.ewc_lambda": -1})


@pytest.mark.parametrize(
    ("source", "method", "learner", "overrides", "message"),
    [
        (ROOM, "ft", "pop", {}, "unknown learner 'pop'. Did you mean 'ppo'"),
        (ROOM, "ewc+", None, {}, "without a method on each side"),
        (ROOM, "ewc,clear", None, {}, "join them as in ewc.cbp"),
        (ROOM, "ewc", None, {"learner.clip": 0.1}, "learner is impala, and that is an option of ppo"),
        (ROOM, "mas+ewc", "ppo", {"method.lambda": 1}, "Did you mean 'method.*_lambda'"),
        (ROOM, "ewc+ewc", None, {}, "appears twice"),
        (ROOM, "+".join(["ewc"] * 1000), None, {}, "at most 16"),
        (ROOM, "ewc+cpb", None, {}, "Did you mean 'cbp'"),
        (ROOM, "cde+bbf", None, {}, "each build a learner"),
        (ROOM, "dqn-ewc", "ppo", {}, "The method ewc runs on every learner"),
        (ROOM, "cde", "ppo", {}, "cde needs Q-values and a learner with a replay buffer, which ppo does not"),
        (ROOM, "cde+clear", None, {}, "clear needs one network that lasts .*, which cde rules out"),
        (
            ROOM,
            "aacl+ewc",
            None,
            {"method.ewc_lambda": 1},
            "set method.aacl.ewc_lambda or method.ewc.ewc_lambda",
        ),
        (
            ROOM,
            "ewc+mas",
            None,
            {"method.ewc.lambda": 1},
            "unknown key 'method.ewc.lambda'.*Keys here: ewc_lambda",
        ),
        (ROOM, "aacl-o+mas", None, {"method.ewc_lambda": 1}, "method.aacl_o.ewc_lambda would have no effect"),
        (ROOM, "ft", "dqn", {"learner.memory": "gru"}, "trains on single transitions"),
        (ROOM, "tdgr", None, {"learner.memory": "gru"}, "tdgr needs a network without memory"),
        (ROOM, "tdgr", None, {"learner.previous_step": False}, "set learner.previous_step=true"),
        (ROOM, "ft", "ppo", {"learner.memory_size": 8}, "no effect, because the network has no memory"),
        (ROOM, "ft", "ppo", {"learner.network": "resnet"}, "unknown network 'resnet'.*--plugin"),
        ("cartpole-physics", "ft", "dqn", {"learner.network": "conv"}, "do not fit observations of shape"),
        (
            "flatland-custom",
            "aacl",
            None,
            {},
            "aacl needs a single agent, which this environment does not have",
        ),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(source, method, learner, overrides, message):
    with pytest.raises(CrlError, match=message):
        load_config(source, method=method, learner=learner, overrides=overrides)


def test_a_sweep_crosses_learners_and_methods_and_each_option_reaches_those_that_have_it(tmp_path):
    settings = {
        "presets": ROOM,
        "scale": "smoke",
        "learners": ["impala", "ppo"],
        "methods": ["ft", "ewc", "ewc+mas"],
    }
    settings |= {
        "set": {"learner.clip": 0.1, "method.mas.mas_lambda": 7},
        "grid": {"method.ewc_lambda": [1, 2]},
    }
    runs = load_sweep(settings, tmp_path).runs
    folders = {run.path.parent.relative_to(tmp_path / ROOM).as_posix(): run for run in runs}
    assert len(folders) == 10 and len({run.program for run in runs}) == 6
    assert {"ft", "ft-on-ppo", "ewc/ewc_lambda=2.0"} < folders.keys()
    config = folders["ewc+mas-on-ppo/ewc.ewc_lambda=2.0"].config
    assert [
        config.option(key) for key in ("learner.clip", "method.mas.mas_lambda", "method.ewc.ewc_lambda")
    ] == [0.1, 7, 2]
    with pytest.raises(CrlError, match="use the top-level learners"):
        load_sweep({"presets": ROOM, "grid": {"learner.name": ["ppo"]}}, tmp_path)


def test_every_setting_of_a_scale_is_an_option_of_its_learner_or_of_some_method():
    of_methods = {name for recipe in METHODS.values() for name in recipe.options.model_fields}
    for table, learner in ((impala, "impala"), (dqn, "dqn"), (on_policy, "ppo"), (methods, "ppo")):
        for scales in (
            table.ANY_OTHER,
            *table.BY_ENVIRONMENT.values(),
            *getattr(table, "BY_PRESET", {}).values(),
        ):
            for scale in scales.values():
                assert scale.get("only", {}).keys() <= METHODS.keys()
                for settings in (scale, *scale.get("only", {}).values()):
                    assert (
                        settings.get("learner", {}).keys()
                        <= LEARNERS[learner].options_type.model_fields.keys()
                    )
                    assert settings.get("method", {}).keys() <= of_methods


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("NETWORKS = {'mine': nn.Dense(3)}", "should be a Flax module's class"),
        ("NETWORKS = {'mlp': nn.Dense}", "'mlp' is taken"),
        ("LEARNERS = {'mine': dict}", "should be a subclass of Algorithm"),
        (
            "class Mine(Algorithm): pass\nLEARNERS = {'mine': Mine}",
            "must also define head, loss, minibatches",
        ),
    ],
)
def test_a_plugins_wrong_entry_is_named(code, message, tmp_path, no_plugins_left):
    (tmp_path / "own.py").write_text(f"import flax.linen as nn\nfrom crl_jax import Algorithm\n{code}\n")
    with pytest.raises(CrlError, match=message):
        load_plugin(tmp_path / "own.py")


def test_a_plugin_that_builds_its_own_learner_joins_a_chain_and_may_be_called_cbp(tmp_path, no_plugins_left):
    (tmp_path / "own.py").write_text(
        (ROOT / "examples/shrink_and_perturb.py").read_text().replace('"shrink-perturb"', '"cbp"')
    )
    load_plugin(tmp_path / "own.py")
    assert load_config(ROOM, method="cbp+mas").build_learner().hyper.keys() >= {"cbp.kept", "mas.mas_lambda"}
    with pytest.raises(
        CrlError, match=r"cbp builds its own learner, which is not ppo\. Choose the learner from: impala"
    ):
        load_config(ROOM, method="cbp", learner="ppo")
