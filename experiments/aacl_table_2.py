"""AACL's Table 2: contraction on Bigfish and Atlantis."""

from crl_lab import Study

PRESETS = ["bigfish-contraction", "atlantis-contraction"]
METHODS = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "aacl", "all"]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, METHODS))


if __name__ == "__main__":
    Study.run(main)
