"""CDE's Figure 3: expanding at every task, or at every stage."""

from crl_lab import Study
from crl_lab.studies.figures import against_options

KEY = "method.most_anchors"
# Three tasks can give at most 3 anchors, and twelve stages 12. None stands for the method's default.
ANCHORS = {"cde": (1, None, 3), "cde-bn": (1, 2, None, 6, 12), "cde-mv": (1, 2, None, 6, 12)}


def main(study: Study) -> None:
    variants = [
        (method, {KEY: most} if most else {}) for method, counts in ANCHORS.items() for most in counts
    ]
    runs = study.train(["flatland-custom"], variants)
    study.figure(
        runs, lambda title: against_options(title, runs, {KEY: "Most anchors"}, ["score", "completion"])
    )


if __name__ == "__main__":
    Study.run(main)
