"""AACL's Table 13: exploring at random or with the last policy."""

from crl_lab import Study

PRESETS = ["minigrid-expansion", "minigrid-contraction"]
METHODS = ["aacl-l", "aacl"]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, METHODS))


if __name__ == "__main__":
    Study.run(main)
