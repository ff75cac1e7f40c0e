"""A run's folder: its small files, their format version, and who may write there."""

import json
import os
import re
import shlex
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from crl_lab.config.config import Config
from crl_lab.config.migrations import FORMAT_VERSION, check_format, upgrade
from crl_lab.config.resolve import load_config
from crl_lab.errors import CrlError, writing_to
from crl_lab.paths import local_path, names_in
from crl_lab.storage import locks
from crl_lab.storage.stored_config import stored_config, with_earlier_defaults

_PARTIAL = ".partial"
_RECORD_KEYS = {"format_version", "name", "method", "scale", "changes", "seeds", "tasks", "device", "config"}


class OtherConfigurationError(CrlError):
    """The folder holds a run whose configuration is not the one that was asked for."""


@dataclass(frozen=True)
class RunDirectory:
    """The folder of one run or export. It knows each file's place, and reads and writes the small ones."""

    path: Path

    def __post_init__(self) -> None:
        local_path(self.path)

    @property
    def config(self) -> Path:
        """The path of config.yaml, a copy of the configuration for people to read and reuse."""
        return self.path / "config.yaml"

    @property
    def record(self) -> Path:
        """The path of run.json, which says what the run is and what made it."""
        return self.path / "run.json"

    @property
    def evaluations(self) -> Path:
        """The path of the log of evaluations."""
        return self.path / "evaluations.csv"

    @property
    def references(self) -> Path:
        """The path of the reference policies' results."""
        return self.path / "references.csv"

    @property
    def training(self) -> Path:
        """The path of the log of training metrics."""
        return self.path / "training.csv"

    @property
    def tensorboard(self) -> Path:
        """The folder of TensorBoard's event files."""
        return self.path / "tensorboard"

    @property
    def checkpoints(self) -> Path:
        """The folder of the checkpoints."""
        return self.path / "checkpoints"

    @property
    def policy(self) -> Path:
        """The folder of the policies, which only an export has, in place of checkpoints and logs."""
        return self.path / "policy"

    @property
    def summary(self) -> Path:
        """The path of summary.json, whose presence marks the run as finished."""
        return self.path / "summary.json"

    @property
    def resume_command(self) -> str:
        """The shell command that resumes this run."""
        return shlex.join(["crl", "train", str(self.config), "--out", str(self.path)])

    @property
    def in_use(self) -> bool:
        """Whether a process is training here. One that died on another machine may count for a minute."""
        return locks.is_held(self.path)

    def read_record(self) -> dict[str, Any]:
        """Return the contents of run.json in the present format, or raise a `CrlError`."""
        if not self.record.is_file():
            problem = "has no run.json" if self.path.is_dir() else "is not a folder"
            raise CrlError(f"{self.path} {problem}. Give a run directory that `crl train` wrote.")
        try:
            record = json.loads(self.record.read_bytes())
            check_format(record["format_version"], self.record)
            if missing := _RECORD_KEYS - record.keys():
                raise KeyError(min(missing))
            return upgrade("record", record, record["format_version"], self.record)
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise CrlError(
                f"{self.record} is damaged, or another program wrote it ({error!r:.100}). "
                "If it is a run's, restore it from a copy."
            ) from error

    def read_config(self) -> Config:
        """Return the configuration in run.json, and check that config.yaml still agrees with it."""
        record = self.read_record()
        try:
            config = stored_config(record)
        except CrlError as error:
            raise CrlError(f"{self.record}: {error}") from None
        if self.config.exists() and (differences := config.differences(load_config(self.config))):
            raise CrlError(
                f"{self.config} was edited after the run began:\n{_listing(differences)}\n"
                "Undo the edit, or remove the file. To use new values, train a copy of it with another --out."
            )
        return config

    def continued(self, config: Config) -> Config:
        """Return `config`, with the defaults that the run in this folder began with, if there is one."""
        return with_earlier_defaults(config, self.read_record()) if self.record.is_file() else config

    def write_config(self, config: Config) -> None:
        """Write config.yaml."""
        settings = {"format_version": FORMAT_VERSION, **config.to_dict()}
        text = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True)
        replace_file(self.config, text)

    def write_record(self, record: dict[str, Any]) -> None:
        """Write run.json in the present format, and config.yaml too if it is missing or of an earlier one."""
        if self.record.exists() and json.loads(self.record.read_bytes())["format_version"] < FORMAT_VERSION:
            # It goes first, so that a kill in between leaves the upgrade still to do.
            self.write_config(config := stored_config(record))
            record = record | {"config": config.to_dict()}
        write_json(self.record, record)
        if not self.config.exists():
            self.write_config(stored_config(record))

    @contextmanager
    def claim(self, config: Config) -> Iterator[locks.Lease]:
        """Hold the folder for training `config`, if it is empty or has a run of the same."""
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            self.refuse_other_contents(config)
            with locks.hold(self.path) as lease:
                self.refuse_other_contents(config)  # Another run may have come and gone since.
                yield lease

    def refuse_other_contents(self, config: Config) -> None:
        """Raise a `CrlError` unless the folder is empty or holds a run of `config`."""
        names = names_in(self.path) - {self.record.name + _PARTIAL}
        if not names:
            return
        if self.record.name not in names:
            raise CrlError(
                f"{self.path} holds other files and no run. Choose an empty or new folder with --out."
            )
        if self.policy.name in names:
            raise CrlError(f"{self.path} holds an export, which cannot be resumed. Choose another --out.")
        if differences := self.read_config().differences(config):
            raise OtherConfigurationError(
                f"{self.path} holds a run with another configuration:\n{_listing(differences)}\n"
                "Choose another folder with --out, or repeat that run's settings to resume it."
            )


def folder_name(text: str) -> str:
    """Make a folder's name of `text`, with a hyphen for each stretch of punctuation or spaces."""
    return re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFC", text))


def _listing(differences: dict[str, tuple[Any, Any]]) -> str:
    lines = [f"  {key}: {old} in the run, {new} now" for key, (old, new) in differences.items()]
    return "\n".join(lines[:15] + [f"  and {len(lines) - 15} more"] * (len(lines) > 15))


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Replace the file at `path` with `content` and the format version."""
    replace_file(
        path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False) + "\n"
    )


def replace_file(path: Path, text: str) -> None:
    """Write a file atomically, so that a kill leaves either the old file or the whole new one."""
    partial = path.with_name(path.name + _PARTIAL)
    with partial.open("w", encoding="utf-8", newline="\n") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
