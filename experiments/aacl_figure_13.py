"""AACL's Figure 13: its sensitivity to three options."""

from crl_lab import Study, load_config
from crl_lab.studies.figures import against_options

PRESETS = ["minigrid-expansion", "minigrid-contraction"]
# Each option's label, and the multiples of its default to try.
OPTIONS = {
    "method.embedding_size": ("Representation size", (0.5, 2)),
    "method.ewc_lambda": ("λ", (0.05, 5)),
    "method.exploration_steps": ("Exploration steps", (0.5, 2)),
}
METRICS = ["continual_return", "forgetting", "forward_transfer"]


def main(study: Study) -> None:
    default = load_config(PRESETS[0], method="aacl", scale=study.scale)
    changed = [
        ("aacl", {key: round(factor * default.option(key))})
        for key, (_, factors) in OPTIONS.items()
        for factor in factors
    ]
    runs = study.train(PRESETS, ["ft", "aacl", *changed])
    labels = {key: label for key, (label, _) in OPTIONS.items()}
    study.figure(runs, lambda title: against_options(title, runs, labels, METRICS))


if __name__ == "__main__":
    Study.run(main)
