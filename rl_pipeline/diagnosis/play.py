"""A record of the steps that a policy has played: their rewards, actions and endings."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.data.links import returns_so_far
from rl_pipeline.data.rollout import Floats, Rollout, Rows
from rl_pipeline.envs.agent_table import AgentTable
from rl_pipeline.training.collector import Collected
from rl_pipeline.utils.state import Stateful

WINDOW = 50_000  # steps that are kept from the start, and from the present
MOST_INPUTS = 256  # numbers in an observation that is kept for regressions
INPUT_STEPS = 16_384  # for which it is kept


class Steps(NamedTuple):
    """N complete steps. Each agent's are in order of time."""

    agent: Rows
    reward: Floats  # as it is learnt from, after shaping
    age: Floats  # its place in its episode, counted from 1
    total: Floats  # the episode's reward so far
    is_last: NDArray[np.bool_]
    is_terminal: NDArray[np.bool_]  # the last, and not for a time limit
    continuous: Floats  # [N, size] as sampled, before clipping
    discrete: Rows  # [N, branches]

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    @property
    def size(self) -> int:
        return len(self.reward)

    def where(self, chosen: NDArray[Any] | slice) -> Self:
        columns: list[Any] = [column[chosen] for column in self]
        return type(self)(*columns)

    def by_agent(self) -> tuple[Rows, NDArray[np.bool_]]:
        """An order that keeps each agent's steps together, and whether each leads to the next."""
        order = np.argsort(self.agent, kind="stable")
        agent, age = self.agent[order], self.age[order]
        return order, np.append((agent[1:] == agent[:-1]) & (age[1:] > 1), False)

    def pairs(self) -> tuple[Self, Self]:
        """The steps whose episode goes on, and the step that follows each."""
        order, goes_on = self.by_agent()
        return self.where(order[goes_on]), self.where(order[np.roll(goes_on, 1)])

    @property
    def episodes(self) -> Self:
        """Each one's last step, whose `age` is its length and whose `total` is its reward."""
        return self.where(self.is_last)


class PlayRecord(Stateful):
    """Counts over all of a policy's steps, with its first and its latest steps in full."""

    saved: ClassVar[tuple[str, ...]] = (
        *("steps", "episodes", "terminations", "shortest_episode", "longest_episode"),
        *("usual_reward", "better_rewards", "worse_rewards"),
    )

    def __init__(self) -> None:
        self.steps = 0
        self.episodes = 0
        self.terminations = 0
        self.shortest_episode = 0  # these two are of those that have ended
        self.longest_episode = 0
        self.greatest_age = 0  # of any episode, ended or not
        self.usual_reward = 0.0  # the commonest in the first rollout, such as a cost of living
        self.better_rewards = 0  # steps that paid more than that
        self.worse_rewards = 0
        self.kept_steps = 0  # since training was started or resumed, as are all of those below
        self.reward_terms: dict[str, float] = defaultdict(float)  # sums
        self._first: list[Steps] = []
        self._latest: deque[Steps] = deque()
        self._latest_size = 0
        self._inputs: list[Floats] = []
        self._age = AgentTable(np.float64)
        self._total = AgentTable(np.float64)

    @property
    def reward_varies(self) -> bool:
        return bool(self.better_rewards or self.worse_rewards)

    @property
    def first(self) -> Steps:
        """There must be some `kept_steps`."""
        return Steps.joined(self._first)

    @property
    def latest(self) -> Steps:
        return Steps.joined(self._latest)

    @property
    def inputs(self) -> Floats | None:
        """[N, inputs] what the policy saw in the first N of `first`, unless that is too large."""
        return np.concatenate(self._inputs) if self._inputs else None

    def add(self, collected: Collected) -> Steps:
        """Returns the rollout's steps."""
        rollout: Rollout = collected.experience
        rows = rollout.complete_rows()
        steps = self._steps_in(rollout, rows)
        self._count(steps)
        for name, total in collected.reward_terms.items():
            share = steps.size / collected.steps  # the rest were other processes'
            self.reward_terms[name] += share * total

        if self.kept_steps < INPUT_STEPS:
            self._keep_inputs(rollout, rows[: INPUT_STEPS - self.kept_steps])
        if self.kept_steps < WINDOW:
            self._first.append(steps)
        self.kept_steps += steps.size
        self._latest.append(steps)
        self._latest_size += steps.size
        while self._latest_size - self._latest[0].size >= WINDOW:
            self._latest_size -= self._latest.popleft().size
        return steps

    def _steps_in(self, rollout: Rollout, rows: Rows) -> Steps:
        def column(name: str) -> NDArray[Any]:
            return rollout.columns[name].take(rows, axis=0)

        agent = column("agent")
        reward = column("reward")
        is_first = column("is_first")
        self._age.make_room(agent)
        self._total.make_room(agent)
        is_last, is_terminal = rollout.last_steps()
        return Steps(
            agent,
            reward,
            returns_so_far(np.ones_like(reward), agent, is_first, self._age.values, 1.0),
            returns_so_far(reward, agent, is_first, self._total.values, 1.0),
            is_last[rows],
            is_terminal[rows],
            column("continuous"),
            column("discrete"),
        )

    def _count(self, steps: Steps) -> None:
        if not self.steps:
            values, counts = np.unique(steps.reward, return_counts=True)
            self.usual_reward = float(values[counts.argmax()])
        self.steps += steps.size
        self.better_rewards += int(np.count_nonzero(steps.reward > self.usual_reward))
        self.worse_rewards += int(np.count_nonzero(steps.reward < self.usual_reward))
        self.greatest_age = max(self.greatest_age, int(steps.age.max()))

        lengths = steps.age[steps.is_last]
        if len(lengths):
            shortest = int(lengths.min())
            self.shortest_episode = min(self.shortest_episode or shortest, shortest)
            self.longest_episode = max(self.longest_episode, int(lengths.max()))
            self.episodes += len(lengths)
            self.terminations += int(np.count_nonzero(steps.is_terminal))

    def _keep_inputs(self, rollout: Rollout, rows: Rows) -> None:
        parts = rollout.observations.values()
        if 0 < sum(part[0].size for part in parts) <= MOST_INPUTS:
            flat = [part[rows].reshape(len(rows), -1) for part in parts]
            self._inputs.append(np.concatenate(flat, axis=1, dtype=np.float32))
