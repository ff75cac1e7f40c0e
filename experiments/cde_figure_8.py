"""CDE's Figure 8: each anchor's activations after each task."""

from functools import partial
from operator import itemgetter

import jax
import numpy as np

from cde_jax.rational import rational
from crl_lab import Study, load_run
from crl_lab.studies.figures import COLOURS, add_legend, panels

INPUTS = np.linspace(-3, 3, 241)


def main(study: Study) -> None:
    study.require(runs := study.train(["flatland-custom"], ["cde"]))
    names = [task["name"] for task in runs[0].record["tasks"]]
    layers = len(runs[0].record["config"]["learner"]["hidden_sizes"])
    for path, seed in zip(runs[0].paths, runs[0].seeds, strict=True):
        title = f"{study.title}, {study.scale} scale, seed {seed}"
        figure, axes = panels(title, layers, len(names), sharey="row")
        for task, name in enumerate(names):
            state = load_run(path, after_task=task).state
            params, members = jax.tree.map(itemgetter(0), (state.model.params["torso"], state.scoreboard))
            for layer, panel in enumerate(axes[:, task]):
                plot = partial(panel.plot, INPUTS)
                plot(np.maximum(INPUTS, 0), color="0.6", linestyle=":", label="ReLU")
                for slot, born in enumerate(members.born[: members.count].tolist()):
                    coefficients = jax.tree.map(itemgetter(slot), params[f"activation{layer}"])
                    outputs = rational(jax.numpy.asarray(INPUTS), **coefficients)
                    plot(outputs, color=COLOURS[born], label=f"{names[born]}'s")
                panel.set(title=f"Layer {layer + 1}, after {name}", xlabel="Input")
        add_legend(figure, "The anchors that stay")
        study.save_figure(figure, f"seed-{seed}")


if __name__ == "__main__":
    Study.run(main)
