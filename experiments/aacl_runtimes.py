"""AACL's Figure 9: how long each method takes.

Each seed trains alone, from an empty compilation cache. An interrupted run is timed again from its start.
"""

import json
import tempfile
import time
from itertools import product
from typing import Any

import jax
import pandas as pd

from crl_lab import Study, load_config, train
from crl_lab.report.statistics import estimate
from crl_lab.report.styles import line_of
from crl_lab.storage.run_directory import write_json
from crl_lab.studies.figures import panels
from crl_lab.studies.study import assignments
from crl_lab.studies.tables import grid_table
from crl_lab.sweeps.applicability import applicable
from crl_lab.sweeps.plan import safe_folder

PRESETS = ["minigrid-contraction", "bigfish-contraction"]
METHODS = ["ind", "ft", "ewc", "online-ewc", "mask", "clear", "aacl"]


def timed(study: Study, preset: str, method: str, seed: int) -> dict[str, Any]:
    options = applicable(method, study.options)
    name = "-".join([preset, method, study.scale, *assignments(options)])
    path = study.out / "runtimes" / f"{safe_folder(name)}-{seed}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        jax.clear_caches()
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            began = time.perf_counter()
            run = train(preset, folder, method=method, scale=study.scale, first_seed=seed, overrides=options)
            minutes = (time.perf_counter() - began) / 60
        write_json(path, {"value": minutes, "diverged": not run.healthy[0], "device": run.record["device"]})
    found = json.loads(path.read_bytes())
    label = f"{method} ({', '.join(assignments(options))})" if options else method
    identity = {"name": preset, "scale": study.scale, "method": label, "seed": seed, "metric": "minutes"}
    return identity | {key: found[key] for key in ("value", "diverged", "device")}


def main(study: Study) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    study.require(pairs := [pair for pair in product(PRESETS, METHODS) if study.wants(*pair)])
    study.check_options([method for _, method in pairs])
    for preset, method in pairs:
        # A missing package should show now.
        load_config(preset, method=method, scale=study.scale, overrides=applicable(method, study.options))
    records = [timed(study, *pair, seed) for pair in pairs for seed in range(study.seeds)]
    seeds = pd.DataFrame(records)
    title = f"{study.title}, {study.scale} scale, on {' + '.join(seeds.device.unique())}"
    study.save_table(grid_table(title, seeds, ["minutes"]), records)
    figure, axes = panels(title, 1, seeds.name.nunique(), sharey=True)
    for panel, (preset, rows) in zip(axes.flat, seeds.groupby("name", sort=False), strict=True):
        for method, minutes in rows.groupby("method", sort=False).value:
            mean, error, _ = estimate(minutes.to_numpy())
            panel.barh(method, mean, xerr=error, color=line_of(method.split()[0])["color"])
        panel.set(title=preset, xlabel="Minutes a seed, ± 1 standard error")
    axes[0, 0].invert_yaxis()
    study.save_figure(figure)


if __name__ == "__main__":
    Study.run(main)
