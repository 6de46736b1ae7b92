"""Carrying a run on from its newest whole checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_pipeline.algos.schedules import Progress, value_at
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.meaning import refuse_changes_of_meaning
from rl_pipeline.config.nested import flatten, is_same, merge
from rl_pipeline.config.policies import for_every_policy
from rl_pipeline.config.schedules import Schedule
from rl_pipeline.config.schema import Config
from rl_pipeline.config.trust import check_trust
from rl_pipeline.config.validation import validate
from rl_pipeline.runs.checkpoint import (
    Checkpoint,
    DamagedCheckpointError,
    PolicyState,
    load_checkpoint,
    recency,
)
from rl_pipeline.runs.folder import RunFolder
from rl_pipeline.runs.inputs import check_new_paths, find_inputs
from rl_pipeline.runs.interrupts import StopRequest
from rl_pipeline.runs.rows import Listener
from rl_pipeline.runs.run import Run, run
from rl_pipeline.runs.terminal import notices, optional, say, warn
from rl_pipeline.runs.users_files import keep_a_copy
from rl_pipeline.runs.versions import versions

if TYPE_CHECKING:
    from rl_pipeline.runs.distributed.group import Group

SPENT = 0.05  # of a learning rate's start


def resume(
    folder: RunFolder,
    changes: Mapping[str, Any],
    trust: bool,
    code_folders: Sequence[Path] = (),
    listeners: Sequence[Listener] = (),
    stop: StopRequest | None = None,
    trainer_file: Mapping[str, Any] | None = None,
    group: "Group | None" = None,
) -> Run:
    """Train on, with `changes` laid over the saved config. The caller holds the folder's lock.

    With the `trainer_file` of `learn`, schedules follow a new max_env_step as in mlagents-learn.
    """
    origin = folder.read_origin()
    origin.trainer_file = dict(trainer_file or origin.trainer_file)
    checkpoint = _newest_checkpoint(folder)
    saved = checkpoint.config if checkpoint else folder.read_config()
    digests = checkpoint.inputs if checkpoint else {}
    with notices():
        was = validate(find_inputs(saved, folder.path, digests))
        if trainer_file is None:  # which has its own value for each policy
            changes = for_every_policy(changes, was.to_dict())
        config = validate(merge(was.to_dict(), changes))
        refuse_changes_of_meaning(was, config)
        check_new_paths(was, config, digests)
    origin.code_folders = check_trust(
        config, changes, folder.path, trust, code_folders, origin.code_folders
    )
    _warn_of_new_versions(origin.versions)
    if checkpoint is not None:
        _warn_of_edits(folder, validate(saved))
        if trainer_file is not None:
            for name, policy in checkpoint.policies.items():
                policy.counters.stretch_schedules(config.of_policy(name).max_env_step)
        for name in checkpoint.policies:
            _check_budget(was.of_policy(name), config.of_policy(name), checkpoint.only(name))
    _protect_records(folder, checkpoint)
    if checkpoint is None:
        say("The run had not reached its first checkpoint, so it starts again.")
    else:
        is_spread = group is not None and group.size > 1
        if is_spread or config.env.collector_env_num != was.env.collector_env_num:
            checkpoint = replace(checkpoint, env=None)
        manner = ", with fresh episodes" if checkpoint.env is None and not config.demos else ""
        say(f"Resuming from step {checkpoint.env_steps:,}{manner}.")
    return run(
        config,
        folder,
        origin,
        trust,
        is_new=False,
        resumed=checkpoint,
        listeners=listeners,
        stop=stop,
        group=group,
    )


def _newest_checkpoint(folder: RunFolder) -> Checkpoint | None:
    def whole(path: Path) -> Checkpoint | None:
        try:
            return load_checkpoint(path) if path.exists() else None
        except DamagedCheckpointError as error:
            warn(f"{error} Falling back to the one before.")
            return None

    paths = [folder.latest, *reversed(folder.all_numbered())]
    latest = next(filter(None, map(whole, paths)), None)
    best_files = [folder.best, *map(folder.best_of, folder.names_with_a_best())]
    bests = {path: checkpoint for path in best_files if (checkpoint := whole(path))}
    if latest is None and not bests and any(folder.checkpoints.glob("*.pt")):
        raise UserError(f"Every checkpoint in {folder.checkpoints} is damaged.")
    # A best checkpoint is written first, and may also be written between two of the others.
    newest = max(filter(None, (latest, *bests.values())), key=recency, default=None)
    if newest is None:
        return None
    policies = dict(newest.policies)
    for place, name in enumerate(policies):
        if (folder.best_of(name) if place else folder.best) not in bests:
            policies[name] = _without_best(policies[name])
    return replace(newest, policies=policies)


def _without_best(policy: PolicyState) -> PolicyState:
    """So that the next evaluation makes a new best checkpoint."""
    counters = replace(policy.counters, is_done=False)
    return replace(policy, best=policy.best | {"evaluation": None}, counters=counters)


def _protect_records(folder: RunFolder, checkpoint: Checkpoint | None) -> None:
    """Rows after the checkpoint are made again. That is a loss only if checkpoints were lost."""
    summary: Mapping[str, Any] = {}
    with optional("The summary is left out"):
        summary = folder.read_summary()
    has_rows = folder.metrics.is_file() and folder.metrics.stat().st_size > 0
    is_finished = summary.get("status") == "finished"
    if is_finished or (has_rows and not folder.checkpoints.is_dir()):
        folder.require_checkpoints()
    is_behind = checkpoint is None or summary.get("env_steps", 0) > checkpoint.env_steps
    if has_rows and is_behind and (is_finished or checkpoint is None):
        keep_a_copy(folder.metrics)
        keep_a_copy(folder.summary)


def _warn_of_edits(folder: RunFolder, was: Config) -> None:
    with optional("config.yaml is written again from the checkpoint"):
        saved = flatten(was.to_dict())
        written = flatten(folder.read_config())
        if edited := [key for key in written if not is_same(written[key], saved.get(key))]:
            raise UserError(f"to change {', '.join(edited)}, use the command line.")


def _check_budget(was: Config, config: Config, checkpoint: Checkpoint) -> None:
    if config.max_env_step == was.max_env_step:
        return
    if config.max_env_step <= checkpoint.env_steps:
        raise UserError(
            f"max_env_step={config.max_env_step} is the run's total, and it has already made"
            f" {checkpoint.env_steps:,} steps."
        )
    rate = getattr(getattr(config.algo, "learn", None), "learning_rate", None)
    counters = checkpoint.policy.counters
    progress = Progress(counters.last_fraction, counters.updates)
    if isinstance(rate, Schedule) and (now := value_at(rate, progress)) < SPENT * rate.start:
        warn(
            f"The learning rate goes on from {now:.2g}, where its schedule left it, so little"
            f" will be learnt. To raise it, add algo.learn.learning_rate={rate.start / 4:g}"
        )


def _warn_of_new_versions(was: Mapping[str, Any]) -> None:
    changed = [
        f"{name} {was[name]} is now {version}"
        for name, version in versions().items()
        if name != "git" and was.get(name, version) != version
    ]
    if changed:
        warn(f"Versions have changed, so results may too: {'; '.join(changed)}.")
