"""CDE's Table 2: all methods on the custom curriculum."""

from crl_lab import Study

METHODS = ["dqn", "dqn-ewc", "dqn-mas", "dqn-pau", "dqn-cbp", "packnet", "bbf", "dqn-pau-ewc", "cde"]


def main(study: Study) -> None:
    runs = study.train(["flatland-custom"], METHODS) + study.train(["flatland-rehearsal"], ["dqn"])
    study.table(runs, ["score", "completion"])


if __name__ == "__main__":
    Study.run(main)
