"""Carrying on a sweep: its saved plan is checked, changed as asked, and run again."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_pipeline.config.errors import UntrustedRunError, UserError
from rl_pipeline.config.meaning import refuse_changes_of_meaning
from rl_pipeline.config.nested import flatten, is_under, merge
from rl_pipeline.config.paths import paths_in, relocated
from rl_pipeline.config.policies import for_every_policy
from rl_pipeline.config.schema import Config
from rl_pipeline.config.trust import check_trust, refuse_code
from rl_pipeline.config.validation import validate
from rl_pipeline.runs import terminal
from rl_pipeline.sweeps.launchers import Cluster
from rl_pipeline.sweeps.plan import Plan, PlannedJob, SweeperSettings, SweepFolder, Variant
from rl_pipeline.sweeps.running import require_optuna, run_plan

JOBS_AT_ONCE = "hydra.sweeper.n_jobs"


def resume_sweep(
    folder: SweepFolder,
    changes: Mapping[str, Any],
    trust: bool,
    code_folders: Sequence[Path],
    cluster: Cluster,
) -> None:
    job_changes = {key: value for key, value in changes.items() if key != "hydra"}
    with folder.locked():
        plan = folder.read_plan()
        require_optuna(plan)
        _change_sweeper(plan, flatten(changes.get("hydra", {}), "hydra"))
        _refuse_changes_to_swept_keys(plan, job_changes)

        trusted: list[Path] = []
        parts: list[PlannedJob | Variant] = [*plan.jobs, *plan.variants]
        for part in parts:
            config = _changed(relocated(part.config, folder.plan), job_changes)
            trusted = check_trust(
                config, job_changes, folder.plan, trust, code_folders, plan.code_folders
            )
            part.config = config.to_dict()
        if not trust:
            _require_no_code_in(plan, folder)
        run_plan(folder, plan, trust, trusted, cluster)


def _change_sweeper(plan: Plan, changes: Mapping[str, Any]) -> None:
    if refused := changes.keys() - {JOBS_AT_ONCE}:
        raise UserError(f"A resumed sweep cannot change {', '.join(refused)}.")
    if changes:
        values = plan.settings.model_dump() | {"n_jobs": changes[JOBS_AT_ONCE]}
        plan.settings = SweeperSettings.checked(values)


def _refuse_changes_to_swept_keys(plan: Plan, changes: Mapping[str, Any]) -> None:
    swept = plan.swept_keys()
    for key in flatten(changes):
        if is_under(key, swept) or any(is_under(each, [key]) for each in swept):
            raise UserError(f"{key} differs between the jobs. Resume them one by one.")


def _changed(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> Config:
    before = validate(saved)
    after = validate(merge(saved, for_every_policy(changes, saved)))
    refuse_changes_of_meaning(before, after)
    if paths_in(before.to_dict()) != paths_in(after.to_dict()):
        from rl_pipeline.runs.inputs import check_new_paths  # which imports torch

        with terminal.notices():
            check_new_paths(before, after, digests={})
    return after


def _require_no_code_in(plan: Plan, folder: SweepFolder) -> None:
    if plan.launcher is not None:
        raise UntrustedRunError(
            f"{folder.plan} has settings for a cluster, which can run commands."
        )
    for key, dimension in plan.space.items():  # a search lays these over its configs
        for value in dimension.choices:
            refuse_code(flatten({key: value}), folder.plan)
