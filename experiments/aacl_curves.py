"""AACL's learning curves: its Figures 4 to 6, 10 to 12 and 15 to 21."""

from crl_lab import Study

SEVEN = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "aacl"]
ELEVEN = [*SEVEN, "pc", "tdgr", "upgd", "all"]
METHODS = {
    "minigrid-expansion": ELEVEN,
    "minigrid-contraction": ELEVEN,
    "minigrid-expansion-contraction": SEVEN,
    "minigrid-contraction-expansion": SEVEN,
    "minigrid-5-tasks": SEVEN,
    "bigfish-expansion": ELEVEN,
    "bigfish-contraction": ELEVEN,
    "atlantis-expansion": [*SEVEN, "all"],
    "atlantis-contraction": [*SEVEN, "all"],
}


def main(study: Study) -> None:
    # Each figure is saved as soon as its runs end, since the games take far longer than MiniGrid.
    study.require(presets := [p for p, methods in METHODS.items() if any(study.wants(p, m) for m in methods)])
    for preset in presets:
        study.curves(study.train([preset], METHODS[preset]))


if __name__ == "__main__":
    Study.run(main)
