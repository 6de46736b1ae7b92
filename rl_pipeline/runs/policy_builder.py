"""From one policy's config to its algorithm and its network, with its starting weights."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

import torch

from rl_pipeline.algos.cloning import BC
from rl_pipeline.algos.online import OnlineAlgorithm
from rl_pipeline.config.base import Target
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import flatten, merge, nest_all
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build, locate
from rl_pipeline.envs.contract import EnvSpec
from rl_pipeline.runs.checkpoint import Checkpoint, PolicyState
from rl_pipeline.runs.process import is_large, prepare_for_a_large_network
from rl_pipeline.runs.signal_builder import add_signals_and_cloning, require_recordings
from rl_pipeline.runs.starting_point import (
    Position,
    StartingPoint,
    WeightsSource,
    starting_position,
)
from rl_pipeline.runs.warm_start import as_trained, load_weights, require_same_meaning
from rl_pipeline.training.assembly import build_policy
from rl_pipeline.training.backend_choice import use_fastest_backend
from rl_pipeline.training.seeding import Stream, generator_for
from rl_pipeline.training.trained import LivePolicy
from rl_pipeline.training.updater import ThreadedUpdater, Updater
from rl_pipeline.utils.worker import worker_thread

SCHEDULED_SIZES = ("collect.n_sample", "learn.batch_size", "learn.epoch_per_collect")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltPolicy:
    """A policy that is ready to learn."""

    live: LivePolicy  # whose config has the model keys that its starting weights decide
    updater: Updater  # with its algorithm
    position: Position
    facts: dict[str, str]  # for the summary


def _algo_section(config: Config) -> Target:
    """A class written from scratch knows PPO's sizes only as numbers, so gets where they end."""
    target = locate(config.algo.target, "algo")
    if isinstance(target, type) and issubclass(target, OnlineAlgorithm | BC):
        return config.algo
    values = config.to_dict()["algo"]
    flat = flatten(values)
    ends = {key: flat[f"{key}.end"] for key in SCHEDULED_SIZES if f"{key}.end" in flat}
    return type(config.algo).model_validate(merge(values, nest_all(ends))) if ends else config.algo


class PolicyBuilder:
    """Builds a run's policies. Making one refuses all that can be refused with no env."""

    def __init__(
        self, config: Config, resumed: Checkpoint | None, threads: int, resources: ExitStack
    ) -> None:
        self.lessons: Mapping[str, int] | None = None  # to start from, where they are known
        self.trained = resumed.policy.spec if resumed else None  # the first policy's spec
        self.position = Position(resumed.env_steps if resumed else 0)  # and how far it had come
        self._run_config = config
        self._threads = threads
        self._resources = resources
        self._count = 0
        self._source_at = cache(WeightsSource)
        self._is_resumed = resumed is not None
        require_recordings(config)
        if resumed is None:
            self._look_at_the_sources()

    def build(
        self, config: Config, spec: EnvSpec, saved: PolicyState | None, is_alone: bool
    ) -> BuiltPolicy:
        """`config` is the policy's own, and `spec` its role's. `saved` is for a resumed one."""
        start = None if self._is_resumed else self._starting_point(config, spec, is_alone)
        trained = saved.spec if saved else start and start.spec
        if start:
            config = start.config
        if trained:
            spec = as_trained(spec, trained)
        if saved:
            spec = replace(spec, teams=tuple(sorted({*spec.teams, *saved.spec.teams})))

        policy = build_policy(config, spec)
        if policy.device.type == "cuda":  # so that its generator is the one that a checkpoint gets
            self._resources.enter_context(torch.cuda.device(policy.device))
        if is_large(config) or not policy.architecture.is_flat:  # the run's config may be smaller
            prepare_for_a_large_network(self._threads)
        if start:
            start.load_into(policy)
        if saved:
            load_weights(policy, saved.weights, "the checkpoint")
        if trained:
            source = "The checkpoint" if saved else f"init_from={config.init_from}"
            require_same_meaning(spec, trained, source, config)

        generator = generator_for(config, Stream.MINIBATCHES, self._count)
        algorithm = build(_algo_section(config), "algo", policy=policy, generator=generator)
        position = starting_position(config, start, is_alone)
        env_steps = saved.counters.env_steps if saved else position.env_steps
        add_signals_and_cloning(algorithm, config, spec, self._count, env_steps)
        self._count += 1
        if start:
            start.prepare(algorithm)
        threads = max(self._threads - config.threaded, 1)  # which leaves a core to answer the game
        backend = self._resources.enter_context(
            use_fastest_backend(config, policy, algorithm, threads)
        )
        live = LivePolicy(config, spec, policy, backend.actor)
        updater = Updater(algorithm)
        if config.threaded:
            live = live.copy()
            thread = self._resources.enter_context(worker_thread("update"))
            updater = ThreadedUpdater(algorithm, policy, live.policy, thread)
        facts = {"learner": backend.name, "learner_reason": backend.reason}
        return BuiltPolicy(live, updater, position, facts)

    def _look_at_the_sources(self) -> None:
        config = self._run_config
        paths = [each.init_from for each in (config, *map(config.of_policy, config.policies))]
        sources = [self._source_at(path) for path in paths if path]
        if config.init_progress:
            if not sources:
                raise UserError(
                    "init_progress=true goes on from a checkpoint, so it needs init_from=PATH."
                )
            self.lessons = sources[0].lessons()
        if sources and not config.policies and (config.behavior or sources[0].has_one_policy):
            start = sources[0].starting_point(config, config.behavior)
            self.trained = start.spec
            self.position = starting_position(config, start, is_alone=True)

    def _starting_point(
        self, config: Config, spec: EnvSpec, is_alone: bool
    ) -> StartingPoint | None:
        """Among several policies, the run's init_from serves only the behaviours that it has."""
        if config.init_from is None:
            return None
        source = self._source_at(config.init_from)
        behavior = spec.behavior
        is_its_own = is_alone or config.init_from != self._run_config.init_from
        if is_its_own or source.has(str(behavior)):
            return source.starting_point(config, behavior, spec)
        logger.warning(f"{config.init_from} has no weights for {behavior}, so that starts afresh.")
        return None
