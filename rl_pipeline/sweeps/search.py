"""A search with Optuna: trials by TPE, pruning, and then the best few again on fresh seeds."""

import math
from collections.abc import Mapping
from typing import Any

import optuna
import yaml
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from rl_pipeline.config.nested import as_text
from rl_pipeline.config.schema import Config
from rl_pipeline.runs.users_files import write_users_file
from rl_pipeline.sweeps.plan import Dimension, Plan, PlannedJob, SweepFolder, job_for

STUDY = "search"
RANDOM_TRIALS = 8  # before TPE has anything to go by
TRIALS_BEFORE_PRUNING = 5
STAGES = 10  # trials evaluate at different steps, so they are compared by tenths of their budgets
FIRST_PRUNED_STAGE = 3  # a slow start is not yet a hopeless one


def _open(folder: SweepFolder, seed: int = 0) -> optuna.Study:
    """A journal file needs no more of a shared file system than making a file exclusively."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    path = str(folder.study)
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(path, JournalFileOpenLock(path))),
        sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed),
        pruner=optuna.pruners.MedianPruner(TRIALS_BEFORE_PRUNING, FIRST_PRUNED_STAGE),
        study_name=STUDY,
        direction="maximize",
        load_if_exists=True,
    )


def pruner_for(folder: SweepFolder, number: int, config: Config) -> Any:
    """A listener for one trial's rows of metrics."""
    from rl_pipeline.runs.summary import Pruned

    study = _open(folder)
    frozen = study.trials[number]
    trial = optuna.Trial(study, frozen._trial_id)
    reported = set(frozen.intermediate_values)

    def listen(row: Mapping[str, Any]) -> None:
        score = row.get("eval/score_mean")
        stage = STAGES * row["env_steps"] // config.max_env_step
        if score is None or stage in reported or stage >= STAGES or frozen.state.is_finished():
            return
        reported.add(stage)
        trial.report(score, stage)
        if trial.should_prune():
            raise Pruned

    return listen


def _suggest(trial: optuna.Trial, key: str, dimension: Dimension) -> Any:
    if dimension.choices:  # by index, since Optuna takes no lists or sections as choices
        return dimension.choices[trial.suggest_categorical(key, range(len(dimension.choices)))]
    if dimension.is_whole:
        return trial.suggest_int(key, *dimension.ends(), log=dimension.is_log)
    value = trial.suggest_float(key, dimension.low, dimension.high, log=dimension.is_log)
    return min(max(float(f"{value:.3g}"), dimension.low), dimension.high)  # so that it reads well


class Search:
    """An Optuna study that adds its trials, and then its finalists, to a sweep's plan."""

    def __init__(self, folder: SweepFolder, plan: Plan) -> None:
        self._folder = folder
        self._plan = plan
        self._study = _open(folder, plan.settings.seed + len(plan.jobs))
        planned = {job.trial: job for job in plan.jobs}
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            if trial.number not in planned:  # asked for just before a crash
                self._study.tell(trial.number, state=TrialState.FAIL)
            elif folder.is_settled(planned[trial.number]):
                self.conclude(planned[trial.number])

    def plan_more(self, is_idle: bool) -> range:
        """The next trial or, once all have ended, the finalists. Gives their places in the plan."""
        plan = self._plan
        first = len(plan.jobs)
        if first < (plan.settings.n_trials or 0):
            trial = self._study.ask()
            values = {key: _suggest(trial, key, each) for key, each in plan.space.items()}
            job = job_for(plan, values, folder=f"trials/{first}", stage="trial", trial=trial.number)
            job.config = job.config | {"seed": job.config["seed"] + first}
            plan.jobs.append(job)
        elif is_idle and plan.jobs[-1].stage == "trial":
            plan.jobs += self._finalists()
        if len(plan.jobs) > first:
            self._folder.write_plan(plan)
        return range(first, len(plan.jobs))

    def conclude(self, job: PlannedJob) -> None:
        status, score = self._result(job)
        if job.trial is None or status == "interrupted":
            return
        state = {"pruned": TrialState.PRUNED}.get(status, TrialState.FAIL)
        state = state if score is None else TrialState.COMPLETE
        self._study.tell(job.trial, score, state, skip_if_finished=True)

    def _result(self, job: PlannedJob) -> tuple[str, float | None]:
        summary = self._folder.run_of(job).read_summary()
        score = (summary.get("eval") or {}).get("score_mean")
        return summary["status"], score if score is not None and math.isfinite(score) else None

    def _finalists(self) -> list[PlannedJob]:
        """The best trial owes part of its score to luck, so its own seed is not used again."""
        settings = self._plan.settings
        trials = self._plan.jobs
        scored = [(score, job) for job in trials if (score := self._result(job)[1]) is not None]
        ranked = [job for _, job in sorted(scored, key=lambda pair: -pair[0])]
        best = list({job.label: job for job in ranked}.values())[: settings.finalists]
        first_seed = max(job.config["seed"] for job in trials) + 1
        seeds = range(first_seed, first_seed + settings.final_seeds)
        runs = [(job, job.config | {"seed": seed}) for job in best for seed in seeds]
        again = {"stage": "finalist", "trial": None}
        return [
            job.model_copy(update=again | {"config": config, "folder": f"finalists/{number}"})
            for number, (job, config) in enumerate(runs)
        ]


def write_best(folder: SweepFolder, config: Mapping[str, Any], account: str) -> None:
    experiment = {key: config[key] for key in config if key not in ("seed", "exp_name", "log")}
    header = "".join(f"# {line}\n" for line in ["@package _global_", *account.splitlines()])
    body = yaml.safe_dump(as_text(experiment), sort_keys=False, allow_unicode=True)
    write_users_file(folder.best, header + body, is_remade=True)
