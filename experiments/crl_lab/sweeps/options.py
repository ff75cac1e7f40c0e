"""What a sweep file says."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator, model_validator

from crl_jax.names import unknown_name
from crl_jax.options import Count, Options
from crl_lab.config.schema import Seed, Text
from crl_lab.config.validation import explain_value
from crl_lab.errors import CrlError

_MEGABYTES = {"m": 1, "g": 1 << 10, "t": 1 << 20}


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("should be one line of text, with no tabs or invisible characters")
    return text


def _listed(value: Any) -> Any:
    if value is None or value == []:
        raise ValueError("is empty; list at least one value")
    return value if isinstance(value, list | tuple | range) else [value]


def _without_blanks(section: Any) -> Any:
    """Drop the keys that have no value, so that they keep their defaults."""
    if isinstance(section, dict):
        return {key: value for key, value in section.items() if value is not None}
    return section or {}


def _minutes(time: Any) -> int:
    text = str(time).strip().lower().replace("_", "")
    if match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?(?:e\+?\d)?) ?(m|min|h|d)?", text):
        return round(float(match[1]) * {"h": 60, "d": 1440}.get(match[2], 1))
    if match := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,4}):([0-5]\d):([0-5]\d)", text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return 1440 * days + 60 * hours + minutes + (seconds > 0)
    raise ValueError(f"{text[:40]!r} is ambiguous or no time; write 90m, 4h, 2d, 4:00:00 or 2-00:00:00")


def _megabytes(memory: Any) -> int:
    if not (match := re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([mgt])(?:i?b)?", str(memory).strip().lower())):
        raise ValueError(f"{str(memory)[:40]!r} should be a number with its unit, such as 16G or 500M")
    return round(float(match[1]) * _MEGABYTES[match[2]])


def _gpus(gpus: Any) -> str:
    if not re.fullmatch(r"([\w.-]+:)?\d{1,3}", str(gpus)):
        raise ValueError(f"{str(gpus)[:40]!r} should be a count, or a type and a count, such as 2 or a100:2")
    return str(gpus)


Line = Annotated[Text, AfterValidator(_printable)]
Listed = BeforeValidator(_listed)


class SlurmOptions(Options):
    """What each of a sweep's jobs asks Slurm for. Slurm's own defaults hold for what is left out."""

    partition: Line | None = None
    """The partition to submit to."""
    account: Line | None = None
    """The account to charge."""
    qos: Line | None = None
    """The quality of service to ask for."""
    constraint: Line | None = None
    """The features that a job's node must have, as sbatch's --constraint takes them."""
    wckey: Line | None = None
    """The workload characterisation key, for clusters that require one."""
    gpus: Annotated[str, BeforeValidator(_gpus)] = "0"
    """The GPUs of each job: a count, or a type and a count such as `a100:2`."""
    cpus: Annotated[Count, Field(ge=1, le=4096)] = 2
    """The cores of each job."""
    time: Annotated[int, BeforeValidator(_minutes)] = 240
    """Each job's time limit: minutes, or text such as `90m`, `4h`, `2d`, `4:00:00` or `2-00:00:00`."""
    memory: Annotated[int, BeforeValidator(_megabytes), Field(ge=1)] | None = None
    """Each job's memory, with its unit, such as `16G` or `500M`."""
    warning_seconds: Annotated[Count, Field(ge=1, le=65_535)] = 120
    """How long before its time limit a job is told to save and requeue itself."""
    most_jobs: Annotated[Count, Field(ge=1, le=100_000)] = 256
    """How many jobs of one array may run at once."""
    most_requeues: Annotated[Count, Field(ge=0, le=100_000)] = 100
    """How often a job may requeue itself before it gives up."""

    @property
    def gpu_count(self) -> int:
        """The number of GPUs in `gpus`."""
        return int(self.gpus.rpartition(":")[2])

    @model_validator(mode="after")
    def _leaves_time_to_train(self) -> "SlurmOptions":
        # Slurm may send its warning a minute early.
        if 60 * self.time < self.warning_seconds + 120:
            raise ValueError("time should be at least two minutes longer than warning_seconds")
        return self


class SweepOptions(Options):
    """The keys of a sweep file, whose runs are presets × learners × methods × the grid's values × seeds."""

    name: Line
    """The name of the sweep's jobs and of its default folder. By default, the file's name."""
    presets: Annotated[tuple[str, ...], Listed]
    """The task sequences: names of presets, or paths of configuration files from the sweep file's folder."""
    methods: Annotated[tuple[str | None, ...], Listed] = (None,)
    """The methods to train. By default, each preset's or file's own."""
    learners: Annotated[tuple[str | None, ...], Listed] = (None,)
    """The learners to train each method on. By default, each file's own, or else each method's usual one."""
    scale: str | None = None
    """`smoke`, `cpu` or `paper`. By default, each configuration file's own, or else `cpu`."""
    seeds: Annotated[Count, Field(ge=1)] = 1
    """How many seeds each point has."""
    first_seed: Seed = 0
    """The first of those consecutive seeds."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Options to change in every run, by dotted key. A method's or a learner's applies where it exists."""
    grid: dict[str, Annotated[tuple[Any, ...], Listed]] = Field(default_factory=dict)
    """Options to vary, each with a list of values. Every combination is a point."""
    from_run: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """Written `from`: a run, or a folder of its seeds, that every run goes on from with its own seed."""
    after_task: Annotated[Count, Field(ge=0)] | None = None
    """The position of the last task to take from it. By default it is the last that it has finished."""
    runs_per_job: Annotated[Count, Field(ge=1, le=256)] = 128
    """The most runs that train side by side, in one Slurm job or in one local wave."""
    slurm: Annotated[SlurmOptions, BeforeValidator(_without_blanks)] = SlurmOptions()
    """What each job asks for, with `--executor slurm`."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _is_count(cls, seeds: Any) -> Any:
        if isinstance(seeds, list):
            raise ValueError("should be how many, such as 4; first_seed says where they begin")
        return seeds

    @model_validator(mode="after")
    def _is_sound(self) -> "SweepOptions":
        own_keys = {"preset": "presets", "method": "methods", "method.name": "methods"}
        own_keys |= dict.fromkeys(("learner", "learner.name"), "learners")
        for key in [*self.set, *self.grid]:
            if key in (*own_keys, "scale", "seeds", "first_seed"):
                raise ValueError(
                    f"{key} cannot be under set or grid; use the top-level {own_keys.get(key, key)}"
                )
            if key in self.set and key in self.grid:
                raise ValueError(f"{key} is under both set and grid; keep one")
        if self.after_task is not None and self.from_run is None:
            raise ValueError("after_task says where to leave another run; name that run with `from`")
        return self


def read_options(settings: dict[str, Any]) -> SweepOptions:
    """Check a sweep file's settings, and raise a `CrlError` that names the first fault."""
    try:
        return SweepOptions.model_validate(settings)
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        if first["type"] != "extra_forbidden":
            raise CrlError(explain_value(first, ".".join(map(str, first["loc"])))) from None
        *section, key = map(str, first["loc"])
        known = (SlurmOptions if section else SweepOptions).model_fields
        hint = "" if section else ". A run's options go under set, or under grid to vary them"
        raise CrlError(unknown_name(" ".join([*section, "key"]), key, known) + hint) from None
