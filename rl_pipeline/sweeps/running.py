"""A sweep from start to end: its plan is run, and then its runs are compared."""

from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from rl_pipeline.config.errors import RunFailure, UserError, missing_extra
from rl_pipeline.config.limits import usable_cores
from rl_pipeline.config.shell import command_line
from rl_pipeline.config.trust import resume_command
from rl_pipeline.config.validation import validate
from rl_pipeline.runs import terminal
from rl_pipeline.runs.folder import Origin, RunFolder
from rl_pipeline.runs.mirrors.wandb_mirror import WandbMirror
from rl_pipeline.sweeps import tables
from rl_pipeline.sweeps.comparison import Comparison, compare
from rl_pipeline.sweeps.editors import Editors
from rl_pipeline.sweeps.finding import find_results
from rl_pipeline.sweeps.launchers import Cluster, ClusterLauncher, Launcher, LocalLauncher
from rl_pipeline.sweeps.plan import Plan, SweepFolder
from rl_pipeline.sweeps.report import write_report
from rl_pipeline.sweeps.sweeper import Sweeper
from rl_pipeline.sweeps.tournament import Rules

TRIALS_AT_ONCE = 8  # on a cluster: TPE learns only from trials that have ended


def start_sweep(folder: SweepFolder, plan: Plan, trust: bool, cluster: Cluster) -> None:
    require_optuna(plan)
    for job in plan.jobs:
        folder.run_of(job).require_unused()
    with folder.locked():
        if folder.plan.exists():
            raise UserError(
                f"{folder.path} already holds a sweep. Choose another folder, or carry it on:\n"
                f"  {command_line(['resume', terminal.shown(folder.path)])}"
            )
        run_plan(folder, plan, trust, plan.code_folders, cluster, is_new=True)


def require_optuna(plan: Plan) -> None:
    if plan.space and find_spec("optuna") is None:
        raise missing_extra("A search", "search")


def run_plan(
    folder: SweepFolder,
    plan: Plan,
    trust: bool,
    code_folders: Sequence[Path],
    cluster: Cluster,
    is_new: bool = False,
) -> None:
    """Run what is left of it, and report on all of it. The caller holds the folder's lock."""
    folder.write_plan(plan)
    search = None
    if plan.space:
        from rl_pipeline.sweeps.search import Search

        search = Search(folder, plan)
        jobs_left = plan.settings.n_trials or 1
    else:
        jobs_left = sum(not folder.is_settled(job) for job in plan.jobs)

    slots = _slots(plan, jobs_left)
    editors = Editors(plan)
    launcher: Launcher
    if plan.launcher is None:
        launcher = LocalLauncher(folder, slots, trust, code_folders, editors)
    else:
        launcher = ClusterLauncher(folder, slots, trust, code_folders, cluster, plan.launcher)
    where = terminal.shown(folder.path)
    terminal.say(f"{_describe(plan, jobs_left)}: {slots} at a time, in {where}", "bold")

    again = resume_command(where, map(validate, plan.configs()), plan.launcher is not None)
    sweeper = Sweeper(folder, plan, launcher, search)
    try:
        with closing(editors):
            sweeper.run()
    except KeyboardInterrupt:
        terminal.say(f"To carry on:\n  {again}")
        raise

    # A new sweep's runs are of the user's own making, so they may start their builds to play.
    rules = Rules(trust=trust or is_new, code_folders=code_folders)
    comparison = compare(find_results([folder.path]), rules=rules)
    tables.show(comparison)
    write_report(comparison, folder.path)
    has_best = search is not None and _write_best(folder, comparison)
    _mirror(folder, plan, comparison)

    if failed := "\n".join(sweeper.failures()):
        if not has_best:
            raise RunFailure(f"Not every job finished.\n{failed}\nTo try them again:\n  {again}")
        terminal.warn(f"The search went on past these:\n{failed}")


def _slots(plan: Plan, jobs_left: int) -> int:
    """How many jobs run at once."""
    if plan.launcher is None or plan.launcher["_target_"].endswith("LocalLauncher"):
        config = validate(plan.configs()[0])
        usual = 1 if config.env.in_editor else usable_cores() // (config.threads or 1)
    else:
        usual = TRIALS_AT_ONCE if plan.space else plan.launcher["array_parallelism"]
    return max(min(plan.settings.n_jobs or usual, jobs_left), 1)


def _describe(plan: Plan, jobs_left: int) -> str:
    if plan.space:
        finals = f"the best {plan.settings.finalists} on {plan.settings.final_seeds} seeds"
        return f"{jobs_left} trials, and then {finals}"
    if jobs_left < len(plan.jobs):
        return f"{len(plan.jobs)} jobs, {jobs_left} of them left"
    return f"{len(plan.jobs)} jobs"


def _write_best(folder: SweepFolder, comparison: Comparison) -> bool:
    """Whether there was a leader to write."""
    from rl_pipeline.sweeps.search import write_best

    ranking, *others = comparison.rankings
    if others or ranking.best_run is None:
        return False
    write_best(
        folder, ranking.best_run.config, f"{ranking.groups[0].name}\n{ranking.verdict.reason}"
    )
    command = command_line([f"experiment={terminal.shown(folder.best)}"])
    terminal.say(f"To train with the leading settings:\n  {command}")
    return True


def _mirror(folder: SweepFolder, plan: Plan, comparison: Comparison) -> None:
    best = comparison.rankings[0].best_run
    origin = Origin(sweep=plan.name)
    named = {"name": f"{plan.name}-comparison", "job_type": "comparison", "config": {}}
    with WandbMirror(validate(plan.configs()[0]), folder.path, origin, **named) as mirror:
        mirror.log_comparison(tables.complete(comparison))
        if best is not None:
            mirror.log_policy(RunFolder(Path(best.location)))
