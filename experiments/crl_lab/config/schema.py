"""The keys of a configuration, and the values that each may have."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from crl_jax.options import AnySpelling, Count, Options

Steps = Annotated[Count, Field(ge=1, le=2_000_000_000)]
Text = Annotated[str, Field(min_length=1, max_length=200)]
Seed = Annotated[Count, Field(ge=0, le=2_000_000_000)]
MAX_EPISODES = 10_000
MAX_TASKS = 1000


class WrapperConfig(Options):
    """What wrappers do to a task's environment. Each seed has its own offsets and permutations."""

    shift: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """The standard deviation of a normal offset, which is drawn once and added to every observation."""
    permute: bool | None = None
    """Whether a vector's entries, or an image's pixels, are shuffled into an order that is drawn once."""
    draw: Annotated[Count, Field(ge=0, le=1_000_000)] | None = None
    """Tasks with the same number share their offset and order. By default it is the task's place, from 0."""
    reward_scale: Annotated[float, Field(ge=1e-12, le=1e12)] | None = None
    """What the learner's rewards are multiplied by. Reported returns stay raw."""

    @field_validator("shift", mode="before")
    @classmethod
    def _not_a_switch(cls, shift: Any) -> Any:
        if shift is True:
            raise ValueError("should be the offset's standard deviation, such as 2, and not true")
        return shift


class BranchConfig(Options):
    """Where a run goes on from. `--from` and `--after-task` set the first two."""

    source: Annotated[str, Field(min_length=1, max_length=4096)]
    """A run directory, or a folder of runs that differ only in their seeds."""
    after_task: Annotated[Count, Field(ge=0, lt=MAX_TASKS)] | None = None
    """The position of the last task to take from it. By default it is the last that it has finished."""
    last_steps: Annotated[tuple[Steps, ...], Field(max_length=MAX_TASKS)] | None = None
    """The step at which the source ended each task that the branch takes over. This is filled in for you."""


class StageConfig(Options):
    steps: Steps | None = None
    """The stage's budget for each seed. By default it is the run's `steps_per_stage`."""
    env: dict[str, Any] | None = None
    """Options of the environment that are different during this stage."""


class EvaluatedTaskConfig(Options):
    """`env` overrides the run's own for this task. Without `actions`, it has all the environment's."""

    actions: tuple[Annotated[str, AnySpelling], ...] | None = None
    """The task's actions, by name or number, in any order. By default it has all the environment's."""
    name: Text | None = None
    """The task's label. By default it names its game, its number of actions or its map, and its wrappers."""
    env: dict[str, Any] | None = None
    """Options of the environment that are different in this task, or another environment with its `name`."""
    wrappers: WrapperConfig | None = None
    """Wrappers for this task, which are laid over the run's."""
    reference_return: Annotated[float, Field(ge=-1e15, le=1e15)] | None = None
    """The return that counts as 1 in the task's normalised score, where random play counts as 0."""

    @field_validator("actions", mode="before")
    @classmethod
    def _not_blank(cls, actions: Any) -> Any:
        if actions is None:
            raise ValueError("is empty; list the actions, or leave the key out to get all")
        if isinstance(actions, list | tuple):
            return [str(action) if type(action) is int else action for action in actions]
        return actions


class TaskConfig(EvaluatedTaskConfig):
    steps: Steps | None = None
    """The task's budget for each seed. By default it is the run's `steps_per_task`."""
    stages: Annotated[tuple[StageConfig, ...], Field(min_length=1, max_length=1000)] | None = None
    """The parts of the task, in order, each with its own `env` and `steps`."""


class EvaluationConfig(Options):
    """Without a `time_limit`, an environment that has none of its own gets the usual one. 0 means none."""

    interval: Steps
    """The steps between evaluations, counted from each task's start."""
    episodes: Annotated[Count, Field(ge=1, le=MAX_EPISODES)]
    """The number of greedy episodes for each seed and task."""
    sampled: bool = False
    """Whether as many episodes are also played with sampled actions. The scales turn it on for games."""
    time_limit: Annotated[Count, Field(ge=0, le=2_000_000_000)] | None = None
    """The steps after which evaluation cuts an episode, or 0 for never. A plugin's default is 100,000."""
    unseen_actions: bool = False
    """Whether the agent is also offered those of a task's actions that no task has trained so far."""
    measure: Annotated[Literal["return", "completion"], AnySpelling] = "return"
    """What the continual metrics are computed from. On Flatland, the scales choose `completion`."""
    tasks: Annotated[tuple[EvaluatedTaskConfig, ...], Field(max_length=100)] = ()
    """Further tasks that are only evaluated. On Flatland, the last gives the headline figures."""


class RunSettings(Options):
    """The fields of a configuration. `Config` adds the methods that build a run from them."""

    name: Text
    """The run's label in reports and in its default folder. By default it is the preset's or the file's."""
    preset: str | None = None
    """A preset to start from, which supplies `tasks`, `env` and `method`."""
    scale: Literal["smoke", "cpu", "paper"]
    """The size of the budgets, the evaluation and the networks. By default it is `cpu`."""
    seeds: Annotated[Count, Field(ge=1, le=4096)] = 1
    """The number of consecutive seeds, which train side by side."""
    first_seed: Seed = 0
    """The first of those seeds."""
    start_from: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """The path of an export, whose weights every seed begins with."""
    method: dict[str, Any]
    """The method or a chain such as `ewc+cbp`: a name, or `name` beside its options."""
    env: dict[str, Any]
    """The environment: a name, or `name` beside its options. By default it is the first task's."""
    learner: dict[str, Any] = Field(default_factory=dict)
    """The learner: a name, or `name` beside its options. By default it is the method's usual one."""
    evaluation: EvaluationConfig
    """When and how the agent is evaluated."""
    steps_per_task: Steps | None = None
    """Each task's steps for each seed, rounded up to whole updates. A step is one agent's transition."""
    steps_per_stage: Steps | None = None
    """The same budget for each stage of a task that has stages."""
    tasks: Annotated[tuple[TaskConfig, ...], Field(max_length=MAX_TASKS)]
    """The tasks to train on, in order."""
    cycles: Annotated[Count, Field(ge=1, le=MAX_TASKS)] = 1
    """How many times training goes through the tasks. A task that returns is the same task."""
    only_task: Annotated[Count, Field(ge=0, lt=MAX_TASKS)] | None = None
    """Train only the task at this place, once, with the whole sequence's network, as a baseline."""
    wrappers: WrapperConfig | None = None
    """Wrappers for every task."""
    branch: BranchConfig | None = None
    """The run whose whole state this one goes on from."""


def options_of(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "name"}
