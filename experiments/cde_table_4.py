"""CDE's Table 4: score and completion under four curricula."""

from crl_lab import Study

PRESETS = ["flatland-none", "flatland-naive", "flatland-custom", "flatland-rehearsal"]


def main(study: Study) -> None:
    study.table(study.train(PRESETS, ["a2c", "ppo", "dqn"]), ["score", "completion"])


if __name__ == "__main__":
    Study.run(main)
