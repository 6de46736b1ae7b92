"""Envs whose observations hold a list of entities. Use them as entity_envs:NAME-v0."""

import numpy as np
from gymnasium import spaces
from probes import Probe

COLOURS = 4


def draw_beacons(rng, most):
    """An agent's place, 2 to `most` beacons' places and colours, and the nearest one's colour.

    That one is close by and the rest are clearly further, in no order.
    """
    count = rng.integers(2, most + 1)
    place = rng.uniform(-1, 1, 2)
    distances = np.r_[rng.uniform(0, 0.3), rng.uniform(0.6, 1.5, count - 1)]
    angles = rng.uniform(0, 2 * np.pi, count)
    places = place + distances[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    colours = rng.integers(COLOURS, size=count)
    order = rng.permutation(count)
    return np.float32(place), np.float32(places[order]), colours[order], colours[0]


class Beacons(Probe):
    """One step, paid for naming the colour of the nearest beacon."""

    action_space = spaces.Discrete(COLOURS)

    def __init__(self, most=10, scale=1.0, stack=False):
        self.most, self.scale, self.stack = most, scale, stack
        place = spaces.Box(-np.inf, np.inf, (2,))
        beacon = spaces.Dict({"colour": spaces.Discrete(COLOURS), "place": place})
        beacons = spaces.Sequence(beacon, stack=stack)
        self.observation_space = spaces.Dict({"beacons": beacons, "place": place})

    def begin(self):
        place, places, colours, self.answer = draw_beacons(self.np_random, self.most)
        beacons = {"colour": colours, "place": self.scale * places}
        if not self.stack:
            beacons = tuple(
                {"colour": colour, "place": each}
                for colour, each in zip(*beacons.values(), strict=True)
            )
        self.seen = {"beacons": beacons, "place": self.scale * place}

    def observe(self):
        return self.seen

    def play(self, action):
        return float(action == self.answer), True
