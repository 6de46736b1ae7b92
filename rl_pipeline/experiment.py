"""Config in, objects out: the one place that wires everything together."""

import inspect
import random
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build, locate
from rl_pipeline.envs.contract import Env, EnvSpec
from rl_pipeline.envs.wrappers import FeatureView, FrameStack, ShapedReward, View, Viewed
from rl_pipeline.models.policy import Policy
from rl_pipeline.runs.film import write_film
from rl_pipeline.training.collector import Collector
from rl_pipeline.training.evaluation import copies_for, evaluate, play
from rl_pipeline.training.loop import Trainer
from rl_pipeline.training.scores import Evaluation


class Stream(IntEnum):
    """Each use of randomness has its own seed, so that evaluating more often changes no weight."""

    WEIGHTS, ACTIONS, MINIBATCHES, TRAINING_ENV, CHOOSING_BEST, FINAL_EVALUATION, FILM = range(7)


def seed_for(config: Config, stream: Stream) -> int:
    return int(np.random.SeedSequence([config.seed, stream]).generate_state(1)[0]) >> 1  # an int32


def generator_for(config: Config, stream: Stream) -> torch.Generator:
    return torch.Generator().manual_seed(seed_for(config, stream))


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    missing_cuda = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_cuda or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise UserError(f"device={name}: PyTorch finds no such GPU here. Use device=auto.")
    return device


def build_views(config: Config, spec: EnvSpec) -> list[View]:
    """What lies between the env's own observations and the policy's, in order."""
    views: list[View] = []
    if config.env.features is not None:
        views.append(FeatureView(spec, build(config.env.features, "env.features")))
    if config.env.frame_stack > 1:
        views.append(FrameStack(views[-1].spec if views else spec, config.env.frame_stack))
    return views


def build_policy(config: Config, spec: EnvSpec) -> Policy:
    """The policy for an env whose own spec this is."""
    views = build_views(config, spec)
    policy = build(config.model, "model", spec=views[-1].spec if views else spec)
    return policy.to(choose_device(config.device))


def with_views(config: Config, env: Env) -> Env:
    for view in build_views(config, env.spec):
        env = Viewed(env, view)
    return env


def open_env(config: Config, copies: int, render: bool = False) -> closing[Any]:
    return closing(build(config.env, "env", copies=copies, render=render))


@contextmanager
def open_trainer(config: Config) -> Iterator[tuple[Trainer, Env]]:
    """A trainer that is ready to run, and its env before any wrapper."""
    torch.set_num_threads(config.threads)
    # Our own code draws from generators; weights, and users' code, draw from the global ones.
    for seed_globally in (torch.manual_seed, np.random.seed, random.seed):
        seed_globally(seed_for(config, Stream.WEIGHTS))

    with ExitStack() as stack:
        reward = build(config.reward, "reward")
        env = stack.enter_context(open_env(config, config.env.collector_env_num))
        policy = build_policy(config, env.spec)
        algorithm = build(
            config.algo, "algo", policy=policy, generator=generator_for(config, Stream.MINIBATCHES)
        )
        collector = Collector(
            with_views(config, ShapedReward(env, reward)),
            policy,
            algorithm.n_sample,
            generator_for(config, Stream.ACTIONS),
            seed_for(config, Stream.TRAINING_ENV),
        )
        choose_best = None
        if config.env.evaluator_env_num:
            evaluation_env = stack.enter_context(_open_evaluation_env(config, policy))
            # The same episodes each time, so that policies are compared on equal terms.
            choose_best = partial(_evaluate, config, evaluation_env, policy, Stream.CHOOSING_BEST)
        yield Trainer(config, policy, algorithm, collector, choose_best), env


def score_policy(config: Config, policy: Policy) -> Evaluation:
    """On fresh episodes: never those that chose the best policy."""
    with _open_evaluation_env(config, policy) as env:
        return _evaluate(config, env, policy, Stream.FINAL_EVALUATION)


def film_policy(config: Config, policy: Policy, path: Path) -> bool:
    """False if the env cannot draw."""
    if "render" not in inspect.signature(locate(config.env.target, "env")).parameters:
        return False
    with open_env(config, copies=1, render=True) as scene:
        env = _fitted(config, scene, policy)
        steps = play(env, policy, seed_for(config, Stream.FILM), config.eval.deterministic)
        return write_film(steps, scene, path)


@contextmanager
def _open_evaluation_env(config: Config, policy: Policy) -> Iterator[Env]:
    """With no reward shaping: evaluation sees only the env's own reward and score."""
    copies = copies_for(config.env.n_evaluator_episode, max(config.env.evaluator_env_num, 1))
    with open_env(config, copies) as env:
        yield _fitted(config, env, policy)


def _fitted(config: Config, env: Env, policy: Policy) -> Env:
    env = with_views(config, env)
    for aspect in ("observations", "action"):
        offered, needed = getattr(env.spec, aspect), getattr(policy.spec, aspect)
        if offered != needed:
            raise UserError(
                f"The policy does not fit this env. It was trained on {aspect} {needed},"
                f" and the env has {offered}."
            )
    return env


def _evaluate(config: Config, env: Env, policy: Policy, stream: Stream) -> Evaluation:
    was_training = policy.training
    policy.eval()  # a user's encoder may have dropout or batch statistics
    try:
        return evaluate(
            env,
            policy,
            config.env.n_evaluator_episode,
            config.eval.max_episode_steps,
            seed_for(config, stream),
            config.eval.deterministic,
        )
    finally:
        policy.train(was_training)
