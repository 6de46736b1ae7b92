"""The benchmark's tasks. They were fixed before any trainer played them, and must stay so.

A target is 80% of the way from random play to the best known play. The exceptions are CartPole's
own threshold, the 90% wins of a first project, a Reacher that beats keeping still (about -12), and
a Hopper that hops.
"""

from collections.abc import Callable
from typing import NamedTuple

import games
import gymnasium

BUDGET = 500_000  # steps, which is mlagents-learn's default


class Task(NamedTuple):
    game: Callable[[], gymnasium.Env]
    agents: int
    target: float  # for the mean score of the latest episodes in training
    episodes: int  # how many of those
    like: str  # the Unity example whose official PPO and SAC files suit it
    is_held_back: bool = False  # from all tuning


TASKS = {
    "basic": Task(games.Basic, 1, 0.75, 50, "Basic"),
    "balance": Task(games.balance, 12, 195, 24, "3DBall"),
    "roller": Task(games.Roller, 16, 0.9, 200, "3DBall"),
    "reacher": Task(games.reacher, 20, -7, 40, "3DBall"),
    "grid": Task(games.grid, 9, 0.76, 100, "GridWorld"),
    "hallway": Task(games.Hallway, 16, 0.6, 200, "Hallway"),
    "push": Task(games.Push, 32, 3.75, 100, "PushBlock", is_held_back=True),
    "rays": Task(games.Forage, 20, 13.2, 40, "FoodCollector", is_held_back=True),
    "walker": Task(games.walker, 10, 1000, 20, "Walker", is_held_back=True),
}
