"""The envs of flawed_envs.py as Unity scenes. As a program, it takes unity_player.py's flags."""

import time

import flawed_envs
import numpy as np
import unity_player
from builds import Build
from flawed_envs import Flaw
from gymnasium import spaces
from unity_player import BALL, floats, pngs, record

UNITY = "env=unity env.evaluator_env_num=0 max_env_step=30_000"
# With the options of each one's build.
SCENES = {
    "a sound scene": (Flaw(None, UNITY), {}),
    "a black camera": (
        Flaw("constant_observation", f"{UNITY} max_env_step=12_000"),
        {"camera": "black"},
    ),
    "world coordinates": (
        Flaw("unscaled_observation", f"{UNITY} model.obs_norm=false", 1.5),
        {"flaw": "huge"},
    ),
    "no max step": (
        Flaw("endless_episodes", f"{UNITY} max_env_step=12_000"),
        {"flaw": "endless", "agents": 2},
    ),
    "a slow scene": (
        Flaw("slow_game", f"{UNITY} max_env_step=2000 algo.collect.n_sample=500"),
        {"agents": 4, "delay": 0.01},
    ),
}


def env_scene(game, name="Reach", agents=8, camera=None, delay=0, **arguments):
    """`camera` is "lit" or "black". Each part of the observation is a sensor of its own."""
    envs = [getattr(flawed_envs, name)(**arguments) for _ in range(agents)]
    is_continuous = isinstance(envs[0].action_space, spaces.Box)
    space = envs[0].action_space
    game.specs = {BALL: (space.shape[0], []) if is_continuous else (0, [int(space.n)])}

    def sensors(seen):
        parts = seen if isinstance(seen, dict) else {"vector": seen}
        shown = [floats(part, name=f"{key.title()}Sensor") for key, part in parts.items()]
        if camera:
            picture = np.zeros((20, 20, 3))
            for channel, place in enumerate(parts.values() if camera == "lit" else ()):
                column, row = np.int64(9 + 4 * place)
                picture[row : row + 2, column : column + 2, channel] = 255
            layout = {"shape": [3, 20, 20], "dimension_properties": [1, 2, 2]}
            shown.append(pngs(picture, name="CameraSensor", **layout))
        return shown

    records = [
        record(agent, *sensors(env.reset(seed=game.seed + agent)[0]))
        for agent, env in enumerate(envs)
    ]
    while True:
        time.sleep(delay)
        actions = yield {BALL: records}
        ended, records = [], []
        for agent, (env, action) in enumerate(zip(envs, actions[BALL], strict=True)):
            chosen = np.array(action.continuous_actions or action.discrete_actions[0])
            seen, reward, is_terminal, is_cut_off, _ = env.step(chosen)
            if is_terminal or is_cut_off:
                ending = {"done": True, "max_step_reached": not is_terminal}
                ended.append(record(agent, *sensors(seen), reward=reward, **ending))
                seen, reward = env.reset()[0], 0
            records.append(record(agent, *sensors(seen), reward=reward))
        records = ended + records


def env_build(folder="build", **options):
    return Build("env", folder, __file__, **options)


if __name__ == "__main__":
    unity_player.env_scene = env_scene
    unity_player.main()
