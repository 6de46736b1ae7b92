"""The objects that make up a run's training, and which key of a checkpoint holds each."""

from dataclasses import dataclass, replace
from typing import Any

from rl_pipeline.config.schema import Config
from rl_pipeline.envs.contract import Env, can_be_restored
from rl_pipeline.envs.roles import MultiEnv
from rl_pipeline.runs.checkpoint import DEFAULT_POLICY, Checkpoint, PolicyState
from rl_pipeline.training.collector import RoleCollector
from rl_pipeline.training.curriculum import Curriculum
from rl_pipeline.training.loop import Trainer
from rl_pipeline.training.self_play import PastSelves, SelfPlay
from rl_pipeline.training.trainee import Trainee


@dataclass
class Training:
    """A trainer that is ready to run, and what was found out while it was built."""

    config: Config  # in which the behaviours that were left open have been named
    trainer: Trainer
    curriculum: Curriculum
    # These are None when the source is demonstrations.
    env: Env | None = None
    roles: MultiEnv | None = None  # the same env with all of its roles, and no opponents
    self_play: SelfPlay | None = None
    saves_env: bool = False  # in a checkpoint, with the episodes under way

    @property
    def has_several(self) -> bool:
        return len(self.trainer.trainees) > 1

    def name_of(self, trainee: Trainee) -> str:
        """Its key in a checkpoint."""
        return trainee.name if self.config.policies else DEFAULT_POLICY

    def past_selves_of(self, trainee: Trainee) -> PastSelves | None:
        return self.self_play.past_selves.get(trainee.role) if self.self_play else None

    def env_state(self) -> dict[str, Any] | None:
        """None if the env cannot be saved, and so must start fresh episodes."""
        return self.env.state_dict() if self.saves_env and can_be_restored(self.env) else None

    def self_play_state(self) -> dict[str, Any] | None:
        if self.self_play is None:
            return None
        return self.self_play.state_dict(with_games=self.saves_env)

    def policy_states(self) -> dict[str, PolicyState]:
        return {self.name_of(each): self._state_of(each) for each in self.trainer.trainees.values()}

    def restore_policies(self, checkpoint: Checkpoint) -> None:
        """All but the weights, which were needed to build the rest, and the episodes under way."""
        for trainee, saved in self._paired(checkpoint):
            trainee.initial_env_steps = saved.initial_env_steps
            trainee.algorithm.load_state_dict(saved.algorithm)
            trainee.counters = replace(saved.counters)
            trainee.counters.set_goal(trainee.config.max_env_step, trainee.config.env.stop_value)
            trainee.best.load_state_dict(saved.best)
            trainee.feed.load_state_dict(saved.source)
        self._restore_self_play(checkpoint, with_games=False)

    def restore_episodes(self, checkpoint: Checkpoint) -> None:
        """After the env's first reset, all of which this undoes if the env was saved."""
        if checkpoint.env is None or not can_be_restored(self.env):
            return
        self.env.load_state_dict(checkpoint.env)
        for trainee, saved in self._paired(checkpoint):
            assert isinstance(trainee.feed, RoleCollector)
            assert saved.episodes is not None
            trainee.feed.shaper.load_state_dict(saved.episodes["reward"])
            trainee.feed.controller.load_state_dict(saved.episodes["controller"])
            trainee.feed.rollout.load_state_dict(saved.episodes["rollout"])
        self._restore_self_play(checkpoint, with_games=True)

    def _paired(self, checkpoint: Checkpoint) -> list[tuple[Trainee, PolicyState]]:
        """The saved policies were built first. Any after them are new."""
        return list(zip(self.trainer.trainees.values(), checkpoint.policies.values(), strict=False))

    def _restore_self_play(self, checkpoint: Checkpoint, with_games: bool) -> None:
        for trainee, saved in self._paired(checkpoint):
            if (past_selves := self.past_selves_of(trainee)) and saved.self_play:
                past_selves.load_state_dict(saved.self_play)
        if self.self_play is not None and checkpoint.self_play is not None:
            self.self_play.load_state_dict(checkpoint.self_play, with_games)

    def _state_of(self, trainee: Trainee) -> PolicyState:
        feed = trainee.feed
        episodes = None
        if isinstance(feed, RoleCollector) and self.saves_env:
            episodes = {
                "reward": feed.shaper.state_dict(),
                "controller": feed.controller.state_dict(),
                "rollout": feed.rollout.state_dict(),
            }
        past_selves = self.past_selves_of(trainee)
        return PolicyState(
            spec=trainee.spec,
            weights=trainee.policy.state_dict(),
            algorithm=trainee.algorithm.state_dict(),
            counters=replace(trainee.counters),
            best=trainee.best.state_dict(),
            source=feed.state_dict(),
            episodes=episodes,
            initial_env_steps=trainee.initial_env_steps,
            self_play=past_selves.state_dict() if past_selves else None,
        )
