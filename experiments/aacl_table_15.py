"""AACL's Table 15: expansion on Atlantis."""

from crl_lab import Study

PRESETS = ["atlantis-expansion"]
METHODS = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "aacl", "all"]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, METHODS))


if __name__ == "__main__":
    Study.run(main)
