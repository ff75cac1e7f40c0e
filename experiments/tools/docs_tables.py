"""Rewrite the manual's tables: results from experiments/results, and methods from the catalogue."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

import cartpole_shift
import hindsight_room
from crl_envs.games.gymnax_games import MINATAR_PPO
from crl_lab import LEARNERS, METHODS, CrlError
from crl_lab.config.catalogue import recipe_for, usual_learner
from crl_lab.report.statistics import estimate, format_estimate
from crl_lab.report.tables import Table, reference_label
from crl_lab.studies.tables import SHORT_NAMES, cell
from crl_lab.studies.trials import Column, means_table

RESULTS = Path(__file__).parents[1] / "results"
PAGES = sorted(RESULTS.parents[1].glob("docs/**/*.md"))
_TABLE = re.compile(r"(<!-- table: ([\w-]+) -->\n)(?:\|.*\n)*")

# The weights that the repository has, by their digests.
_PLUS_SEEDS = ["seed0-51c573ef", "seed1-ed6ba840", "seed2-67fb60f3"]
_PLUS_MAPS = {
    "corridor": "Corridor",
    "30x30": "Sparse 30×30, 7 trains",
    "64x64": "Sparse 64×64, 14 trains",
    "50-trains": "Sparse 64×64, 50 trains",
    "other-traffic": "30×30, other speeds and breakdowns",
}
_REFERENCES = ["deadlock-avoidance", "shortest-path", "random"]
_UNDONE = {
    "everything": "None: `flatland-plus`",
    "tree": "The paper's tree for `routes`",
    "papers-reward": "The paper's reward for the penalties",
    "no-standing-penalty": "No `standing_penalty`",
    "asked-everywhere": "No `choices_only`",
    "asked-every-step": "`wait_steps` of 1",
    "five-actions": "Five masked actions",
    "five-actions-unmasked": "Five unmasked actions",
    "one-step-targets": "1-step targets",
    "plain-network": "No double, dueling or layer norm",
    "one-kind-of-map": "Only 64×64 maps with 14 trains, not `varied`",
    "no-skills": "No Pathfinding, Malfunction or Deadlock first",
    "plain-dqn": "Plain DQN for CDE",
}
_CONTINUAL = ["continual_return", "forgetting", "forward_transfer"]
_CURRICULA = ["flatland-none", "flatland-naive", "flatland-custom", "flatland-rehearsal"]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]], alignment: str = "--:") -> str:
    first, *others = (f"| {' | '.join(row)} |\n" for row in [header, *rows])
    return "".join([first, "|---|" + f"{alignment}|" * (len(header) - 1) + "\n", *others])


def flatland_plus() -> str:
    episodes, rows = pd.read_csv(RESULTS / "flatland-plus.csv"), []
    for name, label in _PLUS_MAPS.items():
        played = episodes[episodes["map"] == name].pivot(
            index="episode", columns="player", values="completion"
        )
        seeds = played[_PLUS_SEEDS].to_numpy()
        lead = seeds.mean(axis=1) - played[_REFERENCES[0]].to_numpy()
        references = [f"{played[policy].mean():.3f}" for policy in _REFERENCES]
        references.append(f"{played.filter(like='always-').mean().max():.3f}")
        rows.append([label, format_estimate(seeds.mean(axis=0)), *references, format_estimate(lead)])
    return markdown(
        ["Map", "`flatland-plus`", *(f"`{name}`" for name in [*_REFERENCES, "best-constant"]), "Lead"], rows
    )


def flatland_ablation() -> str:
    table = pd.read_csv(RESULTS / "flatland-ablation.csv").pivot_table("completion", "variant", "map")
    maps = {"Corridor": "Corridor", "Sparse 30×30": "30×30", "Sparse": "64×64", "Varied": "Varied"}
    rows = [
        [label, *(f"{table.loc[variant, name]:.2f}" for name in maps)]
        for variant, label in _UNDONE.items()
        if variant in table.index
    ]
    return markdown(["Change", *maps.values()], rows)


def beside_the_papers(stem: str, columns: Mapping[str, tuple[str, str]]) -> str:
    """A row for each method of a study's CSV file. `columns` has each heading's preset and metric."""
    seeds = pd.read_csv(RESULTS / f"{stem}.csv")
    # These options do not make a run another method.
    seeds["method"] = seeds.method.str.replace(
        r" \((evaluation\.interval|env\.observation)=\w+\)", "", regex=True
    )
    published = pd.read_csv(RESULTS / "papers.csv").set_index(["name", "method", "metric"])["mean"]

    def figures(method: str, preset: str, metric: str) -> str:
        own = seeds[(seeds.method == method) & (seeds.name == preset) & (seeds.metric == metric)]
        theirs = published.get((preset, method, metric))
        return "" if own.empty else cell(own) + ("" if theirs is None else f" *({theirs:z.2f})*")

    methods = sorted(seeds.method.unique(), key=lambda method: method.endswith(reference_label("")))
    rows = [
        [re.sub(r"^\S+", r"`\g<0>`", method), *(figures(method, *key) for key in columns.values())]
        for method in methods
    ]
    return markdown(["Method", *columns], rows)


def one_preset(stem: str, preset: str, metrics: Sequence[str]) -> str:
    return beside_the_papers(stem, {SHORT_NAMES.get(key, key).title(): (preset, key) for key in metrics})


def flatland_curricula(stem: str) -> str:
    return beside_the_papers(stem, {f"`{preset}`": (preset, "completion") for preset in _CURRICULA})


def h100() -> str:
    """Return the rates in the file that `crl bench accelerator` wrote on an H100."""
    jobs = json.loads((RESULTS / "h100.json").read_text("utf-8"))["learners"]
    rows = [
        [f"`{name}`", *(f"{round(point['steps_per_s'], -3):,.0f}" for point in job["by_seeds"])]
        for name, job in jobs.items()
    ]
    return markdown(["Job", "1 seed", "8 seeds", "64 seeds"], rows)


def learners_by_methods() -> str:
    """Return each method's continual return and forgetting on each learner, from `crl report`'s seeds.csv."""
    seeds = pd.read_csv(RESULTS / "learners-cpu.csv")
    learners, metrics = ["impala", "ppo", "dqn"], {"continual_return": "return", "forgetting": "forgetting"}

    def figures(method: str, learner: str, metric: str) -> str:
        return cell(seeds[(seeds.method == f"{method} on {learner}") & (seeds.metric == metric)])

    rows = [
        [f"`{method}`", *(figures(method, learner, metric) for metric in metrics for learner in learners)]
        for method in ("ft", "ewc", "clear", "packnet")
    ]
    header = [f"{title.capitalize()} on `{learner}`" for title in metrics.values() for learner in learners]
    return markdown(["Method", *header], rows)


def learner_calibration() -> str:
    """Return the continual return of each seed at each strength, with the learner's default in bold."""
    runs, rows = pd.read_csv(RESULTS / "learner-calibration.csv"), []
    for (learner, method), own in runs.groupby(["learner", "method"], sort=False):
        option, cells = own.option.iloc[0], []
        default = getattr(recipe_for(method, learner).options(), option)
        for value, seeds in own.groupby("value"):
            text = ", ".join(f"{x:.2f}" for x in seeds.continual_return)
            cells.append(f"**{text}**" if value == default else text)
        rows.append([f"`{method}` on `{learner}`", f"`{option}`", f"{own.value.min():g}", *cells])
    return markdown(["Method", "Option", "Smallest value", "× 1", "× 10", "× 100", "× 1,000"], rows)


def sequence_calibration(preset: str, heading: str) -> str:
    """Return a row for each trial of the search on a preset."""
    trials = pd.read_csv(RESULTS / f"{preset}-calibration.csv").fillna("")
    rows = [
        [f"`{method}`", ", ".join(f"`{x}`" for x in options.split()) or "None", f"{value:.3g}"]
        for method, options, _, value in trials.itertuples(index=False)
    ]
    return markdown(["Method", "Changed options", heading], rows)


def minatar_single() -> str:
    """Return PPO's final returns on each game, beside gymnax's figure for it."""
    rows = []
    for game, own in pd.read_csv(RESULTS / "minatar_single.csv").groupby("game", sort=False):
        estimates = (estimate(own.value[own.metric == x].to_numpy()) for x in ("sampled_return", "return"))
        cells = [f"{mean:.1f} ± {half_width:.1f}" for mean, _, half_width in estimates]
        rows.append([game.removesuffix("-MinAtar"), *cells, f"{MINATAR_PPO[game]:g}"])
    return markdown(["Game", "Sampled return", "Greedy return", "gymnax's PPO"], rows)


def minatar_cycle() -> str:
    """Return each method's normalised scores, without the options in its label."""
    seeds = pd.read_csv(RESULTS / "minatar_cycle.csv")
    columns = {
        "normalised_sampled_return": "Sampled score",
        "normalised_return": "Greedy score",
        "normalised_training_return": "Score in training",
        "peak_forgetting": "Peak forgetting",
    }
    rows = [
        [f"`{str(method).split()[0]}`", *(cell(own[own.metric == metric]) for metric in columns)]
        for method, own in seeds[~seeds.method.str.endswith(reference_label(""))].groupby(
            "method", sort=False
        )
    ]
    return markdown(["Method", *columns.values()], rows)


def shifted_cartpole() -> str:
    """Return each method's mean return in training, beside C-CHAIN's figure for it."""
    seeds = pd.read_csv(RESULTS / "cartpole_shift.csv")
    return markdown(cartpole_shift.HEADER, cartpole_shift.table_rows(seeds))


def bigfish_parity() -> str:
    """Return both games' returns and lengths in the easy game, for random play and three constant actions."""
    played = pd.read_csv(RESULTS / "bigfish-parity.csv").set_index(["difficulty", "policy", "measure"])
    columns = [(measure, game) for measure in ("return", "length") for game in ("envpool", "compiled")]

    def figure(policy: str, measure: str, game: str) -> str:
        own, digits = played.loc["easy", policy, measure], 2 * (measure == "return")
        return f"{own[game]:,.{digits}f} ± {own[f'{game}_error']:.{digits}f}"

    policies = "random over 9", "random over 5", "random over 3", "always stay", "always up", "always up-left"
    rows = [[policy.capitalize(), *(figure(policy, *column) for column in columns)] for policy in policies]
    return markdown(["Policy", *(f"{measure.title()}, {game}" for measure, game in columns)], rows)


def flatland_lambda() -> str:
    """Return the mean completion on the tasks so far, for each Fisher information and λ."""
    runs = pd.read_csv(RESULTS / "flatland-lambda.csv")
    runs["completion"] = runs[["Pathfinding", "Malfunction", "Deadlock"]].mean(axis=1)
    means = runs.pivot_table("completion", ["fisher", "λ"], "after")[["Malfunction", "Deadlock"]]
    rows = [
        [f"`{fisher}`", f"{strength:,}", *(f"{x:.2f}" for x in (*own, sum(own) / 2))]
        for fisher, strength, *own in means.reset_index().itertuples(index=False)
    ]
    return markdown(["Fisher information", "λ", "After Malfunction", "After Deadlock", "Both"], rows)


def of_trial(table: Table) -> str:
    """Return a trial's table, with the methods' names as code."""
    rows = [[re.sub(r"^[a-z][\w-]*", r"`\g<0>`", label), *cells] for label, *cells in table.rows]
    return markdown(table.header, rows)


def trial_means(stem: str, columns: Mapping[str, Column]) -> str:
    return of_trial(means_table("", pd.read_csv(RESULTS / f"{stem}.csv"), columns))


def methods_by_learner() -> str:
    """Return a row for each method, with the learners that accept it and the reason why others refuse."""
    rows = []
    for method in METHODS:
        cells, reason = [], ""
        for learner in LEARNERS:
            try:
                recipe_for(method, learner)
                cells.append("**usual**" if learner == usual_learner(method) else "yes")
            except CrlError as error:
                needs = re.search(r" needs (.*), which ", str(error))
                reason = f"It needs {needs[1]}" if needs else reason or "It is tied to its learner"
                cells.append("no")
        rows.append([f"`{method}`", *cells, reason or "None refuses it"])
    return markdown(["Method", *(f"`{name}`" for name in LEARNERS), "Why others refuse it"], rows, "---")


TABLES: dict[str, Callable[[], str]] = {
    "minigrid-expansion-cpu": partial(one_preset, "aacl_table_16-cpu", "minigrid-expansion", _CONTINUAL),
    "minigrid-contraction-cpu": partial(one_preset, "aacl_table_16-cpu", "minigrid-contraction", _CONTINUAL),
    "minigrid-paper": partial(one_preset, "aacl_table_1-paper", "minigrid-contraction", _CONTINUAL),
    "minigrid-complete-cpu": partial(one_preset, "aacl_complete_change-cpu", "minigrid-complete", _CONTINUAL),
    "flatland-methods-cpu": partial(
        one_preset, "cde_table_2-cpu", "flatland-custom", ["completion", "score"]
    ),
    "flatland-paper": partial(one_preset, "cde_table_2-paper", "flatland-custom", ["completion", "score"]),
    "h100": h100,
    "flatland-lambda": flatland_lambda,
    "hindsight-room": partial(trial_means, "hindsight_room", hindsight_room.COLUMNS),
    "flatland-curricula-cpu": partial(flatland_curricula, "cde_table_1-cpu"),
    "methods-by-learner": methods_by_learner,
    "learners-by-methods": learners_by_methods,
    "learner-calibration": learner_calibration,
    "cartpole-calibration": partial(sequence_calibration, "cartpole-shift", "Mean return in training"),
    "minatar-calibration": partial(sequence_calibration, "minatar-cycle", "Normalised sampled return"),
    "cartpole-shift": shifted_cartpole,
    "bigfish-parity": bigfish_parity,
    "compiled-bigfish": partial(one_preset, "compiled_bigfish", "compiled-bigfish-contraction", _CONTINUAL),
    "minatar-cycle": minatar_cycle,
    "minatar-single": minatar_single,
    "flatland-plus": flatland_plus,
    "flatland-ablation": flatland_ablation,
}


def with_current_tables(text: str) -> str:
    """A table follows a line such as `<!-- table: flatland-plus -->`."""
    return _TABLE.sub(lambda found: found[1] + TABLES[found[2]](), text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")
