"""CDE's Figure 7: which skills four methods retain."""

from crl_lab import Study
from crl_lab.studies.figures import skills

METHODS = ["dqn", "cde", "dqn-ewc", "dqn-pau"]


def main(study: Study) -> None:
    runs = study.train(["flatland-custom"], METHODS)
    study.figure(runs, lambda title: skills(title, runs), curves=True)


if __name__ == "__main__":
    Study.run(main)
