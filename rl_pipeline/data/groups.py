"""A rollout that also knows who was in a group with whom, and when."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.data.links import NO_ROW
from rl_pipeline.data.rollout import Bootstrap, Floats, Rollout, Rows
from rl_pipeline.envs.contract import Agents, Decisions, Endings, EnvSpec
from rl_pipeline.models.policy import Choice

NO_GROUP = 0
STILL_OPEN = np.iinfo(np.int64).max


class GroupSteps(NamedTuple):
    """The rows of a rollout, as their groups lived them."""

    mates: Rows  # [rows, most mates] the other members' latest rows, padded with NO_ROW
    reward: Floats  # [rows] every member's own reward, and the group's reward once
    next_row: Rows  # [rows] the agent's next row or, if it has left, that of a member who stays


class GroupRollout(Rollout):
    """A `Rollout` whose rows also have a group and a span of time.

    A clock ticks at each batch of endings and at each batch of decisions. A row lasts from its
    `tick` `until` its reward arrives.
    """

    saved = (*Rollout.saved, "_clock")

    def __init__(
        self,
        spec: EnvSpec,
        capacity: int,
        memory_size: int = 0,
        bootstrap: Bootstrap | None = None,
    ) -> None:
        super().__init__(spec, capacity, memory_size, bootstrap)
        self.columns |= {
            "group": np.zeros(capacity, np.int64),
            "tick": np.zeros(capacity, np.int64),
            "until": np.zeros(capacity, np.int64),
            "group_reward": np.zeros(capacity, np.float32),
            "has_left": np.zeros(capacity, np.bool_),  # its episode ended, and was not cut off
        }
        self._clock = 0

    def add(self, decisions: Decisions, choice: Choice, memory: Floats | None) -> None:
        first = self.size
        super().add(decisions, choice, memory)
        self._start_rows(first, NO_GROUP if decisions.group is None else decisions.group)

    def give_reward(self, batch: Decisions | Endings) -> None:
        self._clock += 1
        rows = self._latest_row[batch.agents]
        has_acted = rows != NO_ROW
        rows = rows[has_acted]
        self.columns["until"][rows] = self._clock
        if batch.group_reward is not None:
            self.columns["group_reward"][rows] = batch.group_reward[has_acted]
        if isinstance(batch, Endings):
            self.columns["has_left"][rows] = ~batch.cut_off[has_acted]
        super().give_reward(batch)

    def drop(self, agents: Agents | None) -> None:
        rows = self._latest_row.values if agents is None else self._latest_row[agents]
        rows = rows[rows != NO_ROW]
        until = self.columns["until"]
        until[rows] = np.minimum(until[rows], self._clock + 1)
        super().drop(agents)

    def group_steps(self) -> GroupSteps:
        spans = self._spans()
        rows = spans.rows
        mates = _mates(spans)
        steps = GroupSteps(
            np.full((self.size, mates.shape[1]), NO_ROW),
            self["reward"].copy(),
            self["next_row"].copy(),
        )
        steps.mates[rows] = np.where(mates == NO_ROW, NO_ROW, rows[mates])

        complete = self["complete"][rows]
        group_reward = self["group_reward"][rows]
        successor = _successors(spans, self["has_left"][rows])
        last, shared = _run_on(spans, successor, complete, group_reward)
        own = (self["reward"][rows] - group_reward) * complete
        steps.reward[rows] = shared + _arrived(spans, own, spans.start, spans.stop[last])
        # A successor that is left over still waits for its reward, and lends only its value.
        following = np.where(
            successor[last] == NO_ROW, self["next_row"][rows[last]], rows[successor[last]]
        )
        steps.next_row[rows] = following
        return steps

    def _spans(self) -> "_Spans":
        rows = np.argsort(self["group"], kind="stable")
        rows = rows[self["group"][rows] != NO_GROUP]
        never = self._clock + 2
        offset = np.unique(self["group"][rows], return_inverse=True)[1] * (never + 1)
        return _Spans(
            rows, offset + self["tick"][rows], offset + self["until"][rows].clip(max=never)
        )

    def _bootstrap(
        self, last: Decisions | Endings, memory: Floats | None, chosen: NDArray[np.bool_]
    ) -> None:
        first = self.size
        groups = self.columns["group"][self._latest_row[last.agents[chosen]]]
        super()._bootstrap(last, memory, chosen)
        self._start_rows(first, groups)

    def _keep_endings(
        self, endings: Endings, memory: Floats | None, has_no_future: NDArray[np.bool_]
    ) -> None:
        first = self.size
        super()._keep_endings(endings, memory, has_no_future)
        self._start_rows(first, NO_GROUP)  # so that they are nobody's mates

    def _start_rows(self, first: int, groups: NDArray[np.int64] | int) -> None:
        rows = slice(first, self.size)
        self.columns["group"][rows] = groups
        self.columns["tick"][rows] = self._clock
        self.columns["until"][rows] = STILL_OPEN
        self.columns["group_reward"][rows] = 0
        self.columns["has_left"][rows] = False


class _Spans(NamedTuple):
    """The N rows that are in groups, in order of `start`. The functions below number them so.

    The groups are laid end to end on one line of time, so that rows of two groups never overlap.
    """

    rows: Rows
    start: NDArray[np.int64]
    stop: NDArray[np.int64]


def _mates(spans: _Spans) -> Rows:
    """[N, most mates] for each span, the others that are under way when it starts."""
    count = len(spans.rows)
    first = np.searchsorted(spans.start, spans.start)
    witnessed = np.searchsorted(spans.start, spans.stop) - first  # starts, its own among them
    mate = np.repeat(np.arange(count), witnessed)
    owner = first[mate] + _places_in_runs(witnessed)
    pairs = np.flatnonzero(owner != mate)
    pairs = pairs[np.argsort(owner[pairs], kind="stable")]
    counts = np.bincount(owner[pairs], minlength=count)
    mates = np.full((count, counts.max(initial=0)), NO_ROW)
    mates[owner[pairs], _places_in_runs(counts)] = mate[pairs]
    return mates


def _places_in_runs(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """[0, 1, 0, 1, 2] for the lengths [2, 3]."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def _successors(spans: _Spans, has_left: NDArray[np.bool_]) -> Rows:
    """[N] for the last span of each member who left early, the one that outlasts it the longest.

    A span that starts only after it has ended may be of the group's next episode, so is not chosen.
    """
    # Of two that end together, one that was only cut off still has a future.
    end = 2 * spans.stop + ~has_left
    is_longest_so_far = end == np.maximum.accumulate(end)
    longest = np.maximum.accumulate(np.arange(len(end)) * is_longest_so_far)
    candidate = longest[np.searchsorted(spans.start, spans.stop) - 1]
    return np.where(has_left & (end[candidate] > end), candidate, NO_ROW)


def _run_on(
    spans: _Spans, successor: Rows, complete: NDArray[np.bool_], group_reward: Floats
) -> tuple[Rows, Floats]:
    """Each span's last complete successor, or itself, and the group's reward until then."""
    last = np.arange(len(successor))
    shared = group_reward.copy()
    can_run_on = (successor != NO_ROW) & complete[successor]
    while len(moving := np.flatnonzero(can_run_on[last])):
        leaver = last[moving]
        stayer = last[moving] = successor[leaver]
        # One who had already decided was also given all that the leaver got for its last step.
        counted_twice = group_reward[leaver] * (spans.start[stayer] <= spans.start[leaver])
        shared[moving] += group_reward[stayer] - counted_twice
    return last, shared


def _arrived(
    spans: _Spans, reward: Floats, after: NDArray[np.int64], until: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The sum of the rewards that arrive in each stretch of time, as their spans stop."""
    order = np.argsort(spans.stop, kind="stable")
    so_far = np.concatenate([[0.0], reward[order].cumsum(dtype=np.float64)])
    before, by_then = np.searchsorted(spans.stop[order], [after, until], side="right")
    return so_far[by_then] - so_far[before]
