"""Stand-in scenes for learnt rewards, cloning, buffer sensors and goals.

They are played by unity_player.py's client, so mlagents-learn trains them too. Run as a program, it
takes that program's flags. Each game is one agent's episode.
"""

import numpy as np
import unity_player
from builds import Build
from unity_player import BALL, floats, record

MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])


def vector(values, **more):
    return floats(values, dimension_properties=[1], **more)


class Game:
    """`play` gives the reward and whether it is over. After `limit` steps it is cut off."""

    action = (0, [4])
    limit = 1


class Switch(Game):
    """Like Pyramids: a switch in one corner, and then a prize in another, which alone pays."""

    limit = 60
    side = 7

    def __init__(self, rng):
        self.place = np.zeros(2, int)
        self.is_on = False

    @property
    def target(self):
        return np.array([0, self.side - 1] if self.is_on else [self.side - 1] * 2)

    def sensors(self):
        return [vector([*np.eye(self.side)[self.place].ravel(), self.is_on])]

    def play(self, continuous, discrete):
        self.place = (self.place + MOVES[discrete[0]]).clip(0, self.side - 1)
        has_arrived = (self.place == self.target).all()
        has_won = has_arrived and self.is_on
        self.is_on |= has_arrived
        return float(has_won), has_won

    def expert(self, rng):
        nearer = np.flatnonzero(MOVES @ (self.target - self.place) > 0)
        return [], [rng.choice(nearer)]


class Steer(Game):
    """A puck is to be pushed onto a small spot, which alone pays."""

    action = (2, [])
    limit = 40

    def __init__(self, rng):
        self.place, self.spot = rng.uniform(-1, 1, (2, 2))
        self.speed = np.zeros(2)

    def sensors(self):
        return [vector([*self.place, *self.spot, *self.speed])]

    def play(self, continuous, discrete):
        self.speed = 0.7 * self.speed + 0.3 * np.array(continuous)
        self.place = (self.place + 0.1 * self.speed).clip(-1, 1)
        has_won = np.linalg.norm(self.spot - self.place) < 0.1
        return float(has_won), has_won

    def expert(self, rng):
        return (4 * (self.spot - self.place) - self.speed + rng.normal(0, 0.1, 2)).clip(-1, 1), []


class Balance(Game):
    """Like Crawler: a pole that is kept up for the whole episode scores 1."""

    action = (1, [])
    limit = 100

    def __init__(self, rng):
        self.rng = rng
        self.angle, self.speed = rng.uniform(-0.2, 0.2, 2)

    def sensors(self):
        return [vector([self.angle, self.speed])]

    def play(self, continuous, discrete):
        self.speed += 0.2 * (self.angle + continuous[0]) + self.rng.normal(0, 0.03)
        self.angle += 0.2 * self.speed
        return 1 / self.limit, abs(self.angle) > 0.8

    def expert(self, rng):
        return [np.clip(-2 * (self.angle + self.speed) + rng.normal(0, 0.1), -1, 1)], []


class Hallway(Game):
    """A sign is shown once, and is to be named five steps later. Any other answer ends it too."""

    action = (0, [3])
    limit = 12

    def __init__(self, rng):
        self.sign = rng.integers(2)
        self.steps = 0

    def sensors(self):
        return [vector([*np.eye(2)[self.sign] * (self.steps == 0), self.steps >= 5])]

    def play(self, continuous, discrete):
        is_over = discrete[0] < 2
        self.steps += 1
        return float(self.steps > 5 and discrete[0] == self.sign), is_over

    def expert(self, rng):
        return [], [self.sign if self.steps >= 5 else 2]


class Sorter(Game):
    """Among 2 to 20 shuffled tiles, one is marked. Naming its colour pays, eight times over."""

    limit = 8

    def __init__(self, rng):
        self.rng = rng
        self.deal()

    def deal(self):
        count = self.rng.integers(2, 21)
        colours = self.rng.integers(4, size=count)
        marked = self.rng.integers(count)
        self.answer = colours[marked]
        self.tiles = np.zeros((20, 5))
        self.tiles[:count] = np.c_[np.eye(4)[colours], np.arange(count) == marked]

    def sensors(self):
        return [floats(self.tiles, dimension_properties=[4, 1]), vector([0.5, -0.5])]

    def play(self, continuous, discrete):
        reward = (discrete[0] == self.answer) / self.limit
        self.deal()
        return reward, False


class GridWorld(Game):
    """A goal sensor says which of two prizes pays. The other costs as much."""

    limit = 20

    def __init__(self, rng):
        self.place, *self.prizes = np.column_stack(np.divmod(rng.permutation(25)[:3], 5))
        self.goal = rng.integers(2)

    def sensors(self):
        ways = (np.array(self.prizes) - self.place).ravel() / 2
        return [vector(np.eye(2)[self.goal], observation_type=1), vector(ways)]

    def play(self, continuous, discrete):
        self.place = (self.place + MOVES[discrete[0]]).clip(0, 4)
        found = [(self.place == prize).all() for prize in self.prizes]
        return float(found[self.goal]) - found[1 - self.goal], any(found)


class Camera(Game):
    """Naming the corner of an image that has a bright patch pays, eight times over."""

    limit = 8

    def __init__(self, rng):
        self.rng = rng
        self.corner = rng.integers(4)

    def sensors(self):
        image = self.rng.integers(60, size=(20, 20, 3))
        top, left = 10 * np.array(divmod(self.corner, 2)) + self.rng.integers(6, size=2)
        image[top : top + 4, left : left + 4] = 255
        return [unity_player.pngs(image, shape=[3, 20, 20], dimension_properties=[1, 2, 2])]

    def play(self, continuous, discrete):
        reward = (discrete[0] == self.corner) / self.limit
        self.corner = self.rng.integers(4)
        return reward, False


GAMES = {each.__name__: each for each in Game.__subclasses__()}


def games_scene(game, kind, agents=16):
    rng = np.random.default_rng(game.seed)
    make = GAMES[kind]
    game.specs = {BALL: make.action}
    games = [make(rng) for _ in range(agents)]
    steps = [0] * agents
    rewards = [0.0] * agents
    ended = []
    while True:
        deciding = [record(n, *each.sensors(), reward=rewards[n]) for n, each in enumerate(games)]
        actions = yield {BALL: ended + deciding}
        ended = []
        for n, action in enumerate(actions[BALL]):
            rewards[n], is_over = games[n].play(action.continuous_actions, action.discrete_actions)
            steps[n] += 1
            if is_over or steps[n] == make.limit:
                end = {"done": True, "max_step_reached": not is_over, "reward": rewards[n]}
                ended.append(record(n, *games[n].sensors(), **end))
                games[n], steps[n], rewards[n] = make(rng), 0, 0.0


def write_expert_demo(path, kind, episodes):
    """As Unity's recorder would: each record has the action that came before it."""
    from recordings import entry, write_demo

    rng = np.random.default_rng(0)
    make = GAMES[kind]
    records = []
    for _ in range(episodes):
        game = make(rng)
        action = ([0.0] * make.action[0], [0] * len(make.action[1]))
        for _ in range(make.limit):
            records.append(entry(*game.sensors(), action))
            action = game.expert(rng)
            if game.play(*action)[1]:
                break
        records.append(entry(*game.sensors(), action, done=True))
    return write_demo(path, records, action=make.action)


def games_build(kind, folder="build", **options):
    return Build("games", folder, __file__, kind=kind, **options)


if __name__ == "__main__":
    unity_player.games_scene = games_scene
    unity_player.main()
