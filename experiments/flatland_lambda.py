"""Compare EWC's strengths and Fisher informations on Flatland's training tasks, without the corridor.

One seed of one Fisher information takes three minutes of one core. docs/papers/tuning.md has our results.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import pandas as pd

import crl_lab
from crl_envs import host_session
from crl_lab.training.experiment import Experiment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lambdas", type=float, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--fisher", choices=["softmax", "legal", "taken"], default="softmax")
    parser.add_argument("--scale", default="cpu")
    parser.add_argument("--backend", default="native")
    parser.add_argument("--seed", type=int, default=1000, help="one that no reported result uses")
    parser.add_argument("--stage-steps", type=int, default=40_000, help="for each stage after the first task")
    parser.add_argument("--episodes", type=int, default=64)
    parser.add_argument("--out", type=Path, default=Path("runs/flatland-lambda"), help="for the CSV file")
    arguments = parser.parse_args()

    settings = {"method": "dqn-ewc", "scale": arguments.scale, "first_seed": arguments.seed}
    options = {"env.backend": arguments.backend, "learner.fisher": arguments.fisher, "evaluation.tasks": []}
    experiment = Experiment(crl_lab.load_config("flatland-custom", **settings, overrides=options))
    arguments.out.mkdir(parents=True, exist_ok=True)
    tables = {}
    learner, strengths = experiment.learner, jnp.array(arguments.lambdas, jnp.float32)
    first_budget = experiment.sequence.curriculum[0].training_stages[0].steps
    with host_session():
        state = experiment.init()
        for position, stages in enumerate(experiment.stages):
            steps = arguments.stage_steps if position else first_budget
            for index, stage in enumerate(stages):
                state = (experiment.begin_stage if index else experiment.begin_task)(state, stage)
                state, _ = experiment.train_chunk(state, stage, steps // learner.steps_per_update)
            state = experiment.end_task(state, stage)
            if position == 0:  # λ has had no effect so far, so all values go on from the same network.
                state = jax.tree.map(lambda x: x.repeat(len(strengths), 0), state)
                state = state.replace(hyper=state.hyper | {"ewc_lambda": jnp.copy(strengths)})
                experiment = experiment.with_runs([experiment.config] * len(strengths))
                continue
            step = experiment.schedule.boundaries[position + 1]
            results = experiment.evaluate(state, step, arguments.episodes, range(position + 1))
            columns = {task.name: x["completion"] for task, x in zip(experiment.tasks, results, strict=False)}
            table = pd.DataFrame(columns, arguments.lambdas).rename_axis("λ")
            tables[experiment.tasks[position].name] = table
            print(f"Completion after {experiment.tasks[position].name}")
            print(table.assign(Mean=table.mean(axis=1)).round(3), end="\n\n", flush=True)
    every = pd.concat(tables, names=["after"]).assign(fisher=arguments.fisher, seed=arguments.seed)
    every.to_csv(arguments.out / f"{arguments.fisher}-{arguments.seed}.csv", float_format="%.4f")


if __name__ == "__main__":
    main()
