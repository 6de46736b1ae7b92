"""Scripted opponents for PettingZoo's board games, and playing a saved run against them.

Each is given the board as [rows, columns, 2], with its own pieces in the first plane.
"""

import random
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pettingzoo

import rl_pipeline

Opponent = Callable[[Any, list[int]], int]  # from the board and the legal moves
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
# The cells of each of Connect Four's 69 lines, on a board of 6 rows and 7 columns.
_FOURS = np.array(
    [
        [7 * (row + k * down) + column + k * right for k in range(4)]
        for row, column in np.ndindex(6, 7)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + 3 * down < 6 and 0 <= column + 3 * right < 7
    ]
)


def at_random(board: Any, legal: list[int]) -> int:
    return random.choice(legal)


def perfect_tictactoe(board: Any, legal: list[int]) -> int:
    """Any of the moves that are best by minimax."""
    cells = tuple((board[..., 0] - board[..., 1]).ravel().tolist())
    assert legal == [move for move in range(9) if not cells[move]]
    values = {move: -_value(_after(cells, move)) for move in legal}
    return random.choice([move for move in legal if values[move] == max(values.values())])


def _after(cells: tuple[int, ...], move: int) -> tuple[int, ...]:
    """As the other player then sees it."""
    return tuple(-1 if place == move else -cell for place, cell in enumerate(cells))


@cache
def _value(cells: tuple[int, ...]) -> int:
    """For the player who is to move, whose pieces are 1."""
    if any(all(cells[place] == -1 for place in line) for line in LINES):
        return -1
    return max((-_value(_after(cells, move)) for move in range(9) if not cells[move]), default=0)


def lookahead_connect_four(board: Any, legal: list[int]) -> int:
    """It wins if it can, or else blocks a win, or else moves at random."""
    filled = board.any(axis=2)
    for plane in (0, 1):
        for column in legal:
            pieces = board[..., plane].astype(bool)
            pieces[np.flatnonzero(~filled[:, column])[-1], column] = True
            if _has_four(pieces):
                return column
    return random.choice(legal)


def _has_four(pieces: Any) -> bool:
    return bool(pieces.ravel()[_FOURS].all(axis=1).any())


def play(run: Any, env_id: str, opponent: Opponent, side: int, games: int) -> Counter[int]:
    """How often the run's best policy got each reward: 1, 0 or -1. Side 0 moves first."""
    policy = rl_pipeline.load_policy(run)
    env = pettingzoo.make("aec", env_id)
    random.seed(side)
    rewards: Counter[int] = Counter()
    for game in range(games):
        env.reset(seed=game)
        policy.reset()
        ours = env.possible_agents[side]
        for agent in env.agent_iter():
            observation, reward, is_over, _, _ = env.last()
            if is_over:
                rewards[reward] += agent == ours
                env.step(None)
            elif agent == ours:
                env.step(policy.act(observation))
            else:
                legal = np.flatnonzero(observation["action_mask"]).tolist()
                env.step(opponent(observation["observation"], legal))
    return rewards
