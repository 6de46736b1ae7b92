"""Wrappers that set the reward which is learnt from."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import Actions, Agents, Decisions, Endings, Env, Step
from rl_pipeline.envs.rewards import term
from rl_pipeline.envs.rewards.term import Transition
from rl_pipeline.envs.rewards.weighted import WeightedReward
from rl_pipeline.envs.wrappers import DeclaredFields, Wrapper, require_fields


class ShapedReward(Wrapper):
    """Replaces the env's reward by a weighted sum of terms. Scores are left alone."""

    saved = (*Wrapper.saved, "_before", "_continuous", "_discrete", "_has_acted", "_deciding")

    def __init__(self, env: Env, reward: WeightedReward) -> None:
        super().__init__(env)
        self.reward = reward
        self._before = {}  # the fields at each agent's latest decision
        for name, each in reward.terms.items():
            require_fields(env.spec, each, f"The reward term {name}")
            for field in each.fields:
                part = env.spec.observations[field]
                self._before[field] = AgentTable(np.float32, part.shape)
        self._continuous = AgentTable(np.float32, (env.spec.action.continuous,))
        self._discrete = AgentTable(np.int64, (len(env.spec.action.branches),))
        self._has_acted = AgentTable(np.bool_)
        self._deciding: Agents = np.empty(0, np.int64)

    def reset(self, seed: int) -> Step:
        self._has_acted.clear()
        return super().reset(seed)

    def step(self, actions: Actions) -> Step:
        self._continuous[self._deciding] = actions.continuous
        self._discrete[self._deciding] = actions.discrete
        self._has_acted[self._deciding] = True
        return super().step(actions)

    def convert(self, step: Step) -> Step:
        totals = dict.fromkeys(self.reward.weights, 0.0)
        endings = step.endings
        if endings is not None:
            endings = replace(endings, reward=self._shape(endings, totals))
            self._has_acted[endings.agents] = False
        if step.dropped is not None:
            self._has_acted[step.dropped] = False
        decisions = replace(step.decisions, reward=self._shape(step.decisions, totals))
        self._deciding = decisions.agents
        for name, table in self._before.items():
            table[decisions.agents] = decisions.observations[name]
        return replace(step, decisions=decisions, endings=endings, reward_terms=totals)

    def _shape(self, batch: Decisions | Endings, totals: dict[str, float]) -> NDArray[np.float32]:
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


class OwnReward(Wrapper):
    """What ShapedReward comes to when the env's reward is the only term, at a fifth of the cost."""

    saved = (*Wrapper.saved, "_has_acted")

    def __init__(self, env: Env, reward: WeightedReward) -> None:
        super().__init__(env)
        self._blank = dict.fromkeys(reward.weights, 0.0)
        self._has_acted = AgentTable(np.float32)

    def reset(self, seed: int) -> Step:
        self._has_acted.clear()
        return super().reset(seed)

    def convert(self, step: Step) -> Step:
        decisions, endings, has_acted, total = step.decisions, step.endings, self._has_acted, 0.0
        if endings is not None:
            total += float(endings.reward.dot(has_acted[endings.agents]))
        for gone in step.gone():
            has_acted[gone] = 0
        total += float(decisions.reward.dot(has_acted[decisions.agents]))
        has_acted[decisions.agents] = 1
        terms = self._blank | {"env": total}
        return Step(decisions, endings, step.outcomes, step.dropped, step.statistics, terms)


def with_reward(env: Env, reward: Any) -> Env:
    is_own = type(reward) is WeightedReward and reward.terms == {"env": term.env}
    return (OwnReward if is_own and reward.weights["env"] == 1 else ShapedReward)(env, reward)
