"""AACL's Table 17: all methods on Bigfish."""

from crl_lab import Study

PRESETS = ["bigfish-expansion", "bigfish-contraction"]
METHODS = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "pc", "tdgr", "upgd", "aacl", "all"]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, METHODS))


if __name__ == "__main__":
    Study.run(main)
