"""Building the training of a run that learns from demonstrations."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rl_pipeline.algos.base import Algorithm, HasHeldOutLoss
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config
from rl_pipeline.data.demos.reading import fit_together, read_recordings, spec_of
from rl_pipeline.data.demos.recording import Recording
from rl_pipeline.envs.contract import Env
from rl_pipeline.envs.roles import ONLY_ROLE, OnlyRole
from rl_pipeline.envs.unity.decoding import Dialect
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.envs import EnvFactory, roles_of
from rl_pipeline.runs.naming import PolicyNames
from rl_pipeline.runs.policy_builder import PolicyBuilder
from rl_pipeline.runs.training import Training
from rl_pipeline.training.assembly import build_views
from rl_pipeline.training.best import BestTracker
from rl_pipeline.training.curriculum import Curriculum
from rl_pipeline.training.demonstrator import Demonstrator
from rl_pipeline.training.evaluator import Evaluator
from rl_pipeline.training.loop import Trainer
from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.seeding import Stream, generator_for, seed_for, seed_globally
from rl_pipeline.training.trainee import Trainee

logger = logging.getLogger(__name__)


def build_cloning(
    envs: EnvFactory, policies: PolicyBuilder, resumed: Checkpoint | None, resources: ExitStack
) -> Training:
    """The env, if there is one, gives the shapes and the evaluations."""
    config = envs.config
    recordings = _read_recordings(envs, config.env.package)
    seed_globally(seed_for(config, Stream.WEIGHTS))
    env = None
    role = ONLY_ROLE
    if not config.env.is_offline:
        env = resources.enter_context(envs.open(Stream.CHOOSING_BEST))
        role = _only_role_of(env, config)
    if any(recording.needs_package_version for recording in recordings):
        recordings = _read_recordings_again(envs, recordings, env)

    name, config = PolicyNames(config).config_for(role, is_alone=True)
    spec = spec_of(recordings) if env is None else env.spec
    built = policies.build(config, spec, resumed.policy if resumed else None, is_alone=True)
    live = built.live
    envs.config = config = live.config
    views = build_views(config, live.spec)
    source = Demonstrator(
        fit_together(recordings, live.spec, views.features),
        views.frame_stack,
        config.env.horizon_steps,
        config.algo.arguments().get("held_out", 0.0),
        live.policy,
        built.updater.algorithm.n_sample,
        generator_for(config, Stream.ACTIONS),
    )
    if env is None or not config.env.evaluator_env_num:
        evaluate = _by_held_out_loss(built.updater.algorithm, config)
    else:
        seed = seed_for(config, Stream.CHOOSING_BEST)
        evaluator = Evaluator(OnlyRole(env), seed, envs.wants_to_stop)
        evaluate = partial(evaluator.score, ONLY_ROLE, {ONLY_ROLE: live})

    best = BestTracker(config.env.n_evaluator_episode, evaluate)
    trainee = Trainee(name, ONLY_ROLE, live, built.updater, source, best)
    trainee.facts |= built.facts | source.counts
    trainee.start_at(*built.position)
    training = Training(config, Trainer(source), Curriculum({}))
    training.trainer.add(trainee)
    if resumed:
        training.restore_policies(resumed)
    return training


def _only_role_of(env: Env, config: Config) -> str:
    first, *others = roles_of(env, config).specs
    if others:
        raise UserError(
            f"The game has several behaviours: {', '.join([first, *others])}. Cloning trains one:"
            f" choose it, as in env.behavior={first}"
        )
    return first


def _read_recordings(envs: EnvFactory, package_version: str | None) -> list[Recording]:
    dialect = Dialect(package_version, envs.trained is not None and envs.trained.has_legacy_parts)
    return read_recordings(Path(str(envs.config.demos)), dialect)


def _read_recordings_again(
    envs: EnvFactory, guessed: list[Recording], env: Env | None
) -> list[Recording]:
    """A .demo file does not say which package wrote it, but its game does."""
    if env is not None and env.spec.package_version:
        return _read_recordings(envs, env.spec.package_version)
    logger.warning(
        "The recordings have uncompressed images, which are read as packages 3.0.0 to 4.0.0"
        " write them. For a later one, set env.package_version."
    )
    return guessed


def _by_held_out_loss(algorithm: Algorithm, config: Config) -> Callable[[], Evaluation]:
    if not isinstance(algorithm, HasHeldOutLoss):
        raise UserError(
            "With no evaluation games, the best policy is the one with the lowest held-out loss,"
            f" but {config.algo.target} has no attribute held_out_loss."
        )
    return lambda: Evaluation((), (), config.eval.deterministic, algorithm.held_out_loss)
