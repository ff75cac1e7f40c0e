"""Why trains do not arrive: on a run's validation scenarios, beside the rule that avoids deadlocks."""

import argparse
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import pandas as pd
from jax import Array

import crl_lab
from crl_envs.flatland import native
from crl_jax import TimeStep

CAUSES = ("deadlock", "lost", "late", "never left")


@dataclass(frozen=True)
class Diagnosed(native.Flatland):
    """Its measures also have the share of trains that failed for each cause."""

    def reset(self, key: Array, params: Any, scenario: Any = None) -> tuple[Any, TimeStep]:
        state, timestep = super().reset(key, params, scenario)
        return state, timestep.replace(info=timestep.info | dict.fromkeys(CAUSES, jnp.zeros(())))

    def account(self, *arguments: Any) -> tuple[Any, TimeStep]:
        state, timestep = super().account(*arguments)
        railway, trains = arguments[-1].pool.railway(state.scenario), state.trains
        lost = trains.on_map & (railway.distance(trains.place) < 0)
        stuck = native.stuck(railway, trains) & ~lost
        failed = stuck, lost, trains.on_map & ~stuck & ~lost, ~trains.on_map & ~trains.done
        shares = {cause: x.sum() / railway.terms.train_count for cause, x in zip(CAUSES, failed, strict=True)}
        return state, timestep.replace(info=timestep.info | shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run or an export on the native back end")
    parser.add_argument("--episodes", type=int, default=256, help="per seed and task")
    arguments = parser.parse_args()
    run, rows = crl_lab.load_run(arguments.run), {}
    for position in range(len(run.config.tasks) - 1, len(run.tasks)):
        task = run.tasks[position]
        env = Diagnosed(**vars(task.env))
        for name, driver in (("agent", None), ("rule", "deadlock-avoidance")):
            means = run.play(
                task.replace(env=replace(env, driver=driver)), arguments.episodes, driven=bool(driver)
            )
            rows[run.experiment.tasks[position].name, name] = {
                key: means[key].mean() for key in ("completion", *CAUSES)
            }
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
