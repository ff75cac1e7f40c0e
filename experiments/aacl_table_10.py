"""AACL's Table 10: expansion and contraction combined, on MiniGrid."""

from crl_lab import Study

PRESETS = ["minigrid-expansion-contraction", "minigrid-contraction-expansion"]
METHODS = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "aacl"]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, METHODS))


if __name__ == "__main__":
    Study.run(main)
