"""The rollout's links: making them, and passing along them for advantages and returns.

The signatures make Numba compile these before timing starts.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.utils.compiling import jit

NO_ROW = -1


@jit("f4[::1](f4[::1], f4[::1], i8[::1], b1[::1], f4[::1], f8, f8)")
def generalised_advantages(
    reward: NDArray[np.float32],
    value: NDArray[np.float32],
    next_row: NDArray[np.int64],
    complete: NDArray[np.bool_],
    trace: NDArray[np.float32],
    discount: float,
    gae_lambda: float,
) -> NDArray[np.float32]:
    """GAE (Schulman et al., 2016). All arrays are [rows], and links point forward.

        delta = r + discount * V(next) - V
        A     = delta + discount * lambda * trace(next) * A(next)

    After a true ending there is no next row, and V(next) = A(next) = 0. A row that is not complete
    only lends its value: its A is 0. That is how a cut-off episode is bootstrapped.

    A trace is 1, or less for an action that is now less likely (V-trace; Espeholt et al., 2018).
    """
    advantage = np.zeros_like(value)
    for row in range(len(value) - 1, -1, -1):
        if complete[row]:
            following = next_row[row]
            future = 0.0
            if following != NO_ROW:
                future = value[following] + gae_lambda * trace[following] * advantage[following]
            advantage[row] = reward[row] + discount * future - value[row]
    return advantage


@jit("f4[::1](f4[::1], i8[::1], b1[::1], f8[::1], f8)")
def returns_so_far(
    reward: NDArray[np.float32],
    agent: NDArray[np.int64],
    is_first: NDArray[np.bool_],
    running: NDArray[np.float64],
    discount: float,
) -> NDArray[np.float32]:
    """R = discount * R + r for each agent, from its episode's start, over steps in time order.

    `running` [agents] carries R from one rollout to the next, and is updated in place.
    """
    returns = np.empty_like(reward)
    for row in range(len(reward)):
        carried = 0.0 if is_first[row] else running[agent[row]]
        running[agent[row]] = discount * carried + reward[row]
        returns[row] = running[agent[row]]
    return returns


@jit("b1(i8[::1], i8, i8[::1], b1[::1], i8[::1], b1[::1], i8[::1], b1[::1])")
def link_rows(
    agents: NDArray[np.int64],
    first: int,
    latest_row: NDArray[np.int64],  # this and the next are by agent, and the rest by row
    mid_episode: NDArray[np.bool_],
    agent_of: NDArray[np.int64],
    is_first: NDArray[np.bool_],
    next_row: NDArray[np.int64],
    complete: NDArray[np.bool_],
) -> bool:
    """A new row for each agent, from `first` on. False, and none, if an agent has no entry yet."""
    for agent in agents:
        if not 0 <= agent < min(len(latest_row), len(mid_episode)):
            return False
    for index, agent in enumerate(agents):
        row = first + index
        agent_of[row] = agent
        is_first[row] = not mid_episode[agent]
        next_row[row] = NO_ROW
        complete[row] = False
        if latest_row[agent] != NO_ROW:
            next_row[latest_row[agent]] = row
        latest_row[agent] = row
        mid_episode[agent] = True
    return True


@jit("i8(i8[::1], f4[::1], i8[::1], f4[::1], b1[::1])")
def complete_rows(
    agents: NDArray[np.int64],
    earned: NDArray[np.float32],
    latest_row: NDArray[np.int64],
    reward: NDArray[np.float32],
    complete: NDArray[np.bool_],
) -> int:
    """Give each agent's latest row what it earned, and count the agents that have one."""
    count = 0
    for index, agent in enumerate(agents):
        if 0 <= agent < len(latest_row) and latest_row[agent] != NO_ROW:
            reward[latest_row[agent]] = earned[index]
            complete[latest_row[agent]] = True
            count += 1
    return count


def joined_links(tables: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """The links of several rollouts, for their rows laid end to end."""
    starts = np.cumsum([0, *map(len, tables)])
    moved = zip(tables, starts, strict=False)
    return np.concatenate([np.where(each == NO_ROW, NO_ROW, each + start) for each, start in moved])


def cut_into_sequences(next_step: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """[sequences, length] steps, padded with NO_ROW. `next_step` links each to its agent's next."""
    links = np.append(next_step, NO_ROW)  # so that NO_ROW, which is -1, leads to itself
    steps = np.setdiff1d(np.arange(len(next_step)), next_step)  # the first of each chain
    pieces = []
    while len(steps):
        piece = np.empty((len(steps), length), np.int64)
        for time in range(length):
            piece[:, time] = steps
            steps = links[steps]
        pieces.append(piece)
        steps = steps[steps != NO_ROW]
    return np.concatenate(pieces)
