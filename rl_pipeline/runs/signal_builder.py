"""Adding learnt reward signals and cloning to an algorithm, with the recordings that they need."""

import logging
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.algos.base import Algorithm
from rl_pipeline.algos.co_cloning import CoCloning
from rl_pipeline.algos.online import OnlineAlgorithm
from rl_pipeline.algos.schedules import END, batch_size_at
from rl_pipeline.algos.signals.curiosity import Curiosity
from rl_pipeline.algos.signals.gail import GAIL
from rl_pipeline.algos.signals.mixture import Signals
from rl_pipeline.algos.signals.model import RewardModel
from rl_pipeline.algos.signals.rnd import RND
from rl_pipeline.algos.signals.signal import RewardSignal
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config
from rl_pipeline.config.signal_schema import CuriositySettings, GAILSettings
from rl_pipeline.data.demos.reading import demo_files, fit_together, read_recordings
from rl_pipeline.data.demos.recording import Pairs
from rl_pipeline.data.transitions import recorded_transitions
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.envs.unity.decoding import Dialect
from rl_pipeline.training.assembly import build_views
from rl_pipeline.training.seeding import Stream, generator_for

logger = logging.getLogger(__name__)


def require_recordings(config: Config) -> None:
    """Before the game is started, which takes long."""
    for each in [config.of_policy(name) for name in config.policies] or [config]:
        if isinstance(gail := each.signals.get("gail"), GAILSettings):
            demo_files(Path(gail.demos), "reward.gail.demos")
        if each.cloning and each.cloning.strength:
            demo_files(Path(each.cloning.demos), "cloning.demos")


def add_signals_and_cloning(
    algorithm: Algorithm, config: Config, spec: EnvSpec, number: int, env_steps: int
) -> None:
    """`number` counts the run's policies from 0. `env_steps` is where this one starts."""
    cloning = config.cloning if config.cloning and config.cloning.strength else None
    if not (config.signals or cloning):
        return
    if not isinstance(algorithm, OnlineAlgorithm):
        raise UserError(
            f"{config.algo.target} cannot use learnt rewards or `cloning`. PPO, A2C, POCA, SAC"
            " and their subclasses can."
        )
    policy = algorithm.policy
    recorded = cache(lambda path: _read_pairs(path, config, spec))

    signals = []
    for name, settings in config.signals.items():
        model: RewardModel
        generator = generator_for(config, Stream[name.upper()], number)
        if isinstance(settings, GAILSettings):
            pairs, usable = recorded(settings.demos)
            expert = recorded_transitions(pairs, usable)
            model = GAIL(policy, settings, generator, expert, float(pairs.lengths.mean()))
        elif isinstance(settings, CuriositySettings):
            model = Curiosity(policy, settings, generator)
        else:
            model = RND(policy, settings, generator)
        batch_size = batch_size_at(algorithm.optimizer.settings.batch_size, END)
        signals.append(RewardSignal(model, settings, algorithm.epochs, batch_size))
    if signals:
        algorithm.use_signals(Signals(signals, config.has_reward_terms))
    if cloning:
        generator = generator_for(config, Stream.CLONING, number)
        pairs, usable = recorded(cloning.demos)
        algorithm.cloning = CoCloning(
            policy, cloning, pairs, usable, algorithm.optimizer, algorithm.epochs, generator
        )
        algorithm.cloning.env_steps = env_steps


def _read_pairs(path: str, config: Config, spec: EnvSpec) -> tuple[Pairs, NDArray[np.bool_]]:
    """As the policy would see them, and which of them can be learnt from."""
    dialect = Dialect(config.env.package or spec.package_version, spec.has_legacy_parts)
    views = build_views(config, spec)
    pairs = fit_together(read_recordings(Path(path), dialect), spec, views.features)
    if views.frame_stack is not None:
        pairs = pairs.seen_through(views.frame_stack)
    usable = pairs.is_allowed(spec.action.branches) & ~pairs.is_blank
    if not usable.any():
        raise UserError(f"No pair in {path} has an action that its mask allows.")
    logger.info(
        f"Imitating {usable.sum():,} pairs in {len(pairs.lengths):,} episodes, from {path}."
    )
    if skipped := np.count_nonzero(~usable):
        logger.warning(
            f"{skipped:,} pairs have no action, or one that their mask forbids: skipped."
        )
    return pairs, usable
