"""AACL's Figure 14: t-SNE of its action representations."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import jax
import numpy as np
from matplotlib.axes import Axes

from aacl_jax import AaclOptions, Impala, action_representations
from crl_envs.extras import install_hint, is_installed
from crl_envs.minigrid.room import ACTIONS
from crl_lab import CrlError, Study, load_run
from crl_lab.config.schema import options_of
from crl_lab.studies.figures import COLOURS, add_legend, panels

PRESET, SIZES = "minigrid-contraction", (7, 5, 3)
POINTS_PER_ACTION = {"smoke": 20, "cpu": 1000, "paper": 1000}


def represent(path: Path, task: int) -> tuple[np.ndarray, np.ndarray]:
    """Random transitions' representations at the end of a task, and their actions."""
    run = load_run(path, after_task=task)
    state = jax.tree.map(lambda x: x[0], run.state.method)
    count = POINTS_PER_ACTION[run.config.scale] * int(run.tasks[task].action_mask.sum())
    learner, options = cast(Impala, run.experiment.learner), AaclOptions(**options_of(run.config.method))
    key = jax.random.PRNGKey(0)
    return jax.device_get(action_representations(learner, options, state, key, run.tasks[task], count))


def draw(axes: Sequence[Axes], path: Path, titles: Sequence[str]) -> None:
    """A panel for each of the run's tasks. They share one t-SNE, so that places compare."""
    from sklearn.manifold import TSNE

    vectors, labels = zip(*(represent(path, task) for task in range(len(titles))), strict=True)
    embedded = TSNE(random_state=0).fit_transform(np.concatenate(vectors))
    parts = np.split(embedded, np.cumsum([len(actions) for actions in labels[:-1]], dtype=int))
    for panel, title, points, actions in zip(axes, titles, parts, labels, strict=True):
        # Equal transitions coincide, so they are drawn in the order that they came, not one action on top.
        panel.scatter(points[:, 0], points[:, 1], c=np.array(COLOURS)[actions], s=3, linewidths=0)
        for action in np.unique(actions):
            panel.plot([], [], "o", color=COLOURS[action], label=ACTIONS[action])
        panel.update_datalim(embedded)
        panel.set(title=title, xticks=[], yticks=[])


def main(study: Study) -> None:
    if not is_installed("tsne"):
        raise CrlError(f"this figure needs scikit-learn. {install_hint('tsne')}")
    alone = [("aacl", {"tasks": [{"actions": list(ACTIONS[:size])}]}) for size in SIZES[1:]]
    study.require(runs := study.train([PRESET], ["aacl", *alone]))
    for row, seed in enumerate(runs[0].seeds):
        figure, axes = panels(f"{study.title}, {study.scale} scale, seed {seed}", 2, 3)
        axes[1, 0].remove()
        titles = [f"{size} actions" + ", fine-tuned" * bool(task) for task, size in enumerate(SIZES)]
        draw(list(axes[0]), runs[0].paths[row], titles)
        for task in range(1, len(SIZES)):
            draw([axes[1, task]], runs[task].paths[row], [f"{SIZES[task]} actions, learned alone"])
        add_legend(figure)
        study.save_figure(figure, f"seed-{seed}")


if __name__ == "__main__":
    Study.run(main)
