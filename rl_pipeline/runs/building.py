"""From a config to a trainer: the one place that wires the parts together."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial

from rl_pipeline.algos.actor_critic import ActorCritic
from rl_pipeline.algos.base import ChoosesBootstrap, ChoosesRollout
from rl_pipeline.backends.peers import ALONE, Peers
from rl_pipeline.config.env_schema import PlayerSettings, RoleSettings, without_team
from rl_pipeline.config.errors import UserError
from rl_pipeline.config.spreading import cannot_spread, require_spreadable
from rl_pipeline.config.targets import build
from rl_pipeline.data.rollout import Rollout
from rl_pipeline.envs.contract import EnvSpec, Parameterised, can_be_restored
from rl_pipeline.envs.rewards.shaping import shaper_for
from rl_pipeline.envs.rewards.weighted import WeightedReward, info_keys_of
from rl_pipeline.envs.roles import MultiEnv, Steps, Watched
from rl_pipeline.runs.checkpoint import Checkpoint, PolicyState
from rl_pipeline.runs.cloning_builder import build_cloning
from rl_pipeline.runs.envs import EnvFactory, roles_of
from rl_pipeline.runs.naming import PolicyNames
from rl_pipeline.runs.playing import FixedOpponents
from rl_pipeline.runs.policy_builder import BuiltPolicy, PolicyBuilder
from rl_pipeline.runs.training import Training
from rl_pipeline.training.background import BackgroundEvaluation
from rl_pipeline.training.best import BestTracker
from rl_pipeline.training.collector import Collector, RoleCollector
from rl_pipeline.training.contest import Contest
from rl_pipeline.training.curriculum import Curriculum, CurriculumCallback
from rl_pipeline.training.evaluator import Evaluator
from rl_pipeline.training.loop import Trainer
from rl_pipeline.training.reward_shaping import WeightSchedules, discounts_of
from rl_pipeline.training.rivalry import Rivalry
from rl_pipeline.training.seeding import Stream, generator_for, seed_for, seed_globally
from rl_pipeline.training.self_play import SelfPlay
from rl_pipeline.training.trained import LivePolicy
from rl_pipeline.training.trainee import Trainee
from rl_pipeline.utils.worker import worker_thread

logger = logging.getLogger(__name__)


@contextmanager
def open_training(
    envs: EnvFactory, resumed: Checkpoint | None = None, peers: Peers = ALONE
) -> Iterator[Training]:
    """Build what `envs.config` describes. Its envs and threads last until the block ends."""
    config = envs.config
    with ExitStack() as resources:
        # Whatever can be refused without an env comes first, since a game is slow to start.
        configs = (config, *map(config.of_policy, config.policies))
        if peers.size > 1:
            require_spreadable(config)
        rewards = [build(each.reward, "reward") for each in configs]
        info_keys = list(dict.fromkeys(key for each in rewards for key in info_keys_of(each)))
        policies = PolicyBuilder(config, resumed, envs.threads, resources)
        envs.trained = policies.trained
        if config.demos:
            yield build_cloning(envs, policies, resumed, resources)
        else:
            yield _PlayBuilder(envs, policies, info_keys, resumed, resources, peers).training


class _PlayBuilder:
    """Builds the training of a run that plays, and adds a policy whenever a behaviour appears."""

    def __init__(
        self,
        envs: EnvFactory,
        policies: PolicyBuilder,
        info_keys: Sequence[str],
        resumed: Checkpoint | None,
        resources: ExitStack,
        peers: Peers,
    ) -> None:
        config = envs.config
        self._envs = envs
        self._policies = policies
        self._peers = peers
        self._resources = resources
        self._names = PolicyNames(config)
        self._opponents = FixedOpponents(config, envs.trust)
        self._live: dict[str, LivePolicy] = {}  # this and the next two are by role
        self._teams: dict[str, set[int]] = {}
        self._feeds: dict[str, RoleCollector] = {}
        curriculum = _starting_curriculum(envs, policies, resumed)  # before the game's first reset

        env_steps = policies.position.env_steps
        seed_globally(seed_for(config, Stream.WEIGHTS))
        copies = config.env.collector_env_num
        env = resources.enter_context(
            envs.open(
                Stream.TRAINING_ENV,
                copies,
                env_steps=env_steps,
                parameters=curriculum.values,
                info_keys=info_keys,
            )
        )
        self._roles = roles = roles_of(env, config)
        has_self_play = any(each.self_play for each in self._names.all_configs())
        self._rivalry = Rivalry(self._teams, warns=not has_self_play)
        if isinstance(config.env, RoleSettings) or len(env.spec.teams) > 1:
            roles = Watched(roles, self._watch)
        elif has_self_play or config.eval.opponents:
            raise UserError(
                "self_play and eval.opponents are for a game between teams, and this env has none."
                " Unity scenes, PettingZoo envs and races of several players do."
            )

        self_play = None
        patience = config.eval.max_episode_steps
        if has_self_play:
            generator = generator_for(config, Stream.SELF_PLAY)
            self_play = SelfPlay(
                roles, self._rivalry, config.env.has_one_game_a_copy, patience, generator
            )
        is_saved = can_be_restored(env) and peers.size == 1  # a checkpoint is only one process's
        self._collector = Collector(self_play or roles, self._feeds, is_saved, patience)
        trainer = Trainer(self._collector, peers)
        self.training = Training(config, trainer, curriculum, env, roles, self_play, is_saved)

        self._add_first_policies(resumed)
        if resumed:
            self.training.restore_policies(resumed)
        self._collector.start(seed_for(config, Stream.TRAINING_ENV, env_steps))
        if resumed:
            self.training.restore_episodes(resumed)

    def _add_first_policies(self, resumed: Checkpoint | None) -> None:
        """A saved policy comes back even if its behaviour has yet to appear again."""
        specs = self._roles.specs
        saved = self._names.saved_by_role(resumed, list(specs)) if resumed else {}
        roles = [*saved, *self._names.in_order(specs.keys() - saved.keys(), list(specs))]
        for role in roles:
            spec = specs[role] if role in specs else saved[role].spec
            self._add_policy(role, spec, saved.get(role), is_alone=len(roles) == 1)

    def _watch(self, steps: Steps) -> None:
        for role, step in steps.items():
            if role not in self._feeds:
                self._add_policy(role, self._roles.specs[role], saved=None, is_alone=False)
            if step.decisions.team is not None:
                self._teams[role].update(step.decisions.team.tolist())
        self._rivalry.note(steps)

    def _add_policy(
        self, role: str, spec: EnvSpec, saved: PolicyState | None, is_alone: bool
    ) -> None:
        name, config = self._names.config_for(role, is_alone)
        if self._peers.size > 1:
            if not is_alone:
                raise cannot_spread("A game with several policies", "Choose one with env.behavior.")
            require_spreadable(config)
        built = self._policies.build(config, spec, saved, is_alone)
        if isinstance(built.updater.algorithm, ActorCritic):
            built.updater.algorithm.peers = self._peers
        self._live[role] = live = built.live
        self._opponents.fit(self._live)
        evaluator = self._evaluator
        self._envs.config = self.training.config = self._names.note(role, live.config, is_alone)

        background = None
        if evaluator is not None and config.background:
            background = BackgroundEvaluation(self._live, self._evaluation_thread)
        evaluated = background.policies if background else self._live
        contest = Contest(role, evaluated, self._rivalry, self._opponents.sides, evaluator)
        evaluate = None if evaluator is None else partial(evaluator.score, role, evaluated)
        best = BestTracker(live.config.env.n_evaluator_episode, evaluate, contest)
        reward = build(live.config.reward, "reward")
        self._feeds[role] = feed = self._feed_for(built, spec, reward)
        trainee = Trainee(name, role, live, built.updater, feed, best, background)
        trainee.facts |= built.facts
        if getattr(reward, "schedules", None):  # which a class of the user's need not have
            trainee.callbacks.append(WeightSchedules(reward, trainee))
        trainee.start_at(*built.position)
        self._teams[role] = trainee.teams
        if self.training.self_play and live.config.self_play:
            contest.pool = self.training.self_play.add(trainee).pool
        self._follow_the_curriculum(trainee)
        self.training.trainer.add(trainee)

    def _feed_for(self, built: BuiltPolicy, spec: EnvSpec, reward: WeightedReward) -> RoleCollector:
        config = built.live.config
        algorithm = built.updater.algorithm
        return RoleCollector(
            shaper_for(spec, reward, discounts_of(config)),
            built.live.new_controller(),
            algorithm.n_sample,
            generator_for(config, Stream.ACTIONS, policy=len(self._feeds)),
            algorithm.bootstrap if isinstance(algorithm, ChoosesBootstrap) else None,
            algorithm.rollout_class if isinstance(algorithm, ChoosesRollout) else Rollout,
            self._peers,
        )

    @cached_property
    def _evaluator(self) -> Evaluator | None:
        """With none, the latest training episodes are scored. It too is open to any behaviour."""
        config = self._envs.config
        if not config.env.evaluator_env_num:
            return None
        env = self._resources.enter_context(self._envs.open(Stream.CHOOSING_BEST))
        roles: MultiEnv = roles_of(env, config)
        seed = seed_for(config, Stream.CHOOSING_BEST)
        return Evaluator(roles, seed, self._envs.wants_to_stop, not config.background)

    @cached_property
    def _evaluation_thread(self) -> Executor:
        """It ends before its env is closed, and so does an evaluation that is still under way."""
        assert self._evaluator is not None
        thread = self._resources.enter_context(worker_thread("evaluation"))
        self._resources.callback(self._evaluator.abandon)
        return thread

    def _follow_the_curriculum(self, trainee: Trainee) -> None:
        training = self.training
        if not training.curriculum.lesson:
            return
        assert isinstance(training.env, Parameterised)
        names: set[str | None] = {trainee.name, trainee.role, without_team(trainee.role)}
        if not training.trainer.trainees:
            names.add(None)
        budget = trainee.config.max_env_step
        trainee.callbacks.append(
            CurriculumCallback(training.curriculum, training.env, self._collector, budget, names)
        )


def _starting_curriculum(
    envs: EnvFactory, policies: PolicyBuilder, resumed: Checkpoint | None
) -> Curriculum:
    config = envs.config
    curriculum = Curriculum(config.env.parameters if isinstance(config.env, PlayerSettings) else {})
    if resumed:
        if resumed.curriculum:
            curriculum.load_state_dict(resumed.curriculum)
    elif policies.lessons is not None:
        curriculum.start_at(policies.lessons)
    elif config.init_progress and curriculum.lesson:
        logger.warning(
            "That run left no run_logs/training_status.json, as happens when mlagents-learn is"
            " killed. Its lessons are not known, so they start from the first."
        )
    return curriculum
