"""AACL's Table 11: five MiniGrid tasks."""

from crl_lab import Study

PRESETS = ["minigrid-5-tasks"]
METHODS = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "aacl"]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, METHODS))


if __name__ == "__main__":
    Study.run(main)
