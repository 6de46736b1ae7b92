"""The objects that make up a run's training, and which key of a checkpoint holds each."""

from dataclasses import dataclass, replace
from typing import Any

from rl_pipeline.config.schema import Config
from rl_pipeline.envs.contract import EnvSpec, can_be_restored
from rl_pipeline.runs.checkpoint import Checkpoint, PolicyState
from rl_pipeline.training.collector import Collector
from rl_pipeline.training.curriculum import Curriculum
from rl_pipeline.training.loop import Trainer


@dataclass
class Training:
    """A trainer that is ready to run, and what was found out while it was built."""

    config: Config  # in which a Unity behaviour that was left open has been named
    spec: EnvSpec  # the env's own, before features and frame stacks
    trainer: Trainer
    collector: Collector | None  # None when the source is demonstrations
    curriculum: Curriculum
    facts: dict[str, Any]  # for the summary
    initial_env_steps: int = 0  # made by the run that init_progress goes on from

    def start_at(self, env_steps: int, updates: int) -> None:
        """Count on from another run's steps and updates, which also places the schedules."""
        counters = self.trainer.counters
        self.initial_env_steps = env_steps
        counters.env_steps = env_steps
        counters.last_iteration_steps = env_steps
        counters.updates = updates
        counters.last_fraction = counters.progress.fraction

    def env_state(self) -> dict[str, Any] | None:
        """None if the env cannot be saved, and so must start fresh episodes."""
        if self.collector is not None and can_be_restored(self.collector.env):
            return self.collector.env.state_dict()
        return None

    def policy_state(self) -> PolicyState:
        trainer = self.trainer
        episodes = None
        if self.collector is not None and can_be_restored(self.collector.env):
            episodes = {
                "reward": self.collector.shaper.state_dict(),
                "controller": self.collector.controller.state_dict(),
                "rollout": self.collector.rollout.state_dict(),
            }
        return PolicyState(
            spec=replace(self.spec, has_masks=self.spec.has_masks or trainer.source.has_masks),
            weights=trainer.policy.state_dict(),
            algorithm=trainer.algorithm.state_dict(),
            counters=replace(trainer.counters),
            best=trainer.best.state_dict(),
            source=trainer.source.state_dict(),
            episodes=episodes,
            initial_env_steps=self.initial_env_steps,
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        """All but the weights and the curriculum, which were needed to build the rest."""
        saved = checkpoint.policy
        trainer = self.trainer
        self.initial_env_steps = saved.initial_env_steps
        trainer.algorithm.load_state_dict(saved.algorithm)
        trainer.counters = replace(saved.counters)
        trainer.counters.set_goal(self.config.max_env_step, self.config.env.stop_value)
        trainer.best.load_state_dict(saved.best)
        trainer.source.load_state_dict(saved.source)
        if self.collector is None or checkpoint.env is None or saved.episodes is None:
            return
        if can_be_restored(self.collector.env):
            self.collector.env.load_state_dict(checkpoint.env)
            self.collector.shaper.load_state_dict(saved.episodes["reward"])
            self.collector.controller.load_state_dict(saved.episodes["controller"])
            self.collector.rollout.load_state_dict(saved.episodes["rollout"])
