"""A stand-in scene with any mix of sensors and actions, for networks that ML-Agents trains too.

It is played by unity_player.py's client. Run as a program, it takes that program's flags.
"""

import numpy as np
import unity_player
from builds import Build
from unity_player import BALL, floats, pngs, record

EPISODE_STEPS = 4
IMAGE = {"dimension_properties": [1, 2, 2]}


def draw_sensors(rng, sensors, target, side):
    """Each sensor's values, channels first, as they show a target in [-1, 1] or hide it (None)."""
    shown = 0.0 if target is None else target
    values = []
    for kind in sensors:
        if kind == "vector":  # far from the unit scale, so that its normaliser matters
            values.append(np.float32([3 + 2 * shown, rng.normal(0, 0.3), target is None]))
        elif kind == "noise":
            values.append(np.float32(rng.normal(0, 0.3, 2)))
        elif kind == "buffer":
            sizes = rng.choice([0, 0.01, 1], (6, 1))  # padding, nearly so, and a plain entity
            values.append(np.float32(sizes * rng.normal(shown, 0.3, (6, 5))))
        elif kind == "goal":
            values.append(np.float32([shown > 0, shown < 0]))
        else:  # a bright column, on an image that is not square
            image = rng.integers(30, size=(3, side, side + 8))
            column = int((shown + 1) / 2 * (side + 3))
            image[0, :, column : column + 4] = 255
            values.append(np.uint8(image) if kind == "camera" else np.float32(image / 255))
    return values


def as_observation(kind, values):
    if kind == "camera":
        return pngs(values.transpose(1, 2, 0), shape=values.shape, name="Camera", **IMAGE)
    if kind == "grid":
        return floats(values, name="Grid", **IMAGE)
    if kind == "goal":
        return floats(values, dimension_properties=[1], observation_type=1)
    return floats(values, dimension_properties=[4, 1] if kind == "buffer" else [1])


def aim_scene(game, sensors=("vector",), continuous=2, branches=(), recall=False, side=20, pay=1):
    """Paid for pushing as hard as a target says, and for choosing its sign.

    The last choice of each branch is masked. With `recall`, the target is shown only on an
    episode's first step. A perfect episode scores `pay`.
    """
    rng = np.random.default_rng(game.seed)
    game.specs = {BALL: (continuous, list(branches))}
    mask = [choice == size - 1 for size in branches for choice in range(size)]
    agents = range(16)

    def seen(agent, target, **more):
        values = draw_sensors(rng, sensors, target, side)
        return record(agent, *map(as_observation, sensors, values), action_mask=mask, **more)

    def reward(action, target):
        pushes = np.array(action.continuous_actions)
        choices = np.array(action.discrete_actions)
        assert not any(choices == np.array(branches) - 1)
        merits = [*(1 - abs(pushes - 0.7 * target)), *(choices == (target > 0))]
        return pay * np.mean(merits) / EPISODE_STEPS

    ended = []
    while True:
        targets = rng.choice([-1, 1], len(agents)) * rng.uniform(0.3, 1, len(agents))
        rewards = [0.0] * len(agents)
        for step in range(EPISODE_STEPS):
            shown = [None] * len(agents) if recall and step else targets
            deciding = [seen(agent, shown[agent], reward=rewards[agent]) for agent in agents]
            actions = yield {BALL: ended + deciding}
            ended = []
            rewards = list(map(reward, actions[BALL], targets))
        ended = [seen(agent, None, reward=rewards[agent], done=True) for agent in agents]


def aim_build(folder="build", **options):
    """Package 4.0.1 sends uncompressed images in the layout that mlagents-learn takes them for."""
    return Build("aim", folder, __file__, **{"package": "4.0.1"} | options)


if __name__ == "__main__":
    unity_player.aim_scene = aim_scene
    unity_player.main()
