"""Replacing an env's reward by the one that is learnt from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import Actions, Agents, AnyBatch, Decisions, Endings, EnvSpec, Step
from rl_pipeline.envs.rewards import term
from rl_pipeline.envs.rewards.term import Transition
from rl_pipeline.envs.rewards.weighted import WeightedReward
from rl_pipeline.envs.views import DeclaredFields, require_fields
from rl_pipeline.utils.state import Stateful


class RewardShaper(Protocol):
    """Sets the rewards of an env's steps. Scores are left alone."""

    def note_actions(self, actions: Actions) -> None:
        """The answer to the last step, which the env is about to get."""

    def shape(self, step: Step) -> Step:
        """The same step with its rewards replaced, and with the sum of each term."""

    def forget(self) -> None:
        """Every episode has been abandoned."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any], /) -> None: ...


class ShapedReward(Stateful):
    """A `RewardShaper` that gives a weighted sum of terms."""

    saved = ("_before", "_continuous", "_discrete", "_has_acted", "_deciding")

    def __init__(self, spec: EnvSpec, reward: WeightedReward) -> None:
        self.reward = reward
        self._before = {}  # the fields at each agent's latest decision
        for name, each in reward.terms.items():
            require_fields(spec, each, f"The reward term {name}")
            for field in each.fields:
                part = spec.observations[field]
                self._before[field] = AgentTable(np.float32, part.shape)
        self._continuous = AgentTable(np.float32, (spec.action.continuous,))
        self._discrete = AgentTable(np.int64, (len(spec.action.branches),))
        self._has_acted = AgentTable(np.bool_)
        self._deciding: Agents = np.empty(0, np.int64)

    def forget(self) -> None:
        self._has_acted.clear()

    def note_actions(self, actions: Actions) -> None:
        self._continuous[self._deciding] = actions.continuous
        self._discrete[self._deciding] = actions.discrete
        self._has_acted[self._deciding] = True

    def shape(self, step: Step) -> Step:
        totals = dict.fromkeys(self.reward.weights, 0.0)
        endings = step.endings
        if endings is not None:
            endings = self._shaped(endings, totals)
            self._has_acted[endings.agents] = False
        if step.dropped is not None:
            self._has_acted[step.dropped] = False
        decisions = self._shaped(step.decisions, totals)
        self._deciding = decisions.agents
        for name, table in self._before.items():
            table[decisions.agents] = decisions.observations[name]
        return replace(step, decisions=decisions, endings=endings, reward_terms=totals)

    def _shaped(self, batch: AnyBatch, totals: dict[str, float]) -> AnyBatch:
        """The group's reward is part of the term `env`. Every other term is the agent's own."""
        shared = batch.group_reward
        if shared is not None:
            shared = shared * np.float32(self.reward.weights.get("env", 0))
        return replace(batch, reward=self._rewards(batch, totals), group_reward=shared)

    def _rewards(self, batch: Decisions | Endings, totals: dict[str, float]) -> NDArray[np.float32]:
        """The reward of each agent in the batch. Each term's sum is added to `totals`."""
        reward = np.zeros(len(batch.agents), np.float32)
        rows = np.flatnonzero(self._has_acted[batch.agents])
        if len(rows):
            agents = batch.agents[rows]
            terms = self.reward(
                Transition(
                    before=DeclaredFields(
                        {name: table[agents] for name, table in self._before.items()}
                    ),
                    after=DeclaredFields(
                        {name: batch.observations[name][rows].astype("f4") for name in self._before}
                    ),
                    continuous=self._continuous[agents],
                    discrete=self._discrete[agents],
                    env_reward=batch.reward[rows],
                )
            )
            reward[rows] = terms.sum(axis=0)
            for name, total in zip(self.reward.terms, terms.sum(axis=1).tolist(), strict=True):
                totals[name] += total
        return reward


class OwnReward(Stateful):
    """What ShapedReward comes to when the env's reward is the only term, at a fifth of the cost."""

    saved = ("_has_acted",)

    def __init__(self, reward: WeightedReward) -> None:
        self._blank = dict.fromkeys(reward.weights, 0.0)
        self._has_acted = AgentTable(np.float32)

    def forget(self) -> None:
        self._has_acted.clear()

    def note_actions(self, actions: Actions) -> None:
        """The env's own reward does not depend on them."""

    def shape(self, step: Step) -> Step:
        has_acted = self._has_acted
        total = 0.0
        if step.endings is not None:
            total += float(step.endings.reward.dot(has_acted[step.endings.agents]))
        for gone in step.gone():
            has_acted[gone] = 0
        total += float(step.decisions.reward.dot(has_acted[step.decisions.agents]))
        has_acted[step.decisions.agents] = 1
        step.reward_terms = self._blank | {"env": total}
        return step


def shaper_for(spec: EnvSpec, reward: WeightedReward) -> RewardShaper:
    is_plain = type(reward) is WeightedReward and reward.terms == {"env": term.env}
    if is_plain and reward.weights["env"] == 1:
        return OwnReward(reward)
    return ShapedReward(spec, reward)
