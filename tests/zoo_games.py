"""Small PettingZoo envs whose answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Small(ParallelEnv):
    metadata = {}  # noqa: RUF012
    size, choices = 1, 2

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (self.size,))

    def action_space(self, agent):
        return spaces.Discrete(self.choices)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.turn = list(self.possible_agents), 0
        self.begin()
        return {agent: self.see(agent) for agent in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        self.turn += 1
        rewards, gone = self.play(actions)
        acted = self.agents
        self.agents = [agent for agent in acted if agent not in gone]
        return (
            {agent: self.see(agent) for agent in acted},
            {agent: rewards.get(agent, 0.0) for agent in acted},
            {agent: agent in gone for agent in acted},
            dict.fromkeys(acted, False),
            {agent: {} for agent in acted},
        )

    def begin(self):
        pass

    def see(self, agent):
        return np.zeros(self.size, np.float32)


class Circles(Small):
    """One round of rock, paper, scissors. Each move beats the one before it."""

    possible_agents = ("hand_0", "hand_1")
    choices = 3

    def play(self, actions):
        first, second = self.possible_agents
        win = (0.0, 1.0, -1.0)[(actions[first] - actions[second]) % 3]
        return {first: win, second: -win}, self.agents


class Higher(Circles):
    """The higher move wins, so there is one right answer."""

    def __init__(self, names=Circles.possible_agents):
        self.possible_agents = names

    def play(self, actions):
        first, second = self.possible_agents
        win = float(np.sign(actions[first] - actions[second]))
        return {first: win, second: -win}, self.agents


class Signals(Small):
    """A speaker sees a sign, and a listener hears what it says. Naming the sign pays 1."""

    possible_agents = ("speaker", "listener_0", "listener_1")

    def begin(self):
        self.sign, self.said = self.rng.integers(2), None

    def see(self, agent):
        shown = self.sign if agent == "speaker" else self.said
        return np.float32([0 if shown is None else 2 * shown - 1])

    def play(self, actions):
        if self.turn == 1:
            self.said = actions["speaker"]
            return {}, ()
        right = {agent: float(actions[agent] == self.sign) for agent in self.agents[1:]}
        return right | {"speaker": np.mean(list(right.values()))}, self.agents


class Sacrifice(Small):
    """If the member who holds the key leaves at once, the other wins 1 on the third turn.

    Otherwise both get 0.2. So to leave costs that member 0.2, and gains the group 0.6.
    """

    possible_agents = ("member_0", "member_1")
    size = 2

    def begin(self):
        self.holder = self.possible_agents[self.rng.integers(2)]

    def see(self, agent):
        return np.float32([agent == self.holder, self.turn / 3])

    def play(self, actions):
        if self.turn == 1 and actions[self.holder] == 1:
            return {}, [self.holder]
        if self.turn < 3:
            return {}, ()
        return dict.fromkeys(self.agents, 1.0 if len(self.agents) == 1 else 0.2), self.agents


class Knockout(Small):
    """The first hand is out at once, and the second is paid for that only a turn later."""

    possible_agents = Circles.possible_agents

    def play(self, actions):
        return ({}, ["hand_0"]) if self.turn == 1 else ({"hand_1": 1.0}, ["hand_1"])


class Forfeit(AECEnv):
    """Whatever the first hand does, it loses before the second has had a turn."""

    metadata = {}  # noqa: RUF012
    possible_agents = Circles.possible_agents
    size, choices = Small.size, Small.choices
    observation_space, action_space, observe = (
        Small.observation_space,
        Small.action_space,
        Small.see,
    )

    def reset(self, seed=None, options=None):
        self.agents, self.is_over = list(self.possible_agents), False

    @property
    def agent_selection(self):
        return self.agents[0]

    def last(self):
        reward = {"hand_0": -1, "hand_1": 1}[self.agent_selection] * self.is_over
        return self.observe(None), reward, self.is_over, False, {}

    def step(self, action):
        if self.is_over:
            self.agents.pop(0)
        self.is_over = True


class Tipped(Higher):
    """Each agent's info has a tip of 3."""

    def step(self, actions):
        *rest, infos = super().step(actions)
        return *rest, {agent: {"tip": 3} for agent in infos}
