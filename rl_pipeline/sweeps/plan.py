"""sweep.json: all that a sweep will do, written before it does any of it."""

from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rl_pipeline.config.base import Count, Natural, Settings
from rl_pipeline.config.limits import SWEEP_JOBS
from rl_pipeline.config.literals import to_python
from rl_pipeline.config.names import unescape, unescape_keys
from rl_pipeline.config.nested import differing, flatten, merge, nest
from rl_pipeline.config.validation import describe_problems, keys_of
from rl_pipeline.runs.folder import SUMMARY_FORMAT, LockedFolder, Origin, RunFolder, read_record
from rl_pipeline.runs.writing import write_whole

SWEEP_FORMAT = 1  # of sweep.json
JobCount = Annotated[Count, Field(le=SWEEP_JOBS)]


class SweeperSettings(Settings):
    """The keys of `hydra.sweeper`, which conf/hydra/sweeper/rl_pipeline.yaml explains."""

    params: dict[str, str] | None
    n_jobs: Count | None
    n_trials: JobCount | None
    seed: Natural
    pruning: bool
    finalists: JobCount
    final_seeds: JobCount

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        """The settings, or a UserError that names each mistake by its whole key."""
        try:
            return cls.model_validate({key: values[key] for key in values if key != "_target_"})
        except ValidationError as error:
            keys = list(keys_of(cls, "hydra.sweeper."))
            raise describe_problems(error, keys, "hydra.sweeper") from None


class PlanPart(BaseModel):
    """A record in sweep.json."""

    model_config = ConfigDict(ser_json_inf_nan="constants")  # an env may be given infinity


class PlannedJob(PlanPart):
    """One run of a sweep, with its whole config."""

    folder: str  # within the sweep's
    config: dict[str, Any]
    options: dict[str, str]
    label: str | None  # what sets it apart, other than the seed
    stage: Literal["grid", "trial", "finalist"] = "grid"
    trial: int | None = None  # its number in the study

    @field_validator("folder")
    @classmethod
    def _stays_inside(cls, folder: str) -> str:
        for path in (PurePosixPath(folder), PureWindowsPath(folder)):
            if path.anchor or ".." in path.parts or not path.parts:
                raise ValueError("should be a folder inside the sweep's")
        return folder


class Dimension(PlanPart):
    """The values that a search may give one key: some choices, or else a range."""

    choices: list[Any] = []
    low: float = 0
    high: float = 0
    is_log: bool = False
    is_whole: bool = False

    def ends(self) -> list[Any]:
        """Every choice, or both ends of the range."""
        if self.choices:
            return self.choices
        return [int(self.low), int(self.high)] if self.is_whole else [self.low, self.high]


class Variant(PlanPart):
    """A search's config for one combination of group options. Other keys are laid over it."""

    choices: dict[str, Any]
    config: dict[str, Any]
    options: dict[str, str]


class Plan(PlanPart):
    """A sweep's jobs and where they run. A search adds its trials as it chooses them."""

    format_version: int = SWEEP_FORMAT
    name: str
    settings: SweeperSettings
    code_folders: list[Path]
    launcher: dict[str, Any] | None  # submitit's settings; None: processes on this machine
    jobs: list[PlannedJob] = []
    space: dict[str, Dimension] = {}  # empty unless it is a search
    variants: list[Variant] = []

    def origin_of(self, job: PlannedJob) -> Origin:
        return Origin(
            options=job.options,
            code_folders=self.code_folders,
            sweep=self.name,
            label=job.label,
            stage=job.stage,
        )

    def record_failure(self, job: PlannedJob, run: RunFolder, cause: str) -> None:
        """For a job that could not do so itself, so that `compare` counts it."""
        with run.locked(waits=True):
            if not run.config.exists():
                run.begin(job.config, self.origin_of(job))
            if run.read_summary().get("status") == "finished":
                return  # it was to be extended, and its result so far stands
            steps = max((row["env_steps"] for row in run.read_metrics()), default=0)
            summary = {"format_version": SUMMARY_FORMAT, "env_steps": steps, "eval": None}
            run.write_summary(summary | run.read_summary() | {"status": "failed", "error": cause})

    def swept_keys(self) -> set[str]:
        """Those that differ between the jobs."""
        return {*self.space, *differing([flatten(config) for config in self.configs()])}

    def configs(self) -> list[dict[str, Any]]:
        return [job.config for job in self.jobs] + [each.config for each in self.variants]


def job_for(plan: Plan, values: dict[str, Any], **more: Any) -> PlannedJob:
    variant = next(v for v in plan.variants if all(values[k] == v.choices[k] for k in v.choices))
    config = variant.config
    for key in values.keys() - variant.choices.keys():
        config = merge(config, unescape_keys(nest(key, values[key])))
    return PlannedJob(config=config, options=variant.options, label=label_of(values), **more)


def label_of(values: dict[str, Any]) -> str | None:
    """As in "algo=ppo learning_rate=0.001": each key is cut to what tells it from the others."""

    def short(key: str) -> str:
        parts = key.split(".")
        tail = ".".join(parts[-2:] if parts[-1] in ("start", "end", "decay") else parts[-1:])
        if sum(f".{other}".endswith(f".{tail}") for other in values) > 1:
            return key
        return f"{parts[1]}.{tail}" if parts[0] == "policies" and len(parts) > 2 else tail

    named = [f"{short(key)}={shown(value)}" for key, value in values.items() if key != "seed"]
    return unescape(" ".join(named)) or None


def shown(value: Any) -> str:
    if isinstance(value, bool | None):
        return {True: "true", False: "false", None: "null"}[value]
    if isinstance(value, list) and value and all(map(_is_section, value)):  # such as env.wrappers
        return f"[{', '.join(map(_shown_section, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(to_python(value))


def _is_section(value: Any) -> bool:
    return isinstance(value, dict) and "_target_" in value


def _shown_section(section: dict[str, Any]) -> str:
    name = str(section["_target_"]).rpartition(".")[2]
    arguments = [f"{key}={shown(value)}" for key, value in section.items() if key != "_target_"]
    return f"{name}({', '.join(arguments)})" if arguments else name


class SweepFolder(LockedFolder):
    """A sweep's folder, with the names of the files in it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.plan = path / "sweep.json"
        self.study = path / "study.log"
        self.best = path / "best.yaml"
        self.table = path / "results.csv"
        self.report = path / "report.html"
        self.logs = path / "logs"

    def entries(self) -> list[Path]:
        """The files and folders that a sweep can have, besides its runs."""
        return [self.plan, self.study, self.best, self.table, self.report, self.logs]

    def read_plan(self) -> Plan:
        return read_record(self.plan, Plan)

    def write_plan(self, plan: Plan) -> None:
        write_whole(self.plan, plan.model_dump_json(indent=1) + "\n")

    def run_of(self, job: PlannedJob) -> RunFolder:
        return RunFolder(self.path / job.folder)

    def log_of(self, index: int) -> Path:
        return self.logs / f"{index}.log"

    def is_settled(self, job: PlannedJob) -> bool:
        """Whether running it again would add nothing. One that diverged would only do so again."""
        run = self.run_of(job)
        summary = run.read_summary()
        if summary.get("status") == "finished":
            return run.read_config().get("max_env_step", 0) >= job.config["max_env_step"]
        if summary.get("diverged"):
            return run.read_config().get("algo") == job.config["algo"]
        return summary.get("status") == "pruned"
