"""Playing a policy in its env without learning: to score it, film it or record it."""

import inspect
from collections.abc import Callable
from typing import cast

from rl_pipeline.config.errors import UserError
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import locate
from rl_pipeline.data.demos.recording import Pairs
from rl_pipeline.envs.contract import Drawable, Env, EnvSpec
from rl_pipeline.models.policy import Actor, Policy
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.film import make_film
from rl_pipeline.runs.process import prepare_process
from rl_pipeline.runs.warm_start import require_same_spaces
from rl_pipeline.training import recording
from rl_pipeline.training.assembly import build_controller, build_views, policy_spec
from rl_pipeline.training.controller import Controller, play
from rl_pipeline.training.evaluation import evaluate
from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.seeding import Stream, own_global_randomness, seed_for


def score(
    config: Config, policy: Policy, trust: bool = False, is_watched: bool = False
) -> Evaluation:
    envs = EnvFactory(config, prepare_process(config), trust, is_watched=is_watched)
    return score_in(envs, policy)


def score_in(envs: EnvFactory, policy: Policy) -> Evaluation:
    """On fresh episodes: never those that chose the best policy."""
    envs.trained = policy.spec
    with envs.open(Stream.FINAL_EVALUATION) as env:
        return evaluator(envs, env, Stream.FINAL_EVALUATION, policy)()


def evaluator(
    envs: EnvFactory, env: Env, stream: Stream, policy: Policy, actor: Actor | None = None
) -> Callable[[], Evaluation]:
    """A function that scores the policy as it then is, always on the same episodes.

    No reward is shaped: an evaluation sees only the env's own reward and score.
    """
    config = envs.config
    controller = _controller_in(env, config, policy, actor)
    seed = seed_for(config, stream)

    def evaluate_now() -> Evaluation:
        with policy.eval_mode(), own_global_randomness(seed):
            return evaluate(
                env,
                controller,
                config.env.n_evaluator_episode,
                config.eval.max_episode_steps,
                seed,
                config.eval.deterministic,
                envs.wants_to_stop,
            )

    return evaluate_now


def film(config: Config, policy: Policy) -> bytes | None:
    """A GIF, or None if the env cannot draw."""
    env_parameters = inspect.signature(locate(config.env.target, "env")).parameters
    if config.env.in_unity or "render" not in env_parameters:
        return None
    envs = EnvFactory(config, prepare_process(config), trained=policy.spec)
    with envs.open(Stream.FILM, copies=1, render=True) as env:
        controller = _controller_in(env, config, policy)
        turns = play(env, controller, seed_for(config, Stream.FILM), config.eval.deterministic)
        return make_film((step for step, _ in turns), cast(Drawable, env))


def record(config: Config, policy: Policy, trust: bool = False) -> tuple[Pairs, EnvSpec]:
    """Single steps with their features, so that a clone may stack or chunk them as it likes."""
    envs = EnvFactory(config, prepare_process(config), trust, trained=policy.spec)
    with envs.open(Stream.RECORDING) as env:
        controller = _controller_in(env, config, policy)
        features = build_views(config, env.spec).features
        spec = features.spec if features else env.spec
        turns = play(env, controller, seed_for(config, Stream.RECORDING), config.eval.deterministic)
        limits = (config.env.n_evaluator_episode, config.eval.max_episode_steps)
        return recording.record(turns, controller, spec, *limits), spec


def _controller_in(
    env: Env, config: Config, policy: Policy, actor: Actor | None = None
) -> Controller:
    """Refuses a policy that does not fit the env."""
    needed = policy_spec(config, env.spec)
    if (needed.observations, needed.action) != (policy.spec.observations, policy.spec.action):
        raise UserError(
            f"The policy does not fit this env. It was trained on {policy.spec},"
            f" and the env has {needed}."
        )
    require_same_spaces(needed, policy.spec, "The policy")
    return build_controller(config, env.spec, policy, actor)
