"""Which runs' seeds may be pooled into one row, and what a reader must be told about it."""

import json
from collections import defaultdict
from collections.abc import Sequence

from crl_lab.storage.changes import find_changes, history_changes, software_changes
from crl_lab.storage.results import Results, join_results


def pool_seeds(runs: Sequence[Results], allow_changes: bool) -> list[Results]:
    """Join runs that differ only in their seeds. No seed counts twice.

    Unless `allow_changes`, they must also have run on the same code, data, software and kind of device.
    """
    pooled = []
    for alike in by_setting(runs):
        groups: list[tuple[set[int], list[Results]]] = []
        for run in alike:
            for seeds, members in groups:
                if seeds.isdisjoint(run.seeds) and (allow_changes or not all_changes([members[0], run])):
                    break
            else:
                groups.append((seeds := set(), members := []))
            seeds.update(run.seeds)
            members.append(run)
        pooled += [join_results(members) for _, members in groups]
    return pooled


def by_setting(runs: Sequence[Results]) -> list[list[Results]]:
    """Group the runs whose configurations differ only in their seeds."""
    similar: dict[str, list[list[Results]]] = defaultdict(list)
    for run in runs:
        key = json.dumps([run.record["method"], run.record["changes"], run.steps.tolist()], sort_keys=True)
        if group := next((group for group in similar[key] if _same_setting(group[0], run)), None):
            group.append(run)
        else:
            similar[key].append([run])
    return [group for groups in similar.values() for group in groups]


def _same_setting(*runs: Results) -> bool:
    first, second = (run.record["config"] | {"seeds": None, "first_seed": None} for run in runs)
    if any("began_in_format" in run.record for run in runs):
        # Its record lacks the later options whose defaults do what it did. Any other value is in `changes`.
        for section in ("method", "env", "learner", "evaluation"):
            shared = first[section].keys() & second[section].keys()
            for config in (first, second):
                config[section] = {key: config[section][key] for key in shared}
    return bool(first == second)


def code_and_data_changes(runs: Sequence[Results]) -> list[str]:
    """Name the code and data in which the runs differ, or which only some were resumed across."""
    records = [part.record for run in runs for part in run.parts]
    # A run of format 1 differs from no other, so the rest must not be compared only with such a one.
    first = next((record for record in records if "dependencies" in record), records[0])
    found = [name for one in records for name in (*find_changes(first, one), *history_changes(first, one))]
    return list(dict.fromkeys(found))


def all_changes(runs: Sequence[Results]) -> list[str]:
    """Name those changes, and also the software and the devices in which the runs differ."""
    first, *others = (part.record for run in runs for part in run.parts)
    found = [name for record in others for name in software_changes(first, record)]
    if len({"dependencies" in record for record in (first, *others)}) > 1:
        found.append("whether their code was recorded")
    return list(dict.fromkeys([*code_and_data_changes(runs), *found]))
