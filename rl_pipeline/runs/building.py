"""Config in, objects out: the one place that wires everything together."""

import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium

from rl_pipeline.backends.fused.support import fastest_path
from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build, locate
from rl_pipeline.config.validation import validate
from rl_pipeline.data.demos.reading import fit_together, read_recordings, spec_of
from rl_pipeline.data.demos.recording import Pairs, Recording
from rl_pipeline.envs.chunks import Chunked, chunked
from rl_pipeline.envs.contract import Env, EnvSpec
from rl_pipeline.envs.host import Host
from rl_pipeline.envs.rewards.shaping import with_reward
from rl_pipeline.envs.unity.decoding import Dialect
from rl_pipeline.envs.wrappers import FeatureView, View, Viewed
from rl_pipeline.models.policy import Actor, Policy
from rl_pipeline.runs.checkpoint import Checkpoint, find_checkpoint, load_checkpoint
from rl_pipeline.runs.film import make_film
from rl_pipeline.runs.inputs import digests_of, require_unchanged
from rl_pipeline.runs.process import prepare_process
from rl_pipeline.runs.saved import SavedDriver, open_policy
from rl_pipeline.runs.warm_start import (
    as_trained,
    load_weights,
    require_same_maths,
    require_same_meaning,
    require_same_spaces,
    start_from,
)
from rl_pipeline.training.assembly import (
    Stream,
    build_policy,
    build_views,
    generator_for,
    own_global_randomness,
    seed_for,
    seed_globally,
)
from rl_pipeline.training.collector import Collector, Source
from rl_pipeline.training.curriculum import Curriculum, Teacher
from rl_pipeline.training.demonstrator import Demonstrator
from rl_pipeline.training.driver import Driver, play
from rl_pipeline.training.evaluation import copies_for, evaluate
from rl_pipeline.training.loop import Trainer
from rl_pipeline.training.recording import record
from rl_pipeline.training.scores import Evaluation

ENV_MEMBERS = ("spec", "copies", "reset", "step", "close")

logger = logging.getLogger(__name__)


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
        self._trained: EnvSpec | None = None  # what the policy was trained on, unless it is new
        self._has_run_before = False  # whether any of its envs has started
        self.inputs: dict[str, str] = {}  # digests of the files that the config names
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
        if config.init_from and not resumed:
            start = load_checkpoint(find_checkpoint(Path(config.init_from)))
            require_same_maths(config, start)
            self._trained = replace(start.spec, sums_rewards=False, has_masks=False)
        if resumed:
            self._trained = resumed.spec
        recordings = self._read_recordings(config.env.package)
        self._resumed_at = resumed.env_steps if resumed else 0
        self._note_inputs(resumed)
        if resumed and (lessons := resumed.trainer["source"].get("curriculum")):
            self._curriculum.load_state_dict(lessons)  # before the game's first reset
        seed_globally(seed_for(config, Stream.WEIGHTS))

        with ExitStack() as stack:
            env = self._open_first_env(stack)
            if any(recording.needs_package_version for recording in recordings):
                recordings = self._read_recordings_again(recordings, env)
            config, spec = self.config, spec_of(recordings) if env is None else env.spec
            spec = as_trained(spec, self._trained) if self._trained else spec
            policy = build_policy(config, spec)
            if start:
                start_from(policy, start, config)
            if resumed:
                load_weights(policy, resumed.policy, "the checkpoint")
            if self._trained:
                source_name = f"init_from={config.init_from}" if start else "The checkpoint"
                require_same_meaning(spec, self._trained, source_name, config)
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
        self._trained = policy.spec
        with self._open(Stream.FINAL_EVALUATION, self._evaluation_copies()) as env:
            return self._evaluate(Stream.FINAL_EVALUATION, self._fitted(env, policy), policy)

    def film(self, policy: Policy) -> bytes | None:
        """A GIF, or None if the env cannot draw."""
        config, self._trained = self.config, policy.spec
        takes = inspect.signature(locate(config.env.target, "env")).parameters
        if config.env.in_unity or "render" not in takes:
            return None
        with self._open(Stream.FILM, copies=1, render=True) as scene:
            env, driver = self._fitted(scene, policy), Driver(policy, config.env.horizon_steps)
            turns = play(env, driver, seed_for(config, Stream.FILM), config.eval.deterministic)
            return make_film((step for step, _ in turns), scene)

    def record(self, policy: Policy) -> tuple[Pairs, EnvSpec]:
        """Single steps with their features, so that a clone may stack or chunk them as it likes."""
        config, seed = self.config, seed_for(self.config, Stream.RECORDING)
        self._trained = policy.spec
        with self._open(Stream.RECORDING, self._evaluation_copies()) as env:
            self._fitted(env, policy)
            features, stacks = self._features_and_stacks(env.spec)
            seen = Viewed(env, features) if features else env
            driver = Driver(policy, config.env.horizon_steps, stacks)
            turns = play(seen, driver, seed, config.eval.deterministic)
            limits = (config.env.n_evaluator_episode, config.eval.max_episode_steps)
            return record(turns, seen.spec, *limits), seen.spec

    def _read_recordings(self, package_version: str | None) -> list[Recording]:
        is_legacy = self._trained is not None and self._trained.has_legacy_parts
        demos = self.config.demos
        return read_recordings(Path(demos), Dialect(package_version, is_legacy)) if demos else []

    def _read_recordings_again(self, guessed: list[Recording], env: Env | None) -> list[Recording]:
        """A .demo file does not say which package wrote it, but its game does."""
        if env is not None and env.spec.package_version:
            return self._read_recordings(env.spec.package_version)
        logger.warning(
            "The recordings have uncompressed images, which are read as packages 3.0.0 to 4.0.0"
            " write them. For a later one, set env.package_version."
        )
        return guessed

    def _note_inputs(self, resumed: Checkpoint | None) -> None:
        earlier = resumed.inputs if resumed else {}
        digests = digests_of(self.config, is_new=resumed is None)
        require_unchanged(earlier, digests, self.config)
        self.inputs = earlier | digests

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
            trained=self._trained,
            has_run_before=self._has_run_before,
        )
        env = build(self.config.env, "env", copies=copies, render=render, host=host)
        _require_contract(env, self.config.env.target)
        self._has_run_before = True
        return closing(env)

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
        require_same_spaces(has, policy.spec, "The policy")
        return env

    def _evaluate(
        self, stream: Stream, env: Env, policy: Policy, actor: Actor | None = None
    ) -> Evaluation:
        config = self.config
        with policy.eval_mode(), own_global_randomness(seed_for(config, stream)):
            return evaluate(
                env,
                Driver(policy, config.env.horizon_steps, actor=actor),
                config.env.n_evaluator_episode,
                config.eval.max_episode_steps,
                seed_for(config, stream),
                config.eval.deterministic,
                self.wants_to_stop,
            )


def _require_contract(env: Any, target: str) -> None:
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        env.close()
        raise UserError(
            f"{target} is a Gymnasium env. Register it with gymnasium.register(ID, {target}), and"
            " then use env=gym env.env_id=MODULE:ID."
        )
    missing = [name for name in ENV_MEMBERS if not hasattr(env, name)]
    if missing or not isinstance(env.spec, EnvSpec):
        raise UserError(
            f"{target} is not an rl_pipeline.Env: it lacks {', '.join(missing) or 'an EnvSpec'}."
        )
