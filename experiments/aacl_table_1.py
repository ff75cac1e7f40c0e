"""AACL's Table 1: eight methods and three ablations on MiniGrid."""

from crl_lab import Study

PRESETS = ["minigrid-expansion", "minigrid-contraction"]
METHODS = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "aacl", "aacl-o", "aacl-e", "aacl-oe", "all"]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, METHODS))


if __name__ == "__main__":
    Study.run(main)
