"""CDE's Figure 3: expanding at every task, or at every stage."""

from crl_lab import Study
from crl_lab.studies.figures import against_options

KEY = "method.most_anchors"
# None stands for the method's default. Over three tasks, cde acts the same with 3 anchors as with 2.
# With one or two voters, cde-mv is cde-bn.
ANCHORS = {"cde": (1, None), "cde-bn": (1, 2, None, 6, 12), "cde-mv": (None, 6, 12)}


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
