"""Presets × methods at one scale, trained or resumed, and the files that they end in."""

import argparse
import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from matplotlib.figure import Figure

from crl_lab.config.catalogue import choose, choose_method
from crl_lab.config.idle_options import IdleOptionError
from crl_lab.config.presets import PRESETS
from crl_lab.config.scales import SCALES
from crl_lab.config.spelling import split_key
from crl_lab.config.yaml_input import parse_assignments
from crl_lab.errors import CrlError, writing_to
from crl_lab.exits import RESUME_HINT, as_command
from crl_lab.messages import notify
from crl_lab.paths import local_path
from crl_lab.report import figures, formats
from crl_lab.report.comparison import Comparison
from crl_lab.report.grouping import on_one_scale
from crl_lab.report.pooling import by_setting, code_and_data_changes
from crl_lab.report.records import Record, curve_records, seed_records
from crl_lab.report.tables import Table, main_metrics
from crl_lab.resources import limit_threads
from crl_lab.storage.changes import FLAG, in_words, problem_changes
from crl_lab.storage.loading import load_results
from crl_lab.storage.results import Results, join_results
from crl_lab.studies.tables import caveats, grid_table
from crl_lab.sweeps.applicability import applicable, own_key
from crl_lab.sweeps.execution import sweep
from crl_lab.sweeps.plan import Sweep, load_sweep, safe_folder
from crl_lab.training.device_check import check_device
from crl_lab.training.experiment import Experiment
from crl_lab.training.memory import check_memory
from crl_lab.training.process import set_up_process

# A method's name, or that and the options to change.
Variant = str | tuple[str, Mapping[str, Any]]
FIRST_VALIDATION_SEED = 1000


@dataclass(frozen=True)
class Study:
    """Presets × methods at one scale, trained or resumed, and then written as a table or a figure.

    Studies with the same `out` share their runs. Each writes its files to `out`/results/.

    Attributes:
        name: The name of its files.
        title: The heading of its tables and figures.
        scale: "smoke", "cpu" or "paper".
        seeds: How many seeds each run has.
        out: The folder of its runs and results.
        presets: If there are any, other presets are left out.
        methods: If there are any, other methods are left out.
        options: Changes for every run whose method has the option, by dotted key.
        allow_changes: Whether to resume, pool and compare runs across a change of their code or data.
        first_seed: The first of those seeds.
    """

    name: str
    title: str
    scale: str
    seeds: int
    out: Path
    presets: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    allow_changes: bool = False
    first_seed: int = 0

    def __post_init__(self) -> None:
        local_path(self.out)

    @classmethod
    def run(
        cls, main: Callable[["Study"], None], seeds: int = 3, tuning: Callable[["Study"], Any] | None = None
    ) -> None:
        """Call a script's `main` with the study that the command line asks for.

        Args:
            main: A function of the study. The first line of its module's docstring is the title.
            seeds: How many seeds each run has, unless the command line says otherwise.
            tuning: A function that searches the methods' options, which `--tune` calls in place of `main`.
        """
        about = main.__globals__["__doc__"]
        title = about.splitlines()[0].removesuffix(".")
        parser = argparse.ArgumentParser(description=about.strip() + RESUME_HINT, allow_abbrev=False)
        add = parser.add_argument
        add("--scale", metavar="smoke|cpu|paper", default="cpu", help="default: cpu")
        add(
            "--seeds", metavar="N", type=int, default=seeds, help=f"default: {seeds}. More can be added later"
        )
        add("--presets", metavar="P", nargs="+", default=[], help="only these")
        add("--methods", metavar="M", nargs="+", default=[], help="only these")
        add("--set", metavar="KEY=VALUE", nargs="+", default=[], help="for every method that has the option")
        add("--out", metavar="DIR", type=Path, help="default: runs/papers-SCALE")
        add(FLAG, action="store_true", help="resume and pool runs although their code or data has changed")
        if tuning:
            add("--tune", action="store_true", help="search the methods' options on validation seeds instead")
        given = parser.parse_args()
        limit_threads()
        with as_command(RESUME_HINT):
            scale = choose("scale", given.scale, SCALES)
            presets = tuple(choose("preset", preset, PRESETS) for preset in given.presets)
            methods = tuple(choose_method(method) for method in given.methods)
            if not 1 <= given.seeds <= FIRST_VALIDATION_SEED:
                raise CrlError(f"--seeds is {given.seeds}: should be from 1 to {FIRST_VALIDATION_SEED}")
            options = {".".join(split_key(key)): value for key, value in parse_assignments(given.set).items()}
            set_up_process()
            check_device()
            out = given.out or Path("runs", f"papers-{scale}")
            name = Path(inspect.getfile(main)).stem
            main = tuning if tuning and given.tune else main
            main(cls(name, title, scale, given.seeds, out, presets, methods, options, given.allow_changes))

    def for_validation(self, seeds: int) -> "Study":
        """Return the same study with that many seeds from 1000 on, which no reported result may use."""
        return replace(self, first_seed=FIRST_VALIDATION_SEED, seeds=seeds)

    def for_variant(self, variant: Variant) -> "Study":
        """Return the same study with only those of its `options` that a variant's method has."""
        method = variant if isinstance(variant, str) else variant[0]
        return replace(self, options=applicable(method, self.options))

    def wants(self, preset: str, method: str) -> bool:
        """Return whether the study's `presets` and `methods` admit this preset and this method."""
        return preset in (self.presets or [preset]) and method in (self.methods or [method])

    def require(self, results: Sized) -> None:
        """Raise a `CrlError` if `results` is empty, because the command line's choices left out every run."""
        if not results:
            asked = ", ".join([*self.presets, *self.methods])
            raise CrlError(f"{self.name} has no run with {asked}. Change --presets or --methods.")

    def check_options(self, methods: Sequence[str]) -> None:
        """Raise a `CrlError` if the study has an option that none of these `methods` has."""
        for key in self.options if methods else ():
            if not any(own_key(key, method) for method in methods):
                raise CrlError(f"no method of {self.name} has the option {key}. Leave it out of --set.")

    def train(self, presets: Sequence[str], variants: Sequence[Variant]) -> list[Results]:
        """Train every variant on every preset, or resume them.

        If one fails, the others still get their turns, and its error is raised at the end.

        Args:
            presets: The names of presets.
            variants: Each is a method's name, or a pair of that and the options to change.

        Returns:
            The results by variant and then by preset, each with all its seeds.
        """
        pairs = [(variant, {}) if isinstance(variant, str) else variant for variant in variants]
        wanted = [(preset, *pair) for pair in pairs for preset in presets if self.wants(preset, pair[0])]
        self.check_options([method for _, method, _ in wanted])
        # With --set, two variants can be the same.
        plans = list({plan.runs[0].path: plan for plan in starmap(self._plan, wanted)}.values())
        for plan in plans:
            _refuse_too_large(plan)
        failures = []
        for plan in plans:
            try:
                sweep(plan, allow_changes=self.allow_changes)
            except CrlError as error:
                failures.append(error)
            jax.clear_caches()  # Or dozens of compiled programs would pile up.
        if failures:
            raise failures[0]
        results = [_joined([load_results(run.path) for run in plan.runs]) for plan in plans]
        if not self.allow_changes:
            _refuse_changes(results)
        return results

    def table(self, runs: Sequence[Results], metrics: Sequence[str] | None = None) -> None:
        """Print and save a table with a row for each variant, and the presets side by side.

        Args:
            runs: What `train` returned.
            metrics: The columns of each preset. By default, the headline metrics, or else the main table's.
        """
        records = [row for one in self._by_preset(runs) for row in seed_records(one, "pairs")]
        shown = metrics or runs[0].headline_metrics or main_metrics(Comparison(runs))
        table = grid_table(f"{self.title}, {self.scale} scale", pd.DataFrame(records), shown)
        self.save_table(table._replace(notes=[*table.notes, *caveats(runs, shown)]), records)

    def curves(self, runs: Sequence[Results]) -> None:
        """Save a figure for each preset of the `runs`, with a panel per task and a line per variant."""
        for comparison in self._by_preset(runs):
            name = comparison.record["name"]
            self.save_figure(figures.curves(comparison), name)
            self.save_records(curve_records(comparison), name)

    def figure(self, runs: Sequence[Results], draw: Callable[[str], Figure], curves: bool = False) -> None:
        """Save a figure of your own, and the numbers behind it.

        Args:
            runs: What `train` returned.
            draw: Makes the figure, given its title.
            curves: Whether the CSV file has every evaluation, and not each seed's final metrics.
        """
        groups = self._by_preset(runs)
        self.save_figure(draw(f"{self.title}, {self.scale} scale"))
        self.save_records(
            [row for one in groups for row in (curve_records(one) if curves else seed_records(one, "pairs"))]
        )

    def save_table(self, table: Table, records: Sequence[Record] = (), part: str = "") -> None:
        """Print `table` and save it as Markdown and LaTeX, with any `records` behind it as CSV.

        `part` tells apart the names of a study's several tables.
        """
        formats.print_table(table)
        self._write(part, "md", formats.to_markdown(table).encode())
        self._write(part, "tex", formats.to_latex(table).encode())
        if records:
            self.save_records(records, part)

    def save_figure(self, figure: Figure, part: str = "") -> None:
        """Save `figure` as PDF, SVG and PNG. `part` tells apart the names of a study's several figures."""
        for kind in ("pdf", "svg", "png"):
            self._write(part, kind, figures.render(figure, kind))

    def save_records(self, records: Sequence[Record], part: str = "") -> None:
        """Save `records` as a CSV file. `part` tells apart the names of a study's several files."""
        self._write(part, "csv", formats.to_csv(records).encode())

    def _write(self, part: str, kind: str, content: bytes) -> None:
        # A part of a table must not replace the whole.
        asked = ",".join([*self.presets, *self.methods, *assignments(self.options)])
        name = "-".join(filter(None, [self.name, asked and safe_folder(asked), part]))
        path = self.out / "results" / f"{name}.{kind}"
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        print(f"Wrote {path}", file=sys.stderr)

    def _plan(self, preset: str, method: str, own: Mapping[str, Any]) -> Sweep:
        options = applicable(method, self.options)
        if varied := [key for key in own if _text(options.get(key, own[key])) != _text(own[key])]:
            raise CrlError(f"{self.name} varies {varied[0]} itself. Leave it out of --set.")
        options |= own
        folder = safe_folder(",".join(assignments(options)) or "standard")
        settings = {"presets": preset, "methods": method, "set": options, "first_seed": self.first_seed}
        try:
            return load_sweep(settings, self.out / folder, scale=self.scale, seeds=self.seeds)
        except IdleOptionError as error:
            # As in a sweep, an option that cannot affect this method is meant for the others.
            if error.key not in self.options or not error.key.startswith(("method.", "learner.")):
                raise
            notify(f"{method} is trained without {error.key}, because {error.reason}.")
            others = {key: value for key, value in self.options.items() if key != error.key}
            return replace(self, options=others)._plan(preset, method, own)

    def _by_preset(self, runs: Sequence[Results]) -> list[Comparison]:
        self.require(runs)
        names = dict.fromkeys(run.record["name"] for run in runs)
        groups = [[run for run in runs if run.record["name"] == name] for name in names]
        return [
            Comparison(on_one_scale(own) if all(run.normalised for run in own) else own) for own in groups
        ]


def _text(value: Any) -> str:
    """Return the same text for a script's value and for that value given with --set."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def assignments(options: Mapping[str, Any]) -> list[str]:
    """Return options as sorted KEY=VALUE texts."""
    return [f"{key}={_text(value)}" for key, value in sorted(options.items())]


def _refuse_too_large(plan: Sweep) -> None:
    """Refuse a method that cannot fit in memory now, and not after the other methods' hours."""
    first, method = plan.runs[0], plan.runs[0].point.method["name"]
    if first.point.recipe.memory_option and not all(run.directory.summary.exists() for run in plan.runs):
        try:
            check_memory(Experiment(first.config, notify))
        except CrlError as error:
            fix = "Change options with --set, or leave the method out with --methods."
            raise CrlError(f"{method} on {first.point.name}: {error} {fix}") from None


def _refuse_changes(runs: Sequence[Results]) -> None:
    """Refuse to pool seeds, or to set a preset's methods side by side, across a change of code or data."""
    firsts: dict[str, Results] = {}
    for run in runs:
        first = firsts.setdefault(json.dumps([task["env"] for task in run.tasks]), run)
        if changes := code_and_data_changes([run]):
            which = f"the seeds in {run.path.parent}"
        elif changes := problem_changes(first.record, run.record):
            which = f"{first.path.parent} and {run.path.parent}"
        else:
            continue
        raise CrlError(f"{which} differ in {in_words(changes)}. Choose another --out, or add {FLAG}.")


def _joined(seeds: Sequence[Results]) -> Results:
    if len(by_setting(seeds)) > 1:
        raise CrlError(
            f"the seeds in {seeds[0].path.parent} were trained with different options, such as the defaults "
            "of different releases, so they cannot be pooled. Choose another --out."
        )
    joined = join_results(seeds)
    mixed = len({str([run.record[key] for key in ("device", "versions", "commit")]) for run in seeds}) > 1
    if mixed:
        notify(f"warning: the seeds in {joined.path.parent} ran on different software or devices.")
    return replace(joined, record=joined.record | {"mixed": mixed})
