"""From a multirun's overrides to its plan, with every config checked."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, flag_override

from rl_pipeline.cli.hydra import overrides as grammar
from rl_pipeline.cli.hydra.composer import Composer
from rl_pipeline.cli.hydra.errors import plain_errors
from rl_pipeline.cli.hydra.resolving import chosen_options, resolved, to_config
from rl_pipeline.cli.hydra.submitit import SUBMITIT_TARGETS
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.limits import SWEEP_JOBS
from rl_pipeline.config.meaning import task_of
from rl_pipeline.config.nested import differing, flatten
from rl_pipeline.config.validation import validate
from rl_pipeline.sweeps.plan import (
    Dimension,
    Plan,
    PlannedJob,
    SweeperSettings,
    Variant,
    job_for,
    label_of,
)

USUAL_TRIALS = 30


def make_plan(composer: Composer, master: DictConfig) -> Plan:
    with plain_errors():
        settings = SweeperSettings.checked(resolved(master.hydra.sweeper))
        in_config = [composer.rewrite(f"{k}={v}") for k, v in (settings.params or {}).items()]
        parser = OverridesParser.create(composer.loader)
        parsed = parser.parse_overrides(in_config + composer.overrides)
        plan = Plan(
            name=Path(master.hydra.sweep.dir).absolute().name,
            settings=settings,
            code_folders=[*composer.code_folders, Path.cwd()],
            launcher=_launcher(master),
        )
    overrides = list({each.key_or_group: each for each in parsed}.values())  # the typed ones win
    for each in overrides:
        grammar.require_modest_range(each)
    if settings.n_trials or any(each.is_interval_sweep() for each in overrides):
        plan.settings = settings.model_copy(update={"n_trials": settings.n_trials or USUAL_TRIALS})
        _plan_search(composer, overrides, plan)
    else:
        plan.jobs = _plan_grid(composer, overrides)
    return plan


def _launcher(master: DictConfig) -> dict[str, Any] | None:
    target = master.hydra.launcher._target_
    if master.hydra.job.env_set:
        raise UserError("A sweep's jobs inherit its environment: set it there, not in hydra.job.")
    if target.endswith(".BasicLauncher"):
        return None
    if target not in SUBMITIT_TARGETS:
        raise UserError(
            "A sweep runs its jobs side by side by itself (hydra.sweeper.n_jobs), or on a cluster"
            " with hydra/launcher=slurm. For any other launcher, add hydra/sweeper=basic."
        )
    return resolved(master.hydra.launcher)


def _choices(override: Override) -> list[tuple[Any, str]]:
    """Each value of a list, with the override that chooses it."""
    with plain_errors():
        texts = list(override.sweep_string_iterator())
    words = [f"{override.get_key_element()}={text}" for text in texts]
    return [(grammar.value_of(word), word) for word in words]


def _combinations(overrides: Sequence[Override]) -> list[tuple[dict[str, Any], list[str]]]:
    """For each: the values that it takes from the lists, and its overrides."""
    axes: list[list[tuple[dict[str, Any], str]]] = []
    for each in overrides:
        if each.is_sweep_override():
            axes.append([({each.key_or_group: value}, word) for value, word in _choices(each)])
        else:
            axes.append([({}, str(each.input_line))])
    if not 0 < (count := math.prod(map(len, axes))) <= SWEEP_JOBS:
        raise UserError(f"That makes {count:,} jobs, and a sweep can have 1 to {SWEEP_JOBS:,}.")
    return [
        ({k: v for values, _ in picked for k, v in values.items()}, [word for _, word in picked])
        for picked in product(*axes)
    ]


def _plan_grid(composer: Composer, overrides: Sequence[Override]) -> list[PlannedJob]:
    jobs: dict[str, PlannedJob] = {}
    for number, (values, words) in enumerate(_combinations(overrides)):
        composed = composer.compose_job(words)
        options = chosen_options(composed.hydra)
        with plain_errors(), flag_override(composed.hydra, "readonly", False):
            composed.hydra.job.num = number
            composed.hydra.job.id = str(number)
            folder = str(composed.hydra.sweep.subdir)
            config = to_config(composed, options).to_dict()
            job = PlannedJob(folder=folder, config=config, options=options, label=label_of(values))
        if jobs.setdefault(folder, job) is not job:
            raise UserError(f"hydra.sweep.subdir gives two jobs the same folder, {folder}.")
    return list(jobs.values())


def _plan_search(composer: Composer, overrides: Sequence[Override], plan: Plan) -> None:
    swept = [each for each in overrides if each.is_sweep_override()]
    plan.space = {each.key_or_group: _dimension(each) for each in swept}
    if not plan.space or "seed" in plan.space:
        raise UserError(
            "A search chooses its own seeds, and needs something else to vary, as in"
            ' "algo.learn.learning_rate=tag(log,interval(1e-4,1e-2))".'
        )
    # Groups need Hydra to compose them. Any other key can be laid over the result at any time.
    composed_here = [each for each in overrides if not (each in swept and each.is_force_add())]
    for choices, words in _combinations(composed_here):
        composed = composer.compose_job(words)
        options = chosen_options(composed.hydra)
        config = to_config(composed, options).to_dict()
        plan.variants.append(Variant(choices=choices, config=config, options=options))

    _check_ends(plan)
    _refuse_interpolations(composer, plan, words)


def _check_ends(plan: Plan) -> None:
    """Every choice, and both ends of every range, must make a valid config of the same task."""
    ends = {key: dimension.ends() for key, dimension in plan.space.items()}
    configs = [variant.config for variant in plan.variants]
    for variant in plan.variants:
        firsts = {key: values[0] for key, values in ends.items()} | variant.choices
        for key in ends.keys() - variant.choices.keys():
            for value in ends[key]:
                checked = validate(job_for(plan, firsts | {key: value}, folder="check").config)
                configs.append(checked.to_dict())
    if tasks := differing([task_of(config) for config in configs]):
        raise UserError(
            f"A search compares scores, so it cannot vary the task: {', '.join(tasks)}."
        )


def _refuse_interpolations(composer: Composer, plan: Plan, last_overrides: Sequence[str]) -> None:
    """A trial's values are laid over a resolved config, in which no other key can follow them.

    So the last variant must come out the same, whether it gets them before or after it is resolved.
    """
    variant = plan.variants[-1]
    values = {key: dimension.ends()[-1] for key, dimension in plan.space.items()} | variant.choices
    changes = [grammar.to_change(key, values[key]) for key in values if key not in variant.choices]
    before = to_config(composer.compose_job(last_overrides, changes), variant.options)
    after = validate(job_for(plan, values, folder="check").config)
    both = [flatten(config.to_dict()) for config in (before, after)]
    if following := [key for key in differing(both) if key != "exp_name"]:
        raise UserError(f"In a search, {following[0]} cannot be interpolated from a searched key.")


def _dimension(override: Override) -> Dimension:
    if not override.is_interval_sweep():
        return Dimension(choices=[value for value, _ in _choices(override)])
    interval: Any = override.value()
    is_log = "log" in interval.tags
    is_whole = isinstance(interval.start, int)
    if (is_log and interval.start <= 0) or interval.start >= interval.end:
        raise UserError(f"{override.key_or_group}: a range must rise, and a log range be above 0.")
    return Dimension(low=interval.start, high=interval.end, is_log=is_log, is_whole=is_whole)
