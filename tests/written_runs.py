"""Run directories that are written by hand, with worked numbers."""

import json

import numpy as np

WORKED = np.array([(0, 1, 2), (10, 5, 8), (8, 20, 12), (4, 10, 40)], float)


def write_run(
    folder, returns, steps=(0, 100, 200, 300), identities=(0, 1, 2), task_name="room", size=6, **record
):
    """A run directory in the documented format, from returns by seed, step and task."""
    folder.mkdir(parents=True)
    tasks = [
        {
            "name": task_name,
            "actions": ["a"],
            "env": {"size": size},
            "identity": identity,
            "budget": 100,
            "last_step": 100 * (index + 1),
        }
        for index, identity in enumerate(identities)
    ]
    defaults = {
        "format_version": 5,
        "config": {},
        "name": "toy",
        "method": "ft",
        "learner": "impala",
        "scale": "cpu",
        "changes": {},
        "device": "cpu",
    }
    (folder / "run.json").write_text(
        json.dumps(defaults | {"seeds": list(range(len(returns))), "tasks": tasks} | record)
    )
    final = [float(np.mean(seed[-1])) for seed in returns]
    (folder / "summary.json").write_text(json.dumps({"metrics": {"continual_return": final}}))
    rows = [
        f"{seed},{steps[row]},0,{task},return,{value}\n"
        for (seed, row, task), value in np.ndenumerate(returns)
    ]
    (folder / "evaluations.csv").write_text("seed,step,train_task,eval_task,metric,value\n" + "".join(rows))
    return folder


def add_metric(run, metric, values):
    """`values` has one for each of the four steps and three tasks."""
    with (run / "evaluations.csv").open("a") as file:
        file.writelines(f"0,{100 * row},0,{task},{metric},{x}\n" for (row, task), x in np.ndenumerate(values))
    return run


def add_references(run, **returns):
    seeds = json.loads((run / "run.json").read_text())["seeds"]
    rows = [
        f"{seed},{name},{task},return,{x}\n"
        for name, x in returns.items()
        for seed in seeds
        for task in range(3)
    ]
    (run / "references.csv").write_text("seed,policy,eval_task,metric,value\n" + "".join(rows))
    summary = json.loads((run / "summary.json").read_text())
    summary["references"] = {name: {"continual_return": [x] * len(seeds)} for name, x in returns.items()}
    (run / "summary.json").write_text(json.dumps(summary))
    return run


def with_seed(run, seed):
    for name in ("run.json", "evaluations.csv"):
        text = (run / name).read_text()
        (run / name).write_text(
            text.replace('"seeds": [0]', f'"seeds": [{seed}]').replace("\n0,", f"\n{seed},")
        )
    return run
