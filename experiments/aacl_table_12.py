"""AACL's Table 12: twenty MiniGrid tasks."""

from crl_lab import Study

PRESETS = ["minigrid-20-tasks"]
METHODS = ["online-ewc", "aacl"]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, METHODS))


if __name__ == "__main__":
    Study.run(main)
