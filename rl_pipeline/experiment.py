"""Config in, objects out: the one place that wires everything together."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rl_pipeline.assembly import (
    Stream,
    build_policy,
    build_views,
    generator_for,
    load_weights,
    own_global_randomness,
    require_same_maths,
    seed_for,
    seed_globally,
    start_from,
)
from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build, locate
from rl_pipeline.config.validation import validate
from rl_pipeline.demos.reading import fit_together, read_recordings, spec_of
from rl_pipeline.demos.recording import Pairs, Recording
from rl_pipeline.envs.chunks import Chunked, chunked
from rl_pipeline.envs.contract import Env, EnvSpec
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.shaping import with_reward
from rl_pipeline.envs.wrappers import FeatureView, View, Viewed
from rl_pipeline.fused.choice import fastest_path
from rl_pipeline.machine import prepare_process
from rl_pipeline.models.policy import Actor, Policy
from rl_pipeline.runs.checkpoint import Checkpoint, find_checkpoint, load_checkpoint
from rl_pipeline.runs.film import write_film
from rl_pipeline.saved import SavedDriver, open_policy
from rl_pipeline.training.collector import Collector, Source
from rl_pipeline.training.curriculum import Curriculum, Teacher
from rl_pipeline.training.demonstrator import Demonstrator
from rl_pipeline.training.driver import Driver, play
from rl_pipeline.training.evaluation import copies_for, evaluate
from rl_pipeline.training.loop import Trainer
from rl_pipeline.training.recording import record
from rl_pipeline.training.scores import Evaluation


@dataclass
class Experiment:
    config: Config
    trust: bool = False  # whether runs that drive other behaviours may load code
    player_logs: Path | None = None
    wants_to_stop: Callable[[], bool] = lambda: False
    is_watched: bool = False
    facts: dict[str, Any] = field(default_factory=dict)  # found while wiring, for the summary

    def __post_init__(self) -> None:
        self._threads = prepare_process(self.config)
        self._resumed_at = 0
        parameters = (
            self.config.env.parameters if isinstance(self.config.env, PlayerSettings) else {}
        )
        self._curriculum = Curriculum(parameters)

    @contextmanager
    def open_trainer(self, resumed: Checkpoint | None = None) -> Iterator[tuple[Trainer, EnvSpec]]:
        """A trainer that is ready to run, and the spec of its env before any wrapper."""
        # Whatever can be refused without an env comes first, since a game is slow to start.
        config, start = self.config, None
        reward = build(config.reward, "reward")
        recordings = read_recordings(Path(config.demos)) if config.demos else []
        if config.init_from and not resumed:
            start = load_checkpoint(find_checkpoint(Path(config.init_from)))
            require_same_maths(config, start)
        self._resumed_at = resumed.env_steps if resumed else 0
        if resumed and (lessons := resumed.trainer["source"].get("curriculum")):
            self._curriculum.load_state_dict(lessons)  # before the game's first reset
        seed_globally(seed_for(config, Stream.WEIGHTS))

        with ExitStack() as stack:
            env = self._open_first_env(stack)
            config, spec = self.config, spec_of(recordings) if env is None else env.spec
            policy = build_policy(config, spec)
            if start:
                start_from(policy, start, config)
            if resumed:
                load_weights(policy, resumed.policy, "the checkpoint")
            shuffler = generator_for(config, Stream.MINIBATCHES)
            algorithm = build(config.algo, "algo", policy=policy, generator=shuffler)
            path = stack.enter_context(fastest_path(config, policy, algorithm, self._threads))
            self.facts |= {"learner": path.name, "learner_reason": path.reason}

            source: Source
            if env is None or recordings:
                source = self._demonstrator(recordings, spec, policy, algorithm.n_sample)
            else:
                source = self._collector(env, reward, policy, algorithm, path.actor)
            judge = self._judge(stack, env, policy, algorithm, path.actor)
            yield Trainer(config, policy, path.algorithm, source, judge), spec

    def score(self, policy: Policy) -> Evaluation:
        """On fresh episodes: never those that chose the best policy."""
        with self._open(Stream.FINAL_EVALUATION, self._evaluation_copies()) as env:
            return self._evaluate(Stream.FINAL_EVALUATION, self._fitted(env, policy), policy)

    def film(self, policy: Policy, path: Path) -> bool:
        """False if the env cannot draw."""
        config = self.config
        takes = inspect.signature(locate(config.env.target, "env")).parameters
        if config.env.in_unity or "render" not in takes:
            return False
        with self._open(Stream.FILM, copies=1, render=True) as scene:
            env, driver = self._fitted(scene, policy), Driver(policy, config.env.horizon_steps)
            turns = play(env, driver, seed_for(config, Stream.FILM), config.eval.deterministic)
            return write_film((step for step, _ in turns), scene, path)

    def record(self, policy: Policy) -> tuple[Pairs, EnvSpec]:
        """Single steps with their features, so that a clone may stack or chunk them as it likes."""
        config, seed = self.config, seed_for(self.config, Stream.RECORDING)
        with self._open(Stream.RECORDING, self._evaluation_copies()) as env:
            self._fitted(env, policy)
            features, stacks = self._features_and_stacks(env.spec)
            seen = Viewed(env, features) if features else env
            driver = Driver(policy, config.env.horizon_steps, stacks)
            turns = play(seen, driver, seed, config.eval.deterministic)
            limits = (config.env.n_evaluator_episode, config.eval.max_episode_steps)
            return record(turns, seen.spec, *limits), seen.spec

    def _open_first_env(self, stack: ExitStack) -> Env | None:
        """The one that collects or, for cloning, the one that evaluates."""
        config = self.config
        if config.env.is_offline:
            return None
        if config.demos:
            env = stack.enter_context(self._open(Stream.CHOOSING_BEST, self._evaluation_copies()))
        else:
            env = stack.enter_context(self._open(Stream.TRAINING_ENV, config.env.collector_env_num))
        if settled := getattr(env, "settled", None):  # later envs must choose as this one did
            self.config = validate(merge(config.to_dict(), {"env": settled}))
        return env

    def _collector(
        self, bare: Any, reward: Any, policy: Policy, algorithm: Any, actor: Actor
    ) -> Source:
        config, env = self.config, self._with_views(with_reward(bare, reward))
        if config.env.horizon_steps > 1:
            env = Chunked(env, config.env.horizon_steps)
        generator, seed = generator_for(config, Stream.ACTIONS), self._seed(Stream.TRAINING_ENV)
        collector = Collector(env, policy, algorithm, generator, seed, actor)
        if not self._curriculum.lesson:
            return collector
        return Teacher(collector, self._curriculum, bare.set_parameters, config.max_env_step)

    def _demonstrator(
        self, recordings: Sequence[Recording], spec: EnvSpec, policy: Policy, n_sample: int
    ) -> Demonstrator:
        config, (features, stacks) = self.config, self._features_and_stacks(spec)
        source = Demonstrator(
            fit_together(recordings, spec, features),
            stacks,
            config.env.horizon_steps,
            getattr(config.algo, "held_out", 0.0),
            policy,
            n_sample,
            generator_for(config, Stream.ACTIONS),
        )
        self.facts |= source.figures
        return source

    def _judge(
        self, stack: ExitStack, env: Env | None, policy: Policy, algorithm: Any, actor: Actor
    ) -> Callable[[], Evaluation] | None:
        """What chooses the best policy. None leaves that to the training games."""
        config, stream = self.config, Stream.CHOOSING_BEST
        if env is None or (config.demos and not config.env.evaluator_env_num):
            return lambda: Evaluation((), (), config.eval.deterministic, algorithm.loss)
        if not config.env.evaluator_env_num:
            return None
        if not config.demos:
            env = stack.enter_context(self._open(stream, self._evaluation_copies()))
        # The same seed each time, so that policies are compared on equal terms.
        return partial(self._evaluate, stream, self._fitted(env, policy), policy, actor)

    def _seed(self, stream: Stream) -> int:
        is_training = stream is Stream.TRAINING_ENV
        return seed_for(self.config, stream, self._resumed_at if is_training else 0)

    def _open(self, stream: Stream, copies: int, render: bool = False) -> closing[Any]:
        host = Host(
            seed=self._seed(stream),
            threads=self._threads,
            parameters=self._curriculum.values if stream is Stream.TRAINING_ENV else None,
            log_prefix=self.player_logs and self.player_logs / stream.name.lower(),
            wants_to_stop=self.wants_to_stop,
            is_watched=self.is_watched,
            load_driver=lambda run: SavedDriver(open_policy(run, self.trust)),
        )
        return closing(build(self.config.env, "env", copies=copies, render=render, host=host))

    def _evaluation_copies(self) -> int:
        settings = self.config.env
        return copies_for(settings.n_evaluator_episode, max(settings.evaluator_env_num, 1))

    def _features_and_stacks(self, spec: EnvSpec) -> tuple[FeatureView | None, list[View]]:
        views = build_views(self.config, spec)
        return (
            (views[0], views[1:]) if views and isinstance(views[0], FeatureView) else (None, views)
        )

    def _with_views(self, env: Env) -> Env:
        for view in build_views(self.config, env.spec):
            env = Viewed(env, view)
        return env

    def _fitted(self, env: Env, policy: Policy) -> Env:
        """With no reward shaping: evaluation sees only the env's own reward and score."""
        env = self._with_views(env)
        has = chunked(env.spec, self.config.env.horizon_steps)
        if (has.observations, has.action) != (policy.spec.observations, policy.spec.action):
            raise UserError(
                f"The policy does not fit this env. It was trained on {policy.spec},"
                f" and the env has {has}."
            )
        return env

    def _evaluate(
        self, stream: Stream, env: Env, policy: Policy, actor: Actor | None = None
    ) -> Evaluation:
        config, was_training = self.config, policy.training
        policy.eval()  # a user's encoder may have dropout or batch statistics
        try:
            with own_global_randomness(seed_for(config, stream)):
                return evaluate(
                    env,
                    Driver(policy, config.env.horizon_steps, actor=actor),
                    config.env.n_evaluator_episode,
                    config.eval.max_episode_steps,
                    seed_for(config, stream),
                    config.eval.deterministic,
                    self.wants_to_stop,
                )
        finally:
            policy.train(was_training)
