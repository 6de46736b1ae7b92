"""Playing the policy in the env until a rollout is full."""

from collections import Counter
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
import torch

from rl_pipeline.algos.rollout import Rollout
from rl_pipeline.envs.contract import Actions, ActionSpec, Env, Outcome, Statistic, Step, select
from rl_pipeline.models.policy import Policy
from rl_pipeline.training.checks import check_step


@dataclass
class Collected:
    """A rollout, and what happened while it was filled."""

    rollout: Rollout
    outcomes: list[Outcome] = field(default_factory=list)
    statistics: list[Statistic] = field(default_factory=list)
    reward_terms: Counter[str] = field(default_factory=Counter)  # sums over its steps
    env_seconds: float = 0.0
    inference_seconds: float = 0.0  # choosing actions and storing them


def no_actions(spec: ActionSpec) -> Actions:
    """The answer to a step in which nobody decides."""
    return Actions(
        np.empty((0, spec.continuous), np.float32), np.empty((0, len(spec.branches)), np.int64)
    )


class Collector:
    def __init__(
        self, env: Env, policy: Policy, n_sample: int, generator: torch.Generator, seed: int
    ) -> None:
        self.env = env
        self.policy = policy
        self.n_sample = n_sample
        self.generator = generator
        first = env.reset(seed)
        check_step(first, env.spec.action)
        self._waiting = first.decisions
        self._has_unseen_steps = False  # by the observation statistics
        # Beyond n_sample: the last step's overshoot, and a row to bootstrap each agent from.
        self._rollout = Rollout(env.spec, n_sample + 2 * len(first.decisions.agents))

    def collect(self) -> Collected:
        """At least `n_sample` complete steps. The rollout is overwritten by the next call."""
        started, rollout = perf_counter(), self._rollout
        # Statistics move between rollouts, so one policy both collects each and learns from it.
        self._update_statistics()
        rollout.clear()
        collected = Collected(rollout)
        while rollout.steps < self.n_sample:
            actions = self._act()
            before_env = perf_counter()
            step = self.env.step(actions)
            collected.env_seconds += perf_counter() - before_env
            self._store(step)
            collected.outcomes += step.outcomes
            collected.statistics += step.statistics
            collected.reward_terms.update(step.reward_terms)
        rollout.close(self._waiting)
        self._has_unseen_steps = True
        if self.policy.inputs.is_blank():
            # Except at first: a new policy all but ignores its inputs, so no harm is done, and an
            # update on raw observations could do a lot.
            self._update_statistics()
        collected.inference_seconds = perf_counter() - started - collected.env_seconds
        return collected

    def _update_statistics(self) -> None:
        if self._has_unseen_steps:
            seen = select(self._rollout.observations, self._rollout.complete_rows())
            self.policy.inputs.update({name: torch.from_numpy(seen[name]) for name in seen})
        self._has_unseen_steps = False

    def _act(self) -> Actions:
        waiting = self._waiting
        if not len(waiting.agents):
            return no_actions(self.env.spec.action)
        choice = self.policy.act(waiting.observations, waiting.mask, self.generator)
        self._rollout.add(waiting, choice)
        return choice.for_env()

    def _store(self, step: Step) -> None:
        check_step(step, self.env.spec.action)
        if step.endings is not None:
            self._rollout.end(step.endings)
        if step.dropped is not None:
            self._rollout.drop(step.dropped)
        self._rollout.give_reward(step.decisions.agents, step.decisions.reward)
        self._waiting = step.decisions
