"""Calibrate EWC's λ on Flatland's training tasks. Nothing here sees the corridor."""

import argparse

import jax
import jax.numpy as jnp
import pandas as pd

import crl_lab
from crl_envs import host_session
from crl_lab.training.experiment import Experiment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lambdas", type=float, nargs="+", default=[0, 0.1, 1, 10, 100, 1000, 10_000])
    parser.add_argument("--scale", default="cpu")
    parser.add_argument("--backend", default="native")
    parser.add_argument("--seed", type=int, default=1000, help="one that no reported result uses")
    parser.add_argument("--stage-steps", type=int, default=40_000, help="for each stage after the first task")
    parser.add_argument("--episodes", type=int, default=32)
    arguments = parser.parse_args()

    settings = {"method": "dqn-ewc", "scale": arguments.scale, "first_seed": arguments.seed}
    experiment = Experiment(
        crl_lab.load_config("flatland-custom", **settings, overrides={"env.backend": arguments.backend})
    )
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
                continue
            rows = {}
            for row, strength in enumerate(arguments.lambdas):
                alone = jax.tree.map(lambda x, row=row: x[row : row + 1], state)
                results = experiment.evaluate(alone, arguments.episodes, range(position + 1))
                rows[strength] = {
                    task.name: found["completion"][0]
                    for task, found in zip(experiment.tasks, results, strict=False)
                }
            table = pd.DataFrame(rows).T.rename_axis("λ")
            print(f"Completion after {experiment.tasks[position].name}")
            print(table.assign(Mean=table.mean(axis=1)).round(3), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
