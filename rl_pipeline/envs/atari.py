"""The target of `env=atari`, on ale-py's native vector env."""

from typing import Any

import gymnasium
import numpy as np

from rl_pipeline.config.env_schema import AtariSettings
from rl_pipeline.config.errors import UserError, missing_extra, suggest
from rl_pipeline.envs.contract import Actions, Decisions, Endings, Outcome, Picture, Step
from rl_pipeline.envs.gym.descriptions import describe_spaces
from rl_pipeline.envs.gym.spaces import Spaces
from rl_pipeline.envs.host import Host

FRAME_SKIP = 4
FRAME_RATE = 60
SCREEN: dict[str, Any] = {"img_height": 210, "img_width": 160, "grayscale": False}
ATARI_ENTRY_POINT = "ale_py.env:AtariEnv"


class AtariEnv:
    """Copies of an Atari game, as an `Env`. Clipping rewards is the `reward` group's job."""

    steps_per_second = FRAME_RATE / FRAME_SKIP

    def __init__(
        self, copies: int, render: bool = False, host: Host | None = None, **settings: Any
    ) -> None:
        try:
            from ale_py.vector_env import AtariVectorEnv
        except ImportError:
            raise missing_extra("env=atari", "atari") from None

        checked = AtariSettings(**settings)
        self.copies = 1 if render else copies
        arguments: dict[str, Any] = _game_of(checked.env_id) | {
            "num_envs": self.copies,
            "num_threads": min((host or Host()).threads, self.copies),
            "autoreset_mode": "SameStep",
            "frameskip": FRAME_SKIP,
            "stack_num": 1,
            "noop_max": checked.noop_max,
            "use_fire_reset": checked.fire_reset,
            "reward_clipping": False,
        }
        self._games: Any = AtariVectorEnv(**arguments)
        # The vector env cannot draw, so a twin plays the same game in colour.
        self._twin: Any = AtariVectorEnv(**arguments, **SCREEN) if render else None
        self._picture: Picture | None = None
        stacked: Any = self._games.single_observation_space
        frame = gymnasium.spaces.Box(0, 255, stacked.shape[1:], dtype=np.uint8)
        described = describe_spaces(frame, self._games.single_action_space, max_entities=0)
        self.spec = Spaces(described).spec
        self._ends_with_a_life = checked.episodic_life
        self._agents = np.arange(self.copies)
        self._scores = np.zeros(self.copies)
        self._lengths = np.zeros(self.copies)

    def reset(self, seed: int) -> Step:
        seeds = (np.random.SeedSequence(seed).generate_state(self.copies) >> 1).astype(np.int64)
        frames, info = self._games.reset(seed=seeds)
        if self._twin is not None:
            self._picture = self._twin.reset(seed=seeds)[0][0, 0]
        self._lives = info["lives"]
        self._scores[:] = self._lengths[:] = 0
        reward = np.zeros(self.copies, np.float32)
        return Step(Decisions(self._agents, {"observation": frames[:, 0]}, reward))

    def step(self, actions: Actions) -> Step:
        pressed = np.ascontiguousarray(actions.discrete[:, 0])
        frames, points, terminated, truncated, info = self._games.step(pressed)
        if self._twin is not None:
            self._picture = self._twin.step(pressed)[0][0, 0]
        self._scores += points
        self._lengths += 1
        is_over = terminated | truncated
        died = ~is_over & (info["lives"] < self._lives) & self._ends_with_a_life
        self._lives = info["lives"]
        reward = points.astype(np.float32)
        ends = is_over | died
        decisions = Decisions(self._agents, {"observation": frames[:, 0]}, reward * ~ends)
        if not ends.any():
            return Step(decisions)

        final = np.where(is_over[:, None, None, None], info.get("final_obs", frames), frames)
        cut_off = truncated & ~terminated
        endings = Endings(
            self._agents[ends], {"observation": final[ends, 0]}, reward[ends], cut_off[ends]
        )
        outcomes = [
            Outcome(agent, float(self._scores[agent]), {"length": float(self._lengths[agent])})
            for agent in self._agents[is_over].tolist()
        ]
        self._scores[is_over] = self._lengths[is_over] = 0
        return Step(decisions, endings, outcomes)

    def render(self) -> Picture | None:
        return self._picture

    def close(self) -> None:
        self._games = self._twin = None  # their threads end when they are collected


def _game_of(env_id: str) -> dict[str, Any]:
    """The game, and what its id says about sticky actions."""
    games = {
        name: registration.kwargs
        for name, registration in gymnasium.registry.items()
        if registration.entry_point == ATARI_ENTRY_POINT
        # Ids such as Pong-v4 skip a random number of frames, which the vector env cannot.
        and isinstance(registration.kwargs.get("frameskip"), int)
    }
    if env_id not in games:
        is_spelt_out = "/" in env_id or "NoFrameskip" in env_id
        likely = env_id if is_spelt_out else f"ALE/{env_id.partition('-')[0]}-v5"
        raise UserError(
            f"env.env_id={env_id} is not an Atari game as GameNoFrameskip-v4 or ALE/Game-v5."
            f" {suggest(likely, games)}"
        )
    keys = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
    return {key: games[env_id][key] for key in keys}
