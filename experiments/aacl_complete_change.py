"""AACL and its baselines when all the actions change between tasks."""

from crl_lab import Study

METHODS = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "pc", "tdgr", "upgd", "aacl"]


def main(study: Study) -> None:
    runs = study.train(["minigrid-complete"], [*METHODS, ("mask", {"method.combine": False})])
    study.table(runs)
    study.curves(runs)


if __name__ == "__main__":
    Study.run(main)
