"""AACL, its ablations and its baselines on MiniGrid, as in docs/results.md. Run it again to resume."""

import argparse
from pathlib import Path
from typing import Any

import crl_lab

VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "aacl": ("aacl", {}),
    "ft": ("ft", {}),
    "ft-unmasked": ("ft", {"learner.mask_in_loss": False}),
    "aacl-current": ("aacl", {"method.ssl_softmax": "current"}),
    **{name: (name, {}) for name in ("ind", "all", "aacl-o", "aacl-e", "aacl-oe", "aacl-l")},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", default=["minigrid-contraction", "minigrid-expansion"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--scale", default="cpu")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/aacl-minigrid"))
    arguments = parser.parse_args()

    folder, runs = arguments.out / arguments.scale, []
    for preset in arguments.presets:
        for variant in arguments.variants:
            method, overrides = VARIANTS[variant]
            settings = {"method": method, "scale": arguments.scale, "seeds": arguments.seeds}
            runs.append(
                crl_lab.train(preset, folder / preset / variant, **settings, overrides=overrides).path
            )
    crl_lab.write_report(runs, folder / "report")
    print(f"Report: {folder / 'report' / 'report.html'}")


if __name__ == "__main__":
    main()
