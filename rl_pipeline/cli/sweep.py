"""`-m` and `resume SWEEP`: a plan is run to its end, and then judged."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, flag_override

from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.overrides import spell
from rl_pipeline.cli.hydra.planning import SUBMITIT_TARGETS, make_plan, sweeper_settings
from rl_pipeline.config.errors import RunFailure, UntrustedRunError, UserError, missing_extra
from rl_pipeline.config.limits import usable_cores
from rl_pipeline.config.meaning import refuse_changes_of_meaning
from rl_pipeline.config.nested import as_text, differing, flatten, is_under, merge
from rl_pipeline.config.paths import paths_in, relocated
from rl_pipeline.config.shell import command_line
from rl_pipeline.config.trust import (
    admit,
    refuse_code,
    resume_command,
)
from rl_pipeline.config.validation import validate
from rl_pipeline.runs import terminal
from rl_pipeline.runs.folder import Origin
from rl_pipeline.runs.mirrors.wandb_mirror import WandbMirror
from rl_pipeline.sweeps import tables
from rl_pipeline.sweeps.comparison import Comparison, compare
from rl_pipeline.sweeps.launchers import ClusterLauncher, Launcher, LocalLauncher
from rl_pipeline.sweeps.plan import Plan, SweepFolder
from rl_pipeline.sweeps.report import write_report
from rl_pipeline.sweeps.results import find_results
from rl_pipeline.sweeps.sweeper import Sweeper

TRIALS_AT_ONCE = 8  # on a cluster: TPE learns only from trials that have ended


def start_sweep(composer: Composer, master: DictConfig, trust: bool) -> None:
    plan, folder = make_plan(composer, master), SweepFolder(Path(master.hydra.sweep.dir).absolute())
    _require_optuna(plan)
    for job in plan.jobs:
        folder.run_of(job).require_unused()
    with folder.locked():
        if folder.plan.exists():
            raise UserError(
                f"{folder.path} already holds a sweep. Choose another folder, or carry it on:\n"
                f"  {command_line(['resume', terminal.shown(folder.path)])}"
            )
        _run(folder, plan, trust, plan.code_folders)


def resume_sweep(
    folder: SweepFolder, changes: Mapping[str, Any], trust: bool, code_folders: Sequence[Path]
) -> None:
    with folder.locked():
        plan, changes = folder.read_plan(), dict(changes)
        _require_optuna(plan)
        for_hydra = flatten(changes.pop("hydra", {}), "hydra")
        if refused := for_hydra.keys() - {"hydra.sweeper.n_jobs"}:
            raise UserError(f"A resumed sweep cannot change {', '.join(refused)}.")
        if for_hydra:
            at_once = {"n_jobs": for_hydra["hydra.sweeper.n_jobs"]}
            plan.settings = sweeper_settings(plan.settings.model_dump() | at_once)
        swept = {*plan.space, *differing([flatten(config) for config in plan.configs()])}
        if undone := [
            k
            for k in flatten(changes)
            if any(is_under(each, [k]) or is_under(k, [each]) for each in swept)
        ]:
            raise UserError(f"{undone[0]} differs between the jobs. Resume them one by one.")
        holders: list[Any] = [*plan.jobs, *plan.variants]
        folders: list[Path] = []
        for holder in holders:
            moved = relocated(holder.config, folder.plan)
            was, config = validate(moved), validate(merge(moved, changes))
            refuse_changes_of_meaning(was, config)
            if paths_in(was.to_dict()) != paths_in(config.to_dict()):
                from rl_pipeline.runs.inputs import check_new_paths  # which imports torch

                with terminal.notices():
                    check_new_paths(was, config, digests={})
            folders = admit(config, changes, folder.plan, trust, code_folders, plan.code_folders)
            holder.config = config.to_dict()
        if not trust:
            _require_no_code_in(plan, folder)
        _run(folder, plan, trust, folders)


def _require_no_code_in(plan: Plan, folder: SweepFolder) -> None:
    if plan.launcher is not None:
        raise UntrustedRunError(
            f"{folder.plan} has settings for a cluster, which can run commands."
        )
    for key, dimension in plan.space.items():  # a search lays these over its configs
        for value in dimension.choices:
            refuse_code(flatten({key: value}), folder.plan)


def _require_optuna(plan: Plan) -> None:
    if plan.space and find_spec("optuna") is None:
        raise missing_extra("A search", "search")


def _run(folder: SweepFolder, plan: Plan, trust: bool, code_folders: Sequence[Path]) -> None:
    folder.write_plan(plan)
    search, settings = None, plan.settings
    left = sum(not folder.is_settled(job) for job in plan.jobs)
    what = f"{len(plan.jobs)} jobs" + (f", {left} of them left" if left < len(plan.jobs) else "")
    if plan.space:
        from rl_pipeline.sweeps.search import Search

        search, left = Search(folder, plan), settings.n_trials or 1
        what = (
            f"{left} trials, and then the best {settings.finalists} on {settings.final_seeds} seeds"
        )
    launcher = _launcher(folder, plan, left, trust, code_folders)
    terminal.say(f"{what}: {launcher.slots} at a time, in {terminal.shown(folder.path)}", "bold")

    configs = map(validate, plan.configs())
    again = resume_command(terminal.shown(folder.path), configs, plan.launcher is not None)
    sweeper = Sweeper(folder, plan, launcher, search)
    try:
        sweeper.run()
    except KeyboardInterrupt:
        terminal.say(f"To carry on:\n  {again}")
        raise
    comparison = compare(find_results([folder.path]))
    tables.show(comparison)
    write_report(comparison, folder.path)
    has_best = bool(search) and _write_best(folder, comparison)
    _mirror(folder, plan, comparison)

    if failed := "\n".join(sweeper.failures()):
        if not has_best:
            raise RunFailure(f"Not every job finished.\n{failed}\nTo try them again:\n  {again}")
        terminal.warn(f"The search went on past these:\n{failed}")


def _launcher(
    folder: SweepFolder, plan: Plan, jobs: int, trust: bool, code_folders: Sequence[Path]
) -> Launcher:
    asked, config = plan.settings.n_jobs, validate(plan.configs()[0])
    if plan.launcher is None or plan.launcher["_target_"].endswith("LocalLauncher"):
        usual = 1 if config.env.in_editor else usable_cores() // (config.threads or 1)
    else:
        usual = TRIALS_AT_ONCE if plan.space else plan.launcher["array_parallelism"]
    slots = max(min(asked or usual, jobs), 1)
    if plan.launcher is None:
        return LocalLauncher(folder, slots, trust, code_folders)
    return ClusterLauncher(
        folder, slots, trust, code_folders, partial(_hydras, folder, plan.launcher)
    )


def _hydras(folder: SweepFolder, settings: dict[str, Any], task: Any) -> Any:
    """Hydra's launcher wants a config to compose. Ours are in the plan, so it gets the default."""
    if settings["_target_"] not in SUBMITIT_TARGETS:
        raise UserError(f"{folder.plan} names the unknown launcher {settings['_target_']}.")
    if find_spec("submitit") is None:
        raise missing_extra("A cluster's launcher", "slurm")
    composer = Composer([f"hydra.sweep.dir={spell(folder.path)}", "hydra.sweep.subdir=."])
    config = composer.compose(composer.overrides, RunMode.MULTIRUN)
    with flag_override(config.hydra, ["readonly", "struct"], False):
        config.hydra.launcher = OmegaConf.create(as_text(settings))
    context = HydraContext(composer.hydra.config_loader, Callbacks(config))
    return Plugins.instance().instantiate_launcher(context, task, config)


def _write_best(folder: SweepFolder, comparison: Comparison) -> bool:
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
    best, origin = comparison.rankings[0].best_run, Origin(sweep=plan.name)
    named = {"name": f"{plan.name}-comparison", "job_type": "comparison", "config": {}}
    with WandbMirror(validate(plan.configs()[0]), folder.path, origin, **named) as mirror:
        mirror.log_comparison(tables.complete(comparison), best.folder.best if best else None)
