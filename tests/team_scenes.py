"""Stand-in scenes with several behaviours, teams and groups, which mlagents-learn trains too.

They are played by unity_player.py's client. Run as a program, it takes that program's flags.
"""

from itertools import count

import numpy as np
import unity_player
from builds import Build
from unity_player import floats

AIMER, PICKER = "Aimer?team=0", "Picker?team=0"
DUELLISTS = ("Duel?team=0", "Duel?team=1")
STRIKER, GOALIE = "Striker?team=0", "Goalie?team=1"
CREW = "Crew?team=0"


def record(agent, values, **more):
    return unity_player.record(int(agent), floats(values, dimension_properties=[1]), **more)


def pair_scene(game, agents=16, late=0, leaves=None):
    """An Aimer is paid for pushing as a target says, and a Picker for naming the largest of three.

    Episodes take four decisions, and a perfect one scores 1. Pickers come on tick `late`, and go on
    tick `leaves`.
    """
    rng = np.random.default_rng(game.seed)
    game.specs = {AIMER: (2, []), PICKER: (0, [3])}
    ids = {AIMER: range(agents), PICKER: range(agents, 2 * agents)}
    rewards = {name: np.zeros(agents) for name in ids}
    playing = []
    for tick in count():
        seen = {AIMER: rng.uniform(-1, 1, (agents, 2)), PICKER: rng.uniform(-1, 1, (agents, 3))}
        records = {name: [] for name in playing}
        if tick % 4 == 0:
            for name in playing:
                ends = zip(ids[name], seen[name], rewards[name], strict=True)
                records[name] = [record(*end[:2], reward=end[2], done=True) for end in ends]
                rewards[name] = np.zeros(agents)
            playing = [AIMER, PICKER] if late <= tick < (leaves or np.inf) else [AIMER]
        for name in playing:
            turns = zip(ids[name], seen[name], rewards[name], strict=True)
            records.setdefault(name, []).extend(record(*t[:2], reward=t[2]) for t in turns)
        actions = yield records
        pushes = np.array([each.continuous_actions for each in actions[AIMER]])
        rewards[AIMER] = (1 - abs(pushes - 0.7 * seen[AIMER]).mean(axis=1)) / 4
        if PICKER in playing:
            picks = [each.discrete_actions[0] for each in actions[PICKER]]
            rewards[PICKER] = (picks == seen[PICKER].argmax(axis=1)) / 4


def duel_scene(game, areas=16, names=DUELLISTS, rounds=4):
    """Two players each name the largest of their own five numbers, for some rounds.

    Whoever has gathered more wins 1 from the other.
    """
    rng = np.random.default_rng(game.seed)
    game.specs = dict.fromkeys(names, (0, [5]))
    ids = np.arange(2 * areas).reshape(2, areas)
    ended = {name: [] for name in names}
    while True:
        totals = np.zeros((2, areas))
        for _ in range(rounds):
            seen = rng.uniform(-1, 1, (2, areas, 5))
            records = {name: ended.pop(name, []) for name in names}
            for side, name in enumerate(names):
                records[name] += list(map(record, ids[side], seen[side]))
            actions = yield records
            picks = np.array(
                [each.discrete_actions[0] for name in records for each in actions[name]]
            )
            picks = picks.reshape(2, areas)
            totals += np.take_along_axis(seen, picks[..., None], axis=2)[..., 0]
        wins = np.sign(totals - totals[::-1])
        for side, name in enumerate(names):
            ends = zip(ids[side], wins[side], strict=True)
            ended.setdefault(name, []).extend(
                record(agent, [0] * 5, reward=win, done=True) for agent, win in ends
            )


def dungeon_scene(game, areas=8, members=3, turns=6):
    """A group's door opens only once a member has given itself up, and is disabled for that.

    Each sees whether it stands by the dragon, whether the door is open, and which of three ways
    leads there. Choice 3 is the sacrifice, which works only by the dragon. Two right moves by any
    one member, once the door is open, win 1 for those who are still in the group.
    """
    rng = np.random.default_rng(game.seed)
    game.specs = {CREW: (0, [4])}
    new_ids = count()
    dungeons = [_Dungeon(rng, area + 1, members, turns, new_ids) for area in range(areas)]
    ended = []
    while True:
        actions = yield {CREW: ended + [each for one in dungeons for each in one.decisions()]}
        choices = (each.discrete_actions[0] for each in actions[CREW])
        ended = [each for one in dungeons for each in one.play(choices)]


class _Dungeon:
    def __init__(self, rng, group, members, turns, new_ids):
        self.rng, self.group, self.members, self.turns = rng, group, members, turns
        self.new_ids = new_ids
        self.restart()

    def restart(self):
        """An agent that was disabled comes back under a new id."""
        self.moves = {next(self.new_ids): 0 for _ in range(self.members)}
        self.by_the_dragon = self.rng.choice(list(self.moves))
        self.is_open, self.turn = False, 0

    def seen(self, agent, **more):
        values = [agent == self.by_the_dragon, self.is_open, *np.eye(3)[self.way], self.turn / 6]
        return record(agent, values, group_id=self.group, **more)

    def decisions(self):
        self.way = self.rng.integers(3)
        return [self.seen(agent) for agent in self.moves]

    def play(self, choices):
        ended, was_open = [], self.is_open
        for agent in list(self.moves):
            choice = next(choices)
            if choice == 3 and agent == self.by_the_dragon:
                self.is_open = True
                ended.append(self.seen(agent, done=True))
                del self.moves[agent]
            elif was_open:
                self.moves[agent] = self.moves[agent] + 1 if choice == self.way else 0
        self.turn += 1
        has_won = float(max(self.moves.values()) >= 2)
        if has_won or self.turn == self.turns:
            ended += [self.seen(agent, done=True, group_reward=has_won) for agent in self.moves]
            self.restart()
        return ended


def team_build(scene, folder="build", **options):
    return Build(scene, folder, __file__, **options)


if __name__ == "__main__":
    for scene in (pair_scene, duel_scene, dungeon_scene):
        setattr(unity_player, scene.__name__, scene)
    unity_player.main()
