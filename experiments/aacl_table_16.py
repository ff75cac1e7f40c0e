"""AACL's Table 16: all methods on MiniGrid, with the ablations."""

from crl_lab import Study
from crl_lab.studies.study import Variant

PRESETS = ["minigrid-expansion", "minigrid-contraction"]
METHODS = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "pc", "tdgr", "upgd", "aacl", "all"]
ABLATIONS = ["aacl-o", "aacl-e", "aacl-oe", "aacl-l"]
SWITCHED: list[Variant] = [
    ("ft", {"learner.mask_in_loss": False}),
    ("aacl", {"method.ssl_softmax": "current"}),
]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, [*METHODS, *ABLATIONS, *SWITCHED]))


if __name__ == "__main__":
    Study.run(main)
