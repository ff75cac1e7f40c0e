"""CDE's Figure 6: CDE under three orders of the tasks."""

from crl_lab import Study
from crl_lab.studies.figures import skills

ORDERS = ["flatland-custom", "flatland-mpd", "flatland-mdp"]


def main(study: Study) -> None:
    runs = study.train(ORDERS, ["cde"])
    study.figure(runs, lambda title: skills(title, runs), curves=True)


if __name__ == "__main__":
    Study.run(main)
