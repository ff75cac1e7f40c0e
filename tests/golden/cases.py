"""Short runs whose results release 0.2.0 recorded in outputs.json. A refactoring must not move them.

They have that release's values of the options whose defaults have changed. After a deliberate change to
a learner's arithmetic or random numbers, record the affected cases again, and say so in CHANGELOG.md:

    python tests/golden/cases.py FOLDER [CASE ...]
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import crl_lab

OUTPUTS = Path(__file__).with_name("outputs.json")
_ROOM = {
    "preset": "minigrid-complete",
    "scale": "smoke",
    "learner": {"learning_rate": 3e-3},
    "evaluation": {"unseen_actions": True},
}
_POLE = {
    "preset": "cartpole-physics",
    "scale": "smoke",
    "steps_per_task": 800,
    "learner": {"learning_rate": 3e-3},
}
_RAILS = {
    "scale": "smoke",
    "env": {"name": "flatland", "pool_size": 8, "evaluation_pool_size": 4},
    "tasks": [{"env": {"map": "corridor"}, "steps": 400}] * 2,
    "evaluation": {"interval": 200, "tasks": []},
    "learner": {"learning_rate": 3e-3},
}
# With more epochs, PPO amplifies a difference in the last bit until it takes other actions.
_SHORT_PPO = {"name": "ppo", "epochs": 2}
_ON_IMPALA = "ft ind all aacl aacl-o aacl-e aacl-oe aacl-l ewc online-ewc clear mask pc upgd tdgr"
_ON_POLES = "dqn dqn-pau dqn-mas packnet a2c"
_TAKEN, _BY_TRAINING = {"learner.fisher": "taken"}, {"method.ranking_episodes": 0}

CASES = {
    **{name: _ROOM | {"method": name} for name in _ON_IMPALA.split()},
    **{name: _POLE | {"method": name} for name in _ON_POLES.split()},
    **{name: _POLE | _TAKEN | {"method": name} for name in ("dqn-ewc", "dqn-pau-ewc")},
    **{name: _POLE | _TAKEN | _BY_TRAINING | {"method": name} for name in ("cde", "cde-bn", "cde-mv")},
    "dqn-cbp": _POLE | {"method": {"name": "dqn-cbp", "maturity": 10, "replacement_rate": 0.01}},
    "bbf": _POLE | {"method": {"name": "bbf", "reset_interval": 150, "annealing_updates": 100}},
    "ft-on-poles": _POLE | {"method": "ft"},
    "ppo": _POLE | {"method": _SHORT_PPO},
    "ppo-uneven": _POLE | {"method": _SHORT_PPO, "learner": {"learning_rate": 3e-3, "environments": 3}},
    "cde-on-rails": _RAILS
    | _TAKEN
    | _BY_TRAINING
    | {"method": "cde", "method.rank_by": "score", "learner.n_step": 3},
    "ppo-on-rails": _RAILS | {"method": "ppo"},
}


def outputs(folder):
    """Return a finished run's returns, and the norms of its policy's weights, whatever their names."""
    policy = crl_lab.load_policy(folder)
    norms = sorted(float(np.linalg.norm(np.ravel(leaf))) for leaf in jax.tree.leaves(policy.params))
    return {"returns": crl_lab.load_results(folder).returns.ravel().tolist(), "norms": norms}


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        folder = Path(sys.argv[1], name)
        crl_lab.train(CASES[name], folder, checkpoint_seconds=0, progress=False)
        recorded = json.loads(OUTPUTS.read_text()) if OUTPUTS.exists() else {}
        lines = [
            f" {json.dumps(k)}: {json.dumps(x)}" for k, x in (recorded | {name: outputs(folder)}).items()
        ]
        OUTPUTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        jax.clear_caches()
