"""Config in, objects out: the one place that wires everything together."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rl_pipeline.assembly import (
    Stream,
    build_policy,
    build_views,
    generator_for,
    load_weights,
    own_global_randomness,
    seed_for,
    seed_globally,
)
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build, locate
from rl_pipeline.config.validation import validate
from rl_pipeline.envs.contract import Env
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.wrappers import ShapedReward, Viewed
from rl_pipeline.models.policy import Policy
from rl_pipeline.runs.checkpoint import find_checkpoint, load_checkpoint
from rl_pipeline.runs.film import write_film
from rl_pipeline.saved import SavedDriver, open_policy
from rl_pipeline.training.collector import Collector
from rl_pipeline.training.evaluation import copies_for, evaluate, play
from rl_pipeline.training.loop import Trainer
from rl_pipeline.training.scores import Evaluation


@dataclass
class Experiment:
    config: Config
    trust: bool = False  # whether runs that drive other behaviours may load code
    player_logs: Path | None = None
    wants_to_stop: Callable[[], bool] = lambda: False
    is_watched: bool = False

    @contextmanager
    def open_trainer(self) -> Iterator[tuple[Trainer, Env]]:
        """A trainer that is ready to run, and its env before any wrapper."""
        config = self.config
        torch.set_num_threads(config.threads)
        # Whatever can be refused without an env comes first, since a game is slow to start.
        reward = build(config.reward, "reward")
        start = config.init_from and load_checkpoint(find_checkpoint(Path(config.init_from)))
        if start and (was := start.config["model"].get("activation")) != getattr(
            config.model, "activation", was
        ):
            raise UserError(f"init_from={config.init_from} needs model.activation={was}.")
        seed_globally(seed_for(config, Stream.WEIGHTS))

        with ExitStack() as stack:
            env = stack.enter_context(self._open(Stream.TRAINING_ENV, config.env.collector_env_num))
            if settled := getattr(env, "settled", None):  # later envs must choose as this one did
                config = self.config = validate(merge(config.to_dict(), {"env": settled}))
            policy = build_policy(config, env.spec)
            if start:
                load_weights(policy, start.policy, f"init_from={config.init_from}")
            shuffler = generator_for(config, Stream.MINIBATCHES)
            algorithm = build(config.algo, "algo", policy=policy, generator=shuffler)
            collector = Collector(
                self._with_views(ShapedReward(env, reward)),
                policy,
                algorithm.n_sample,
                generator_for(config, Stream.ACTIONS),
                seed_for(config, Stream.TRAINING_ENV),
            )
            choose_best = None
            if config.env.evaluator_env_num:
                # The same seed each time, so that policies are compared on equal terms.
                stream = Stream.CHOOSING_BEST
                evaluation_env = stack.enter_context(self._open_for_evaluation(stream, policy))
                choose_best = partial(self._evaluate, stream, evaluation_env, policy)
            yield Trainer(config, policy, algorithm, collector, choose_best), env

    def score(self, policy: Policy) -> Evaluation:
        """On fresh episodes: never those that chose the best policy."""
        with self._open_for_evaluation(Stream.FINAL_EVALUATION, policy) as env:
            return self._evaluate(Stream.FINAL_EVALUATION, env, policy)

    def film(self, policy: Policy, path: Path) -> bool:
        """False if the env cannot draw."""
        config = self.config
        takes = inspect.signature(locate(config.env.target, "env")).parameters
        if config.env.in_unity or "render" not in takes:
            return False
        with self._open(Stream.FILM, copies=1, render=True) as scene:
            env = self._fitted(scene, policy)
            steps = play(env, policy, seed_for(config, Stream.FILM), config.eval.deterministic)
            return write_film(steps, scene, path)

    def _open(self, stream: Stream, copies: int, render: bool = False) -> closing[Any]:
        host = Host(
            seed=seed_for(self.config, stream),
            log_prefix=self.player_logs and self.player_logs / stream.name.lower(),
            wants_to_stop=self.wants_to_stop,
            is_watched=self.is_watched,
            load_driver=lambda run: SavedDriver(open_policy(run, self.trust)),
        )
        return closing(build(self.config.env, "env", copies=copies, render=render, host=host))

    @contextmanager
    def _open_for_evaluation(self, stream: Stream, policy: Policy) -> Iterator[Env]:
        """With no reward shaping: evaluation sees only the env's own reward and score."""
        settings = self.config.env
        copies = copies_for(settings.n_evaluator_episode, max(settings.evaluator_env_num, 1))
        with self._open(stream, copies) as env:
            yield self._fitted(env, policy)

    def _with_views(self, env: Env) -> Env:
        for view in build_views(self.config, env.spec):
            env = Viewed(env, view)
        return env

    def _fitted(self, env: Env, policy: Policy) -> Env:
        env = self._with_views(env)
        if (env.spec.observations, env.spec.action) != (
            policy.spec.observations,
            policy.spec.action,
        ):
            raise UserError(
                f"The policy does not fit this env. It was trained on {policy.spec},"
                f" and the env has {env.spec}."
            )
        return env

    def _evaluate(self, stream: Stream, env: Env, policy: Policy) -> Evaluation:
        config, was_training = self.config, policy.training
        policy.eval()  # a user's encoder may have dropout or batch statistics
        try:
            with own_global_randomness(seed_for(config, stream)):
                return evaluate(
                    env,
                    policy,
                    config.env.n_evaluator_episode,
                    config.eval.max_episode_steps,
                    seed_for(config, stream),
                    config.eval.deterministic,
                    self.wants_to_stop,
                )
        finally:
            policy.train(was_training)
