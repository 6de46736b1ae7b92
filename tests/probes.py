"""Tiny envs whose true values and best actions are known. Use them as probes:NAME-v0."""

import os
import time
from typing import ClassVar

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces

from rl_pipeline.envs.contract import (
    ActionSpec,
    Decisions,
    Endings,
    EnvSpec,
    Outcome,
    PartSpec,
    Step,
)


class Probe(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init_subclass__(cls):
        if "<locals>" not in cls.__qualname__:
            gymnasium.register(f"{cls.__name__}-v0", cls, disable_env_checker=True)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.begin()
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        reward, terminated = self.play(action)
        return self.observe(), reward, terminated, False, self.info()

    def begin(self):
        self.sign = self.np_random.choice([-1.0, 1.0])

    def observe(self):
        return np.array([self.steps], np.float32)

    def info(self):
        return {}


class Constant(Probe):
    """The same reward on every step, for `length` steps or for ever."""

    def __init__(self, reward=1.0, length=None):
        self.reward, self.length = reward, length

    def play(self, action):
        return self.reward, self.steps == self.length


class Timeless(Constant):
    """Shows no clock, so a time limit must not be taken for an ending."""

    def observe(self):
        return np.zeros(1, np.float32)


class TwoRooms(Probe):
    """Starts in room 0 or 1, and any step leads to room 1. Only steps from room 1 pay."""

    def begin(self):
        self.room = int(self.np_random.integers(2))

    def observe(self):
        return np.array([self.room], np.float32)

    def play(self, action):
        reward, self.room = float(self.room), 1
        return reward, False


class Signal(Probe):
    """One step, paid for matching a sign. The observation needs normalising to be of use."""

    def observe(self):
        return np.array([1000 + self.sign], np.float32)

    def play(self, action):
        return float(action == (self.sign > 0)), True


class Aim(Signal):
    action_space = spaces.Box(10.0, 20.0, (1,))

    def play(self, action):
        return 1 - abs(float(action[0]) - (15 + 3 * self.sign)) / 5, True


class Branches(Signal):
    action_space = spaces.MultiDiscrete([3, 4], start=[1, 0])

    def play(self, action):
        return float(np.mean(action == ([3, 0] if self.sign > 0 else [1, 2]))), True


class Hybrid(Signal):
    action_space = spaces.Dict({"aim": Aim.action_space, "pick": spaces.Discrete(2)})

    def play(self, action):
        return (Aim.play(self, action["aim"])[0] + Signal.play(self, action["pick"])[0]) / 2, True


class OneAllowed(Probe):
    """1,000 actions, of which one is allowed. `where` is where the mask is kept."""

    action_space = spaces.Discrete(1000)

    def __init__(self, where="info", allowed=1, size=1000):
        self.where, self.count, self.size = where, allowed, size
        if where == "method":
            self.action_masks = self.mask
        if where == "observation":
            self.observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(1000)})

    def begin(self):
        self.allowed = int(self.np_random.integers(self.size))

    def mask(self):
        return (np.arange(self.size) == self.allowed).astype(np.int8) * self.count

    def observe(self):
        return {"action_mask": self.mask()} if self.where == "observation" else super().observe()

    def info(self):
        return {"action_mask": self.mask()} if self.where == "info" else {}

    def play(self, action):
        assert action == self.allowed
        self.begin()
        return 1.0, self.steps == 2


class Everything(Probe):
    observation_space = spaces.Dict(
        {
            "image": spaces.Box(0, 255, (4, 3, 3), np.uint8),
            "pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-1, 1, ())]),
            "switches": spaces.MultiBinary(2),
            "wheels": spaces.MultiDiscrete([2, 3]),
        }
    )
    action_space = spaces.Tuple(
        [
            spaces.Box(np.float32([0, -4]), np.float32([1, 8])),
            spaces.Dict({"gear": spaces.Discrete(3, start=5), "keys": spaces.MultiBinary(2)}),
        ]
    )

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample()

    def play(self, action):
        return float(action[0][0]), self.steps == 3


class ReusedBuffer(Constant):
    """Returns the same array every time, as hand-written envs often do."""

    def observe(self):
        self.buffer = getattr(self, "buffer", np.zeros(1, np.float32))
        self.buffer[0] = self.steps
        return self.buffer


class Faulty(Probe):
    """Works for `after` steps in all, and then goes wrong."""

    def __init__(self, fault, after=0):
        self.fault, self.left = fault, after

    def observe(self):
        is_nan = self.fault == "observation" and self.left < 0
        return np.array([np.nan if is_nan else self.steps], np.float32)

    def play(self, action):
        self.left -= 1
        if self.left < 0 and self.fault == "raise":
            raise ZeroDivisionError("the game broke")
        if self.left < 0 and self.fault == "die":
            os._exit(7)
        if self.left < 0 and self.fault == "kill":
            psutil.Process().kill()
        if self.left < 0 and self.fault == "hang":
            time.sleep(600)
        return np.inf if self.left < 0 and self.fault == "reward" else float(
            action
        ), self.steps == 3


class Single(Signal):
    """Refuses to exist twice."""

    alive: ClassVar[list] = []

    def __init__(self):
        assert not self.alive
        self.alive.append(self)

    def close(self):
        self.alive.clear()


class BrokenCamera(Signal):
    metadata: ClassVar[dict] = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        raise OSError("no graphics card")


class GlobalDice(Signal):
    def begin(self):
        self.sign = np.random.choice([-1.0, 1.0])

    def play(self, action):
        return np.random.rand(), True


class Fenced(Timeless):
    """Of its two choices, the second is always forbidden."""

    action_space = spaces.Discrete(2)

    def info(self):
        return {"action_mask": [True, False]}


class Recall(Probe):
    """A sign and a colour are shown once, and must be given back a few blank steps later.

    The fourth colour would always pay, and is masked. With no memory, 5/12 is the best score.
    """

    observation_space = spaces.Box(-1, 1, (5,))
    action_space = spaces.Dict({"aim": spaces.Box(-1, 1, (1,)), "pick": spaces.Discrete(4)})

    def begin(self):
        super().begin()
        self.colour, self.wait = self.np_random.integers(3), self.np_random.integers(2, 5)

    def observe(self):
        cue = np.r_[self.sign, np.eye(3)[self.colour]] * (self.steps == 0)
        return np.float32([*cue, self.steps == self.wait])

    def info(self):
        return {"action_mask": [True, True, True, False]}

    def play(self, action):
        assert action["pick"] != 3
        is_over = self.steps > self.wait
        marks = [action["aim"][0] * self.sign > 0, action["pick"] == self.colour]
        return float(np.mean(marks)) * is_over, is_over


class Glimpse(Signal):
    """A bright square, on the left or on the right, and then darkness if `wait`."""

    observation_space = spaces.Box(0, 255, (12, 12, 3), np.uint8)

    def __init__(self, wait=0):
        self.wait = wait

    def observe(self):
        image = np.zeros((12, 12, 3), np.uint8)
        image[4:8, slice(8, 12) if self.sign > 0 else slice(4)] = 255 * (self.steps == 0)
        return image

    def play(self, action):
        return super().play(action) if self.steps > self.wait else (0.0, False)


class NeverStarts(Probe):
    def begin(self):
        raise ZeroDivisionError("the game broke")


class Words(Probe):
    observation_space = spaces.Text(5)


class Staggered:
    """Agent k decides every k + 1 ticks, and ends between decisions after three of them.

    It sees (k, decisions made) one-hot and earns k + 1 for each decision.
    """

    spec = EnvSpec({"observation": PartSpec((7,))}, ActionSpec(branches=(2,)))
    copies = 1

    def reset(self, seed):
        self.tick, self.made = -1, np.zeros(3, int)
        return self.step(None)

    def step(self, actions):
        self.tick += 1
        everyone = np.arange(3)
        ended = everyone[self.made == 3]
        endings = Endings(ended, self.see(ended), np.float32(ended + 1), np.zeros(len(ended), bool))
        outcomes = [Outcome(int(agent), 3.0 * (agent + 1)) for agent in ended]
        self.made[ended] = 0
        deciding = everyone[self.tick % (everyone + 1) == 0]
        decisions = Decisions(deciding, self.see(deciding), np.float32(deciding + 1))
        self.made[deciding] += 1
        return Step(decisions, endings, outcomes)

    def see(self, agents):
        parts = [np.eye(3)[agents], np.eye(4)[self.made[agents]]]
        return {"observation": np.concatenate(parts, axis=1, dtype=np.float32)}

    def close(self):
        pass


class Scripted:
    """Plays back a list of steps, and keeps the actions that it is sent."""

    def __init__(self, spec, steps, copies=1):
        self.spec, self.steps, self.copies = spec, steps, copies

    def reset(self, seed):
        self.remaining, self.received = iter(self.steps), []
        return next(self.remaining)

    def step(self, actions):
        self.received.append(actions)
        return next(self.remaining)


def scripted_step(deciding=(), ended=(), dropped=None):
    """From rows of (agent, observation, reward), with a fourth for an ending: whether cut off."""

    def arrays(rows, width):
        columns = np.array(rows, np.float32).reshape(-1, width).T
        return columns[0].astype(np.int64), {"observation": columns[1][:, None]}, *columns[2:]

    *ending, cut_off = arrays(ended, 4)
    return Step(
        Decisions(*arrays(deciding, 3)),
        Endings(*ending, cut_off.astype(bool)) if ended else None,
        dropped=None if dropped is None else np.array(dropped),
    )
