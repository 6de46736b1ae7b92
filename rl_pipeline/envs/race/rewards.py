"""The race's reward terms. They read only named fields, so they suit any game that has them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rl_pipeline.envs.rewards.term import FunctionTerm, Transition, reads


def _increase(field: str) -> FunctionTerm:
    return reads(field)(lambda transition: transition.after[field] - transition.before[field])


checkpoint = _increase("last_checkpoint_index")
completion = _increase("reached_final_checkpoint")
fall = _increase("falls")
place = _increase("rivals_beaten")
time = _increase("current_time")
_health_gained = _increase("agent_health_normalized")
_items_gained = _increase("inventory_item_count")


@reads("agent_position", "target_position")
def progress(transition: Transition) -> NDArray[Any]:
    """Metres gained toward the checkpoint that was the target.

    After a fall the racer's next decision is at its respawn point, so the ground it lost counts
    against it. Were that free, it would pay to drive into the water and earn the same ground again.
    """
    to_target = transition.before["target_position"]
    moved = transition.after["agent_position"] - transition.before["agent_position"]
    remaining = to_target - moved[:, ::2]  # (x, y, z) to (x, z)
    return np.hypot(*to_target.T) - np.hypot(*remaining.T)


@reads("route_distance")
def route(transition: Transition) -> NDArray[Any]:
    """Unlike `progress`, it pays for a detour that leads away from the target."""
    return transition.before["route_distance"] - transition.after["route_distance"]


@reads("agent_health_normalized", "falls")
def health(transition: Transition) -> NDArray[Any]:
    """The health that comes with respawning is no gain, or it would pay to die."""
    change = _health_gained(transition)
    return np.where(fall(transition) > 0, np.minimum(change, 0), change)


@reads("inventory_item_count")
def item_use(transition: Transition) -> NDArray[Any]:
    if transition.discrete.shape[1] < 2:  # the game uses them by itself
        return np.maximum(-_items_gained(transition), 0)
    return transition.discrete[:, 1] * (transition.before["inventory_item_count"] > 0)


@reads("inventory_item_count")
def item_pickup(transition: Transition) -> NDArray[Any]:
    return np.maximum(_items_gained(transition) + item_use(transition), 0)
