"""AACL, its ablations and its baselines on MiniGrid, as in docs/results.md. Run it again to resume."""

import argparse
from pathlib import Path
from typing import Any

import crl_lab

# A variant that is not listed here is the method of that name.
SWITCHED: dict[str, tuple[str, dict[str, Any]]] = {
    "ft-unmasked": ("ft", {"learner.mask_in_loss": False}),
    "aacl-current": ("aacl", {"method.ssl_softmax": "current"}),
    "mask-independent": ("mask", {"method.combine": False}),
}
ABLATIONS = ["ft-unmasked", "aacl-current", "ind", "all", "aacl-o", "aacl-e", "aacl-oe", "aacl-l"]
BASELINES = ["ind", "ewc", "online-ewc", "clear", "mask", "mask-independent", "pc", "upgd", "tdgr"]
# Presets, variants and seeds.
STUDIES = {
    "ablations": (["minigrid-contraction", "minigrid-expansion"], ["aacl", "ft", *ABLATIONS], 3),
    "baselines": (["minigrid-complete"], ["aacl", "ft", *BASELINES], 3),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--presets", nargs="+")
    parser.add_argument("--variants", nargs="+")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--scale", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("runs/aacl-minigrid"))
    arguments = parser.parse_args()
    presets, variants, seeds = STUDIES[arguments.study]

    folder, runs = arguments.out / arguments.scale / arguments.study, []
    for preset in arguments.presets or presets:
        for variant in arguments.variants or variants:
            method, overrides = SWITCHED.get(variant, (variant, {}))
            settings = {"method": method, "scale": arguments.scale, "seeds": arguments.seeds or seeds}
            runs.append(
                crl_lab.train(preset, folder / preset / variant, **settings, overrides=overrides).path
            )
    crl_lab.write_report(runs, folder / "report")
    print(f"Report: {folder / 'report' / 'report.html'}")


if __name__ == "__main__":
    main()
