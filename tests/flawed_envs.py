"""Small envs that learn well as they stand. Their arguments plant one flaw at a time."""

import time
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from rl_pipeline import ActionSpec, Decisions, Endings, EnvSpec, Outcome, PartSpec, Step


def box(size, limit=np.inf):
    return spaces.Box(-limit, limit, (size,), np.float32)


class Reach(gymnasium.Env):
    """Steer to a target on a plane. Random play scores about 0, and good play about 2."""

    def __init__(self, flaw=None, limit=40):
        self.flaw = flaw
        self.limit = None if flaw == "endless" else limit
        self.observation_space = spaces.Dict(position=box(2), target=box(2))
        self.action_space = box(2, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        self.target = self.np_random.uniform(-1, 1, 2)
        self.steps = 0
        return self.observe(), {}

    def distance(self):
        return float(np.hypot(*(self.target - self.position)))

    def step(self, action):
        flaw = self.flaw
        self.steps += 1
        before = self.distance()
        if flaw == "deaf":
            action = self.np_random.uniform(-1, 1, 2)
        self.position = (self.position + 0.1 * action).clip(-2, 2)
        has_left = flaw == "unfenced" and np.abs(self.position).max() > 1.2
        has_arrived = self.distance() < (0.008 if flaw == "pinpoint" else 0.15)
        reward = before - self.distance() + has_arrived
        if flaw == "unpaid":
            reward = 0
        elif flaw == "pinpoint":
            reward = float(has_arrived)
        elif flaw == "noise":
            reward = self.np_random.normal()
            has_arrived = False
        elif flaw in ("deaf", "distance"):
            reward = -self.distance()
        elif flaw == "unfenced":
            reward = -1 - self.distance()
        elif flaw == "spikes" and self.np_random.random() < 0.002:
            reward = self.np_random.choice([-5000, 5000])
        elif flaw == "slow":
            time.sleep(0.002)
        if flaw == "endless" and has_arrived:
            self.target = self.np_random.uniform(-1, 1, 2)
            has_arrived = False
        is_late = self.steps == self.limit
        is_over = has_left if flaw == "unfenced" else has_arrived
        return self.observe(), reward, is_over, is_late, {"is_success": has_arrived}

    def observe(self):
        target = np.zeros(2) if self.flaw == "blind" else self.target
        position = self.position
        if self.flaw == "sentinel" and self.np_random.random() < 0.01:
            position = np.array([1e6, 1e6])
        scale = {"huge": 3000, "tiny": 1e-4}.get(self.flaw, 1)
        return {"position": np.float32(scale * position), "target": np.float32(scale * target)}


class Cue(gymnasium.Env):
    """Ten times an episode, name the one of four lamps that is lit. Random play scores 2.5."""

    def __init__(self, flaw=None, scale=1.0):
        self.flaw = flaw
        self.scale = scale
        self.observation_space = box(6)
        self.action_space = spaces.Discrete(4)
        self.lifetime = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.lifetime += 1
        is_right = action == self.lamp
        if self.flaw == "breaks" and self.lifetime > 3000:
            is_right = self.np_random.random() < 0.25
        if self.flaw == "late_pay" and self.lifetime < 3000:
            is_right = False
        return self.observe(), self.scale * is_right, False, self.steps == 10, {}

    def observe(self):
        self.lamp = self.np_random.integers(4)
        if self.flaw == "a_step_early":
            self.lamp, self.coming = getattr(self, "coming", 0), self.lamp
            return np.float32([*np.eye(4)[self.coming], self.steps / 10, self.np_random.random()])
        shown = self.np_random.integers(4) if self.flaw == "wrong_lamp" else self.lamp
        lamps = np.eye(4)[shown] * (self.flaw != "unplugged")
        return np.float32([*lamps, self.steps / 10, self.np_random.random()])


class Ledge(gymnasium.Env):
    """Walk to the prize at the end of a ledge. One of the three moves steps off it."""

    def __init__(self, cost=0.0, fall=-1.0, length=4):
        self.cost = cost
        self.fall = fall
        self.length = length
        self.observation_space = box(1)
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.place += action == 1
        has_fallen = action == 2
        has_won = self.place == self.length
        reward = self.fall if has_fallen else 1.0 if has_won else -self.cost
        info = {"is_success": has_won}
        return self.observe(), reward, has_fallen or has_won, self.steps == 50, info

    def observe(self):
        return np.float32([self.place / self.length])


class Lock(gymnasium.Env):
    """Only one sequence of choices opens it, and a wrong one ends the episode."""

    def __init__(self, length=3, choices=4):
        self.code = np.random.default_rng(0).integers(choices, size=length)
        self.observation_space = box(length + 1)
        self.action_space = spaces.Discrete(choices)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.observe(), {}

    def step(self, action):
        is_right = action == self.code[self.place]
        self.place += is_right
        is_open = self.place == len(self.code)
        return self.observe(), float(is_open), is_open or not is_right, False, {}

    def observe(self):
        return np.eye(len(self.code) + 1, dtype=np.float32)[self.place]


class Needle(gymnasium.Env):
    """Pays for guessing a number that it shows. With a fine `tolerance`, that is all but never."""

    def __init__(self, tolerance=0.2):
        self.tolerance = tolerance
        self.observation_space = box(2)
        self.action_space = box(2, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        is_hit = bool(np.abs(action - self.needle).max() < self.tolerance)
        return self.observe(), float(is_hit), is_hit, self.steps == 20, {}

    def observe(self):
        self.needle = self.np_random.uniform(-0.9, 0.9, 2).astype(np.float32)
        return self.needle


class Wait(gymnasium.Env):
    """The first choice is paid for `delay` steps later, and the wrong one a little at once."""

    def __init__(self, delay=3):
        self.delay = delay
        self.observation_space = box(2)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(2)
        self.steps = 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        if self.steps == 0:
            self.is_right = action == self.cue
        self.steps += 1
        is_over = self.steps == self.delay
        seen = np.float32([0, self.steps / self.delay])
        reward = float(is_over) if self.is_right else 0.1 * (self.steps == 1)
        return seen, reward, is_over, False, {}


class Throttle(gymnasium.Env):
    """Match a speed that is shown. With a large `gap`, that is beyond the action's range."""

    def __init__(self, gap=0.0):
        self.gap = gap
        self.observation_space = box(1)
        self.action_space = box(1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = 1 - abs(float(action[0]) - self.wanted)
        return self.observe(), reward, False, self.steps == 10, {}

    def observe(self):
        self.wanted = self.gap + self.np_random.uniform(-0.5, 0.5)
        return np.float32([self.wanted])


class Rooms:
    """One choice an episode, in one of four levels. In a `broken` one, the sign is misleading."""

    spec = EnvSpec({"sign": PartSpec((2,))}, ActionSpec(branches=(2,)))
    levels = np.array(["attic", "cellar", "hall", "yard"])

    def __init__(self, copies, broken=None):
        self.copies = copies
        self.broken = broken
        self.agents = np.arange(copies)

    def reset(self, seed):
        self.random = np.random.default_rng(seed)
        return Step(self.decisions())

    def step(self, actions):
        reward = np.float32(actions.discrete[:, 0] == self.door)
        outcomes = [
            Outcome(agent, float(reward[agent]), level=str(self.levels[self.room[agent]]))
            for agent in range(self.copies)
        ]
        endings = Endings(self.agents, {}, reward, np.zeros(self.copies, bool))
        return Step(self.decisions(), endings, outcomes)

    def decisions(self):
        self.room = self.random.integers(4, size=self.copies)
        self.door, other = self.random.integers(2, size=(2, self.copies))
        sign = np.where(self.levels[self.room] == self.broken, other, self.door)
        seen = {"sign": np.float32([sign, self.room]).T}
        return Decisions(self.agents, seen, np.zeros(self.copies, np.float32))

    def close(self):
        pass


class Pole(gymnasium.Wrapper):
    """CartPole, which pays the same on every step."""

    def __init__(self, flaw):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.flaw = flaw
        self.shown = np.float32([1, 1, 0, 0] if flaw == "no_angle" else [1, 1, 1, 1])

    def reset(self, **options):
        seen, info = super().reset(**options)
        return seen * self.shown, info

    def step(self, action):
        seen, *rest = super().step(self.np_random.integers(2) if self.flaw == "deaf" else action)
        return seen * self.shown, *rest


class Flaw(NamedTuple):
    kind: str | None  # None for a sound env
    words: str
    mended_score: float | None = None  # that a run reaches with the keys in the advice


def env(name, steps, **arguments):
    words = [f"env.kwargs.{key}={value}" for key, value in arguments.items()]
    return " ".join([f"env=gym env.env_id=flawed_envs:{name} max_env_step={steps}", *words])


SUCCESS = "env.score=success_rate"
RAW = "model.obs_norm=false"
FLAWS = {
    "dead sensor": Flaw("constant_observation", env("Reach", 30_000, flaw="blind")),
    "dead entries": Flaw("constant_observation", env("Cue", 30_000, flaw="unplugged")),
    "half blind": Flaw("constant_observation", env("Pole", 80_000, flaw="no_angle")),
    "huge inputs": Flaw("unscaled_observation", f"{env('Reach', 40_000, flaw='huge')} {RAW}", 1.5),
    "tiny inputs": Flaw("unscaled_observation", f"{env('Reach', 60_000, flaw='tiny')} {RAW}", 1.5),
    "a sentinel": Flaw("unscaled_observation", env("Reach", 30_000, flaw="sentinel")),
    "never paid": Flaw("no_reward", env("Reach", 30_000, flaw="unpaid")),
    "no weights": Flaw("no_reward", f"{env('Reach', 40_000)} reward.weights.env=0", 1.5),
    "a needle": Flaw("sparse_reward", env("Needle", 80_000, tolerance=0.02)),
    "a pinpoint": Flaw("sparse_reward", env("Reach", 80_000, flaw="pinpoint")),
    "spikes": Flaw("reward_outliers", f"{env('Reach', 40_000, flaw='spikes')} {SUCCESS}", 0.9),
    "no end": Flaw("endless_episodes", env("Reach", 60_000, flaw="endless"), 50),
    "costly steps": Flaw(
        "ending_pays", f"{env('Ledge', 30_000, cost=0.5, length=6)} {SUCCESS}", 0.9
    ),
    "a free fall": Flaw(
        "ending_pays", f"{env('Ledge', 30_000, cost=0.3, fall=0, length=6)} {SUCCESS}", 0.9
    ),
    "a costly pole": Flaw("ending_pays", "env=cartpole reward.weights.step=-2", 400),
    "no fence": Flaw(
        "ending_pays", f"{env('Reach', 80_000, flaw='unfenced', limit=200)} {SUCCESS}", 0.7
    ),
    "a late prize": Flaw(
        "horizon_too_short",
        f"{env('Wait', 150_000, delay=60)} algo.collect.discount_factor=0.9",
        0.9,
    ),
    "a short sight": Flaw(
        "horizon_too_short", "env=cartpole algo.collect.discount_factor=0.3", 400
    ),
    "a myopic swing": Flaw(
        "horizon_too_short", "env=pendulum algo.collect.discount_factor=0.3", -400
    ),
    "noise": Flaw("no_learning_signal", env("Reach", 30_000, flaw="noise")),
    "a hidden cue": Flaw("no_learning_signal", env("Cue", 30_000, flaw="wrong_lamp")),
    "an early cue": Flaw("no_learning_signal", env("Cue", 40_000, flaw="a_step_early"), 8),
    "dead actions": Flaw("no_learning_signal", env("Reach", 30_000, flaw="deaf")),
    "a deaf pole": Flaw("no_learning_signal", env("Pole", 30_000, flaw="deaf")),
    "wide noise": Flaw(
        "saturated_actions", f"{env('Throttle', 30_000)} model.initial_log_std=2", 9
    ),
    "out of range": Flaw("saturated_actions", env("Throttle", 60_000, gap=3)),
    "no noise": Flaw("entropy_collapse", f"{env('Reach', 40_000)} model.initial_log_std=-5", 1.5),
    "a safe habit": Flaw("entropy_collapse", env("Ledge", 60_000, fall=0.7, length=9)),
    "a rash pole": Flaw("updates_too_large", "env=cartpole algo.learn.learning_rate=0.3", 400),
    "a rash reach": Flaw(
        "updates_too_large", f"{env('Reach', 40_000)} algo.learn.learning_rate=0.03", 1.5
    ),
    "an idle critic": Flaw("critic_not_fitting", "env=pendulum algo.learn.value_weight=0", -300),
    "raw returns": Flaw(
        "critic_not_fitting",
        "env=pendulum algo.learn.value_norm=false reward.weights.env=1000",
        -300,
    ),
    "paid to stay": Flaw(
        "reward_up_score_down",
        f"{env('Ledge', 30_000, fall=0, length=2)} reward.weights.step=1",
        0.9,
    ),
    "paid to thrash": Flaw(
        "reward_up_score_down", f"{env('Throttle', 60_000)} reward.weights.action_size=5", 9
    ),
    "a game that breaks": Flaw("score_collapsed", env("Cue", 50_000, flaw="breaks")),
    "a broken level": Flaw(
        "one_level_fails",
        "env=custom env._target_=flawed_envs.Rooms +env.broken=cellar max_env_step=60_000",
    ),
    "a slow game": Flaw("slow_game", env("Reach", 4000, flaw="slow")),
}
SOUND = {
    "reach": env("Reach", 60_000),
    "huge but normalised": env("Reach", 40_000, flaw="huge"),
    "a cost of distance": env("Reach", 40_000, flaw="distance", limit=200),
    "rooms": "env=custom env._target_=flawed_envs.Rooms max_env_step=60_000",
    "cue": env("Cue", 40_000),
    "ledge": env("Ledge", 40_000, cost=0.005),
    "lock": env("Lock", 30_000),
    "needle": env("Needle", 60_000),
    "wait": env("Wait", 30_000),
    "throttle": env("Throttle", 60_000),
}
