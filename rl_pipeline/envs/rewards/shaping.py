"""Replacing an env's reward by the one that is learnt from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.config.errors import UserError
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.envs.contract import (
    Actions,
    ActionSpec,
    Agents,
    AnyBatch,
    Decisions,
    Endings,
    EnvSpec,
    Step,
)
from rl_pipeline.envs.rewards import term
from rl_pipeline.envs.rewards.field_term import FieldTerm
from rl_pipeline.envs.rewards.fields import CONTINUOUS, DISCRETE, find_source
from rl_pipeline.envs.rewards.term import Transition
from rl_pipeline.envs.rewards.weighted import WeightedReward
from rl_pipeline.envs.views import DeclaredFields, fields_of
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


class Discounts(NamedTuple):
    """What the learner counts the future at, after each kind of step."""

    going_on: float = 1.0
    cut_off: float = 1.0
    terminated: float = 0.0


class ShapedReward(Stateful):
    """A `RewardShaper` that gives a weighted sum of terms."""

    saved = ("_before", "_continuous", "_discrete", "_has_acted", "_deciding")

    def __init__(
        self, spec: EnvSpec, reward: WeightedReward, discounts: Discounts | None = None
    ) -> None:
        self.reward = reward
        self._discounts = discounts or Discounts()
        self._sources = {
            field: find_source(spec, field, f"The reward term {name}")
            for name, each in reward.terms.items()
            for field in fields_of(each, f"The reward term {name}")
        }
        # The fields at each agent's latest decision. For an action, that is the one before it.
        self._before = {
            name: AgentTable(np.float32, source.shape) for name, source in self._sources.items()
        }
        self._continuous = AgentTable(np.float32, (spec.action.continuous,))
        self._discrete = AgentTable(np.int64, (len(spec.action.branches),))
        tables = {CONTINUOUS: self._continuous, DISCRETE: self._discrete}
        self._action_fields = {
            name: tables[name] for name, source in self._sources.items() if source.kind == "action"
        }
        self._has_acted = AgentTable(np.bool_)
        self._deciding: Agents = np.empty(0, np.int64)
        self._try_our_terms(spec.action)

    def forget(self) -> None:
        self._has_acted.clear()

    def note_actions(self, actions: Actions) -> None:
        agents = self._deciding
        for name, table in self._action_fields.items():
            given = actions.continuous if name == CONTINUOUS else actions.discrete
            has_acted = self._has_acted[agents][:, np.newaxis]  # a first action is no change
            self._before[name][agents] = np.where(has_acted, table[agents], given)
        self._continuous[agents] = actions.continuous
        self._discrete[agents] = actions.discrete
        self._has_acted[agents] = True

    def shape(self, step: Step) -> Step:
        totals = dict.fromkeys(self.reward.weights, 0.0)
        endings = step.endings
        if endings is not None:
            endings = self._shaped(endings, totals)
            self._has_acted[endings.agents] = False
        if step.dropped is not None:
            self._has_acted[step.dropped] = False
        decisions = self._shaped(step.decisions, totals)
        self._note_fields(decisions)
        return replace(step, decisions=decisions, endings=endings, reward_terms=totals)

    def _note_fields(self, decisions: Decisions) -> None:
        self._deciding = agents = decisions.agents
        for name, source in self._sources.items():
            if source.kind != "action":
                self._before[name][agents] = source.read(decisions)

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
            terms = self.reward(self._transition(batch, rows))
            reward[rows] = terms.sum(axis=0)
            for name, total in zip(self.reward.terms, terms.sum(axis=1).tolist(), strict=True):
                totals[name] += total
        return reward

    def _transition(self, batch: Decisions | Endings, rows: NDArray[np.int64]) -> Transition:
        agents = batch.agents[rows]
        after = {name: table[agents] for name, table in self._action_fields.items()}
        for name, source in self._sources.items():
            if source.kind != "action":
                after[name] = source.read(batch)[rows].astype(np.float32)
        discounts = self._discounts
        discount = np.full(len(rows), discounts.going_on, np.float32)
        if isinstance(batch, Endings):
            discount[:] = np.where(batch.cut_off[rows], discounts.cut_off, discounts.terminated)
        return Transition(
            before=DeclaredFields({name: table[agents] for name, table in self._before.items()}),
            after=DeclaredFields(after),
            continuous=self._continuous[agents],
            discrete=self._discrete[agents],
            env_reward=batch.reward[rows],
            discount=discount,
        )

    def _try_our_terms(self, action: ActionSpec) -> None:
        """So that one that does not fit the env is refused before the run starts."""
        fields = {
            name: np.zeros((1, *each.shape), np.float32) for name, each in self._sources.items()
        }
        continuous = np.zeros((1, action.continuous), np.float32)
        discrete = np.zeros((1, len(action.branches)), np.int64)
        blank = Transition(fields, fields, continuous, discrete, np.zeros(1, np.float32))
        for name, each in self.reward.terms.items():
            if isinstance(each, FieldTerm) or each is term.action_size:
                try:
                    each(blank)
                except UserError as error:
                    raise UserError(f"The reward term {name}: {error}") from None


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


def shaper_for(
    spec: EnvSpec, reward: WeightedReward, discounts: Discounts | None = None
) -> RewardShaper:
    is_plain = type(reward) is WeightedReward and reward.terms == {"env": term.env}
    if is_plain and reward.weights["env"] == 1 and not reward.schedules:
        return OwnReward(reward)
    return ShapedReward(spec, reward, discounts)
