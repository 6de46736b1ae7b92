"""A task as a Unity build. The game itself counts the steps and the seconds, so no trainer does.

It is played by unity_player.py's client. Run as a program, it takes that program's flags.
"""

import sys
import time
from collections import deque
from collections.abc import Generator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from tasks import TASKS

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

import unity_player
from unity_player import BALL, record


def task_scene(
    game: unity_player.Game, task: str, budget: int, step_seconds: float = 0.0
) -> Generator[Any, Any]:
    """Notes when the target is reached, and when the budget is spent."""
    make, agents, target, episodes, *_ = TASKS[task]
    envs = [make() for _ in range(agents)]
    game.specs = {BALL: _action_spec(envs[0].action_space)}
    seeds = np.random.SeedSequence(game.seed).generate_state(agents).tolist()
    records = [record(n, env.reset(seed=seeds[n])[0]) for n, env in enumerate(envs)]
    totals = [0.0] * agents
    latest: deque[float] = deque(maxlen=episodes)
    has_arrived = False
    steps = 0
    waited = 0.0
    busy = 0.0
    while True:
        sent = time.perf_counter()
        actions = yield {BALL: records}
        answered = time.perf_counter()
        waited += answered - sent if steps else 0  # the first answer waits for the trainer to start
        steps += agents
        ended = []
        deciding = []
        for agent, (env, action) in enumerate(zip(envs, actions[BALL], strict=True)):
            seen, reward, is_over, is_late, _ = env.step(_as_action(action, env.action_space))
            totals[agent] += reward
            if is_over or is_late:
                cut_off = not is_over
                ended.append(
                    record(agent, seen, reward=reward, done=True, max_step_reached=cut_off)
                )
                latest.append(totals[agent])
                totals[agent] = reward = 0.0
                seen, _ = env.reset()
            deciding.append(record(agent, seen, reward=reward))
        records = ended + deciding
        if step_seconds:
            time.sleep(max(answered + step_seconds - time.perf_counter(), 0))
        busy += time.perf_counter() - answered

        counts = {"steps": steps, "waited": waited, "busy": busy}
        if ended and not has_arrived and len(latest) == episodes and fmean(latest) >= target:
            has_arrived = True
            game.note(event="arrived", **counts)
        if steps - agents < budget <= steps:
            game.note(event="spent", score=fmean(latest or totals), **counts)


def _action_spec(space: Space) -> tuple[int, list[int]]:
    parts = space.spaces if isinstance(space, spaces.Tuple) else [space]
    continuous = sum(each.shape[0] for each in parts if isinstance(each, spaces.Box))
    return continuous, [int(each.n) for each in parts if isinstance(each, spaces.Discrete)]


def _as_action(action: Any, space: Space) -> Any:
    if isinstance(space, spaces.Tuple):
        return tuple(_as_action(action, each) for each in space.spaces)
    if isinstance(space, spaces.Discrete):
        return action.discrete_actions[0]
    return np.clip(np.float32(action.continuous_actions), -1, 1)


if __name__ == "__main__":
    unity_player.task_scene = task_scene
    unity_player.main()
