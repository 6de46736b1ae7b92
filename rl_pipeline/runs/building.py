"""From a config to a trainer: the one place that wires the parts together."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from rl_pipeline.algos.base import Algorithm, ChoosesBootstrap, HasHeldOutLoss
from rl_pipeline.config.env_schema import PlayerSettings
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.nested import merge
from rl_pipeline.config.schema import Config
from rl_pipeline.config.targets import build
from rl_pipeline.config.validation import validate
from rl_pipeline.data.demos.reading import fit_together, read_recordings, spec_of
from rl_pipeline.data.demos.recording import Recording
from rl_pipeline.envs.contract import Env, EnvSpec, Parameterised
from rl_pipeline.envs.rewards.shaping import shaper_for
from rl_pipeline.envs.rewards.weighted import WeightedReward
from rl_pipeline.envs.unity.decoding import Dialect
from rl_pipeline.models.policy import Policy
from rl_pipeline.runs.checkpoint import Checkpoint
from rl_pipeline.runs.envs import EnvFactory
from rl_pipeline.runs.playing import evaluator
from rl_pipeline.runs.process import prepare_for_a_large_network
from rl_pipeline.runs.starting_point import (
    Position,
    StartingPoint,
    open_starting_point,
    starting_position,
)
from rl_pipeline.runs.training import Training
from rl_pipeline.runs.warm_start import as_trained, load_weights, require_same_meaning
from rl_pipeline.training.assembly import build_controller, build_policy, build_views
from rl_pipeline.training.backend_choice import use_fastest_backend
from rl_pipeline.training.collector import Collector
from rl_pipeline.training.curriculum import Curriculum, CurriculumCallback
from rl_pipeline.training.demonstrator import Demonstrator
from rl_pipeline.training.loop import Trainer
from rl_pipeline.training.scores import Evaluation
from rl_pipeline.training.seeding import Stream, generator_for, seed_for, seed_globally

logger = logging.getLogger(__name__)


@contextmanager
def open_training(envs: EnvFactory, resumed: Checkpoint | None = None) -> Iterator[Training]:
    """Build what `envs.config` describes. Its envs and threads last until the block ends."""
    builder = _Builder(envs, resumed)
    with builder.resources:
        training = builder.for_cloning() if envs.config.demos else builder.for_playing()
        if resumed:
            training.restore(resumed)
        else:
            training.start_at(builder.position.env_steps, builder.position.updates)
        yield training


class _Builder:
    """The steps of `open_training`."""

    def __init__(self, envs: EnvFactory, resumed: Checkpoint | None) -> None:
        """Whatever can be refused without an env comes first, since a game is slow to start."""
        config = envs.config
        self.resources = ExitStack()
        self._envs = envs
        self._resumed = resumed
        self._reward: WeightedReward = build(config.reward, "reward")
        self._start: StartingPoint | None = None
        if resumed:
            envs.trained = resumed.policy.spec
        elif config.init_from:
            self._start = open_starting_point(config)
            envs.config = self._start.config
            envs.trained = self._start.spec
        self.position = (
            Position(resumed.env_steps) if resumed else starting_position(config, self._start)
        )
        self._curriculum = self._starting_curriculum()  # before the game's first reset

    @property
    def _config(self) -> Config:
        return self._envs.config

    def for_playing(self) -> Training:
        env_steps = self.position.env_steps
        seed_globally(seed_for(self._config, Stream.WEIGHTS))
        copies = self._config.env.collector_env_num
        lessons = self._curriculum.values
        env = self._open_first(
            self._envs.open(Stream.TRAINING_ENV, copies, env_steps=env_steps, parameters=lessons)
        )
        config = self._config
        spec, policy = self._policy(env.spec)
        algorithm = self._algorithm(policy)
        backend = self.resources.enter_context(
            use_fastest_backend(config, policy, algorithm, self._envs.threads)
        )
        collector = Collector(
            env,
            shaper_for(env.spec, self._reward),
            build_controller(config, env.spec, policy, backend.actor),
            algorithm.n_sample,
            generator_for(config, Stream.ACTIONS),
            seed_for(config, Stream.TRAINING_ENV, env_steps),
            algorithm.bootstrap if isinstance(algorithm, ChoosesBootstrap) else None,
        )
        evaluate = None  # so the latest training episodes are scored
        if config.env.evaluator_env_num:
            second = self.resources.enter_context(self._envs.open(Stream.CHOOSING_BEST))
            evaluate = evaluator(self._envs, second, Stream.CHOOSING_BEST, policy, backend.actor)

        trainer = Trainer(config, policy, algorithm, collector, evaluate)
        if self._curriculum.lesson:
            assert isinstance(env, Parameterised)
            lessons_callback = CurriculumCallback(
                self._curriculum, env, collector, config.max_env_step
            )
            trainer.callbacks.append(lessons_callback)
        facts = {"learner": backend.name, "learner_reason": backend.reason}
        return Training(config, spec, trainer, collector, self._curriculum, facts)

    def for_cloning(self) -> Training:
        """The env, if there is one, gives the shapes and the evaluations."""
        recordings = self._read_recordings(self._config.env.package)
        seed_globally(seed_for(self._config, Stream.WEIGHTS))
        env = None
        if not self._config.env.is_offline:
            env = self._open_first(self._envs.open(Stream.CHOOSING_BEST))
        if any(recording.needs_package_version for recording in recordings):
            recordings = self._read_recordings_again(recordings, env)
        config = self._config
        spec, policy = self._policy(spec_of(recordings) if env is None else env.spec)
        algorithm = self._algorithm(policy)
        backend = self.resources.enter_context(
            use_fastest_backend(config, policy, algorithm, self._envs.threads)
        )
        views = build_views(config, spec)
        source = Demonstrator(
            fit_together(recordings, spec, views.features),
            views.frame_stack,
            config.env.horizon_steps,
            config.algo.arguments().get("held_out", 0.0),
            policy,
            algorithm.n_sample,
            generator_for(config, Stream.ACTIONS),
        )
        if env is None or not config.env.evaluator_env_num:
            evaluate = _by_held_out_loss(algorithm, config)
        else:
            evaluate = evaluator(self._envs, env, Stream.CHOOSING_BEST, policy)

        trainer = Trainer(config, policy, algorithm, source, evaluate)
        facts = {"learner": backend.name, "learner_reason": backend.reason} | source.counts
        return Training(config, spec, trainer, None, self._curriculum, facts)

    def _starting_curriculum(self) -> Curriculum:
        config = self._config
        parameters = config.env.parameters if isinstance(config.env, PlayerSettings) else {}
        curriculum = Curriculum(parameters)
        if self._resumed:
            if self._resumed.curriculum:
                curriculum.load_state_dict(self._resumed.curriculum)
        elif self.position.lessons is not None:
            curriculum.start_at(self.position.lessons)
        elif config.init_progress and curriculum.lesson:
            logger.warning(
                "That run left no run_logs/training_status.json, as happens when mlagents-learn is"
                " killed. Its lessons are not known, so they start from the first."
            )
        return curriculum

    def _open_first(self, opening: AbstractContextManager[Env]) -> Env:
        """If the config left the Unity behaviour open, later envs must choose as this one did."""
        env = self.resources.enter_context(opening)
        if env.spec.behavior is not None and "behavior" in self._config.env.arguments():
            named = merge(self._config.to_dict(), {"env": {"behavior": env.spec.behavior}})
            self._envs.config = validate(named)
        return env

    def _policy(self, spec: EnvSpec) -> tuple[EnvSpec, Policy]:
        """The policy with its starting weights, and the env's spec as that policy knows it."""
        config = self._config
        trained = self._envs.trained
        if trained is not None:
            spec = as_trained(spec, trained)
        policy = build_policy(config, spec)
        if policy.pictures:  # which the config alone need not show
            prepare_for_a_large_network(self._envs.threads)
        if self._start:
            self._start.load_into(policy)
        if self._resumed:
            load_weights(policy, self._resumed.policy.weights, "the checkpoint")
        if trained is not None:
            source = "The checkpoint" if self._resumed else f"init_from={config.init_from}"
            require_same_meaning(spec, trained, source, config)
        return spec, policy

    def _algorithm(self, policy: Policy) -> Algorithm:
        generator = generator_for(self._config, Stream.MINIBATCHES)
        algorithm = build(self._config.algo, "algo", policy=policy, generator=generator)
        if self._start:
            self._start.prepare(algorithm)
        return algorithm

    def _read_recordings(self, package_version: str | None) -> list[Recording]:
        trained = self._envs.trained
        dialect = Dialect(package_version, trained is not None and trained.has_legacy_parts)
        return read_recordings(Path(str(self._config.demos)), dialect)

    def _read_recordings_again(self, guessed: list[Recording], env: Env | None) -> list[Recording]:
        """A .demo file does not say which package wrote it, but its game does."""
        if env is not None and env.spec.package_version:
            return self._read_recordings(env.spec.package_version)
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
