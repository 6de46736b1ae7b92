"""A stand-in for a Unity build: a real process that speaks the protocol over real gRPC.

    python unity_player.py --scene NAME [--options JSON] [--notes DIR] --mlagents-port N

With `--plays JSON` it stands for the Editor instead: each entry holds the arguments of one
`Editor.play`. Tests can also run an `Editor` in a thread of their own.

It is written against the package's own message classes, and shares no code with our server.
A scene is a generator that yields {behaviour: [records]} and is sent {behaviour: [actions]}.
"""

import argparse
import io
import json
import os
import signal
import struct
import subprocess
import sys
import time
import uuid
from itertools import count
from pathlib import Path

import grpc
import numpy as np
from PIL import Image

from rl_pipeline.envs.unity.package import mlagents

Message = mlagents("communicator_objects.unity_message_pb2").UnityMessageProto
STATS_CHANNEL = "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"
STRUCTURE_CHANNEL = "63e48524-4c56-40c4-bcb7-d05bc8346f4d"
PARAMETERS_CHANNEL = "534c891e-810f-11ea-a9d0-822485860400"
BALL, RED, BLUE = "Ball?team=0", "Kick?team=0", "Kick?team=1"


def floats(values, **more):
    values = np.atleast_1d(np.float32(values))
    return {"shape": values.shape, "float_data": {"data": values.ravel().tolist()}, **more}


def pngs(*pictures, **more):
    data = io.BytesIO()
    for picture in pictures:
        Image.fromarray(np.uint8(picture)).save(data, "PNG")
    return {"compression_type": 1, "compressed_data": data.getvalue(), **more}


def record(agent, *observations, **more):
    sensors = [each if isinstance(each, dict) else floats(each) for each in observations]
    return {"id": agent, "observations": sensors, **more}


def text(value):
    return struct.pack("<i", len(value)) + value.encode()


class Game:
    def __init__(self, notes):
        self.notes, self.specs, self.side_data = notes, {}, b""
        self.resets = []  # the side channels' data that came with each

    def note(self, **facts):
        """Tell the test what happened."""
        if self.notes:
            with Path(self.notes, f"{os.getpid()}.jsonl").open("a") as file:
                file.write(json.dumps(facts) + "\n")

    def send(self, channel, payload):
        self.side_data += uuid.UUID(channel).bytes_le + struct.pack("<i", len(payload)) + payload

    def is_first_launch(self):
        return len(list(Path(self.notes).glob("*.jsonl"))) == 1


def signal_scene(game, agents=8, names=(BALL,), delay=0, fault=None, after=10, always=False):
    """One decision an episode, paid for matching a sign. Choice 2 would pay most, but is masked."""
    rng = np.random.default_rng(game.seed)
    game.specs = dict.fromkeys(names, (1, [3]))
    finished = {name: [] for name in names}
    for tick in count():
        if fault and tick == after and (always or game.is_first_launch()):
            print("NullReferenceException in Ball.cs", flush=True)
            if fault == "stop":
                return
            os._exit(3) if fault == "crash" else time.sleep(600)
        time.sleep(delay)
        signs = rng.choice([-1, 1], agents)
        mask = [False, False, True]
        deciding = [
            record(agent, [50 + signs[agent], 0], action_mask=mask) for agent in range(agents)
        ]
        game.send(STATS_CHANNEL, text("Ticks") + struct.pack("<fi", 1, 2))
        game.send(STATS_CHANNEL, text("Tick") + struct.pack("<fi", tick, 1))
        game.send(STATS_CHANNEL, text("Half") + struct.pack("<fi", tick % 2, 0))
        game.send("a7530202-5d9b-4089-91f7-eb9e5a4b9c6f", text("a channel of the game's own"))
        actions = yield {name: finished[name] + deciding for name in names}
        for name in names:
            finished[name], rewards = [], []
            for agent, (sign, action) in enumerate(zip(signs, actions[name], strict=True)):
                [push], [choice] = action.continuous_actions, action.discrete_actions
                assert abs(push) <= 1
                assert choice != 2
                rewards.append(np.mean([push * sign > 0, choice == (sign > 0)]))
                finished[name].append(record(agent, [0, 0], done=True, reward=rewards[-1]))
            if len(names) > 1:
                game.note(behaviour=name, reward=np.mean(rewards))


def oddities_scene(game):
    """The first sensor is a label, and the others show that every kind of sensor gets through."""
    game.specs = {RED: (1, [2, 3]), BLUE: (1, [2, 3]), BALL: (2, []), "Late?team=0": (0, [4])}

    def kicker(agent, label, **more):
        picture = np.full((2, 4, 3), [label, 0, 255])
        return record(
            agent,
            label,
            pngs(picture, shape=[2, 4, 3], dimension_properties=[2, 2, 1]),
            pngs(picture, shape=[3, 2, 4], dimension_properties=[1, 2, 2]),
            floats([[label, 1], [0, 0], [0, 0]], dimension_properties=[4, 1]),
            floats([]),
            **more,
        )

    only = {"action_mask": [True, False, True, True, False]}
    cut_off = {"done": True, "max_step_reached": True}
    script = [
        {BALL: [record(0, 0)]},  # ours is late
        {RED: [kicker(5, 10, reward=99), kicker(900, 20, **only)], BALL: []},
        {RED: [kicker(5, 11, reward=1)], BLUE: [kicker(6, 30)], "Late?team=0": [record(7, 0)]},
        {BLUE: [kicker(77, 1, done=True, reward=50)]},  # an ending for one that never decided
        {RED: [kicker(900, 21, reward=4, **cut_off)]},  # an ending between decisions
        {
            RED: [kicker(5, 40, reward=99), kicker(5, 12, reward=2, group_reward=6, done=True)],
            BLUE: [kicker(6, 31, reward=3, group_id=1, group_reward=2)],
        },
        {BLUE: [kicker(6, 32, reward=-4, done=True), kicker(8, 50)]},  # 6 vanishes, and 8 spawns
        {RED: [kicker(900, 60, reward=99), kicker(5, 41, reward=8)]},
    ]
    for records in script:
        actions = yield records
        game.note(
            actions={
                name: [[*each.continuous_actions, *each.discrete_actions] for each in taken]
                for name, taken in actions.items()
            }
        )


def camera_scene(game, size=8, changing=False):
    game.specs = {BALL: (1, [])}
    for tick in count():
        image = floats(np.full((size, size, 3), tick % 2 * changing), name="Eyes")
        image["dimension_properties"] = [2, 2, 1]
        yield {BALL: [record(0, image, done=True, reward=tick), record(0, image)]}


def grid_scene(game, agents=4):
    """Paid for finding the lit column, in a grid as packages 3.0.0 to 4.0.0 send it uncompressed,
    and in a one-channel grid as a PNG. Stored runs were trained on it, so it must never change.
    """
    rng = np.random.default_rng(game.seed)
    game.specs = {BALL: (0, [4])}

    def sensors(column):
        grid = np.zeros((2, 3, 4))
        grid[0, :, column] = 1
        red = np.zeros((3, 4, 3))
        red[:, column, 0] = 255
        shared = {"dimension_properties": [1, 2, 2], "name": "GridSensor"}
        plain = floats(grid.transpose(1, 2, 0), **shared) | {"shape": grid.shape}
        return plain, pngs(red, shape=[1, 3, 4], **shared)

    ended = []
    while True:
        columns = rng.integers(4, size=agents)
        deciding = [record(agent, *sensors(column)) for agent, column in enumerate(columns)]
        actions = yield {BALL: ended + deciding}
        ended = [
            record(
                agent, *sensors(0), done=True, reward=float(action.discrete_actions[0] == column)
            )
            for agent, (action, column) in enumerate(zip(actions[BALL], columns, strict=True))
        ]


def swarm_scene(game, vanishing=0, slow=0, gap=0, group_reward=0):
    """One agent with episodes of one step, some that are never heard of again, and slow ones."""
    game.specs = {BALL: (1, [])}
    entities = floats(np.ones((2, 3)), dimension_properties=[4, 1])
    ended, new_ids = [], count(1 + slow)
    for tick in count():
        agents = [0, *(next(new_ids) for _ in range(vanishing))]
        agents += range(1, 1 + slow) if slow and tick % gap == 0 else []
        yield {BALL: ended + [record(agent, entities) for agent in agents]}
        ended = [record(0, entities, done=True, reward=1, group_reward=group_reward)]


def old_race_scene(game, without=(), extra_floats=0):
    """An early MLGame3D game: an absolute target, no is_respawning, and a structure on request."""
    game.specs = {"Player1?team=0": (2, [2, 2]), "Player2?team=0": (2, [2, 2])}
    kinds = {"current_time": "float", "target_position": "Vector3", "agent_position": "Vector3"}
    kinds |= {"last_checkpoint_index": "int", "reached_final_checkpoint": "bool"}
    structure = [{"key": key * (key not in without) or "x", "type": kinds[key]} for key in kinds]

    def racer(agent, time, x, y=1, index=-1, finished=0, **more):
        return [
            record(agent, [time, 9, 0, 2, x, y, 1, index, finished] + [0] * extra_floats, **more)
        ]

    first, second = game.specs
    if b"REQUEST_OBSERVATION_STRUCTURE" not in game.received:
        yield {first: racer(0, 0, 0), second: racer(1, 0, 0)}
        game.send(STRUCTURE_CHANNEL, text(json.dumps(structure)))
    yield {first: racer(0, 0, 0), second: racer(1, 0, 0)}
    yield {first: racer(0, 1, 2), second: racer(1, 1, 3, y=6)}
    actions = yield {first: racer(0, 2, 4, index=0), second: racer(1, 2, 3, y=2)}
    game.note(second=list(actions[second][0].continuous_actions))
    yield {first: racer(0, 3, 6, index=0), second: racer(1, 3, 3)}
    yield {first: racer(0, 4, 9, index=1, finished=1, done=True)}
    raise AssertionError("a terminal step must be answered with a reset")


def recall_scene(game, agents=12):
    """probes.Recall, for agents that each sit out some ticks, and so never step together."""
    rng = np.random.default_rng(game.seed)
    game.specs = {BALL: (1, [4])}
    games, ended = {}, []
    while True:
        deciding = [agent for agent in range(agents) if rng.random() < 0.8]
        records = []
        for agent in deciding:
            cue = [0] * 4
            if agent not in games:
                games[agent] = [rng.choice([-1, 1]), rng.integers(3), rng.integers(2, 5)]
                cue = [games[agent][0], *np.eye(3)[games[agent][1]]]
            seen = [*cue, games[agent][2] == 0]
            records.append(record(agent, seen, action_mask=[False, False, False, True]))
        actions, ended = (yield {BALL: ended + records}), []
        for agent, action in zip(deciding, actions.get(BALL, ()), strict=True):
            [aim], [pick] = action.continuous_actions, action.discrete_actions
            assert pick != 3
            games[agent][2] -= 1
            if games[agent][2] < 0:
                sign, colour, _ = games.pop(agent)
                reward = np.mean([aim * sign > 0, pick == colour])
                ended.append(record(agent, [0] * 5, done=True, reward=reward))


def school_scene(game, name=BALL, reward=1.0):
    """Every episode pays the same, and each environment parameter that arrives is noted."""
    game.specs = {name: (1, [])}
    ended = []
    while True:
        while game.received:
            channel, length = struct.unpack_from("<16si", game.received)
            payload, game.received = game.received[20 : 20 + length], game.received[20 + length :]
            if uuid.UUID(bytes_le=channel) == uuid.UUID(PARAMETERS_CHANNEL):
                [size] = struct.unpack_from("<i", payload)
                key, rest = payload[4 : 4 + size].decode(), payload[4 + size :]
                form = "<if" if len(rest) == 8 else f"<iii{len(rest) // 4 - 3}f"
                game.note(parameter=key, sent=struct.unpack(form, rest))
        yield {name: ended + [record(agent, 0) for agent in range(32)]}
        ended = [record(agent, 0, done=True, reward=reward) for agent in range(32)]


def walk_scene(game, name=BALL, sensor=2, pushes=1, idle_sensor=0):
    """Two agents whose episodes take four decisions and pay 1 for each. They see their step."""
    game.specs = {name: (pushes, []), "Crowd?team=0": (1, [])}
    crowd = {"Crowd?team=0": [record(9, [0] * idle_sensor)]} if idle_sensor else {}
    ended = []
    for tick in count():
        seen = [tick % 4] * sensor
        yield {name: ended + [record(agent, seen, reward=1) for agent in (0, 1)]} | crowd
        ended = [record(agent, seen, reward=1, done=True) for agent in (0, 1) if tick % 4 == 3]


def nan_scene(game):
    game.specs = {BALL: (1, [])}
    for tick in count():
        yield {BALL: [record(0, 0, floats([0, np.nan if tick > 70 else 1], name="Rays"))]}


def silent_scene(game):
    time.sleep(600)
    yield {}


def dial(port):
    """A connection of its own, and the one method on it."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_reconnect_backoff_ms", 100)]
    channel = grpc.insecure_channel(f"localhost:{port}", options)
    return channel, channel.unary_unary(
        "/communicator_objects.UnityToExternalProto/Exchange",
        Message.SerializeToString,
        Message.FromString,
    )


def converse(game, call, scene, options):
    """A generator that yields between exchanges, and ends when either side says goodbye."""
    hello = {"name": "AcademySingleton", "communication_version": options.pop("version", "1.5.0")}
    hello["package_version"] = options.pop("package", "3.0.0")
    ok = {"status": 200}
    reply = call(Message(header=ok, unity_output={"rl_initialization_output": hello}))
    game.seed = reply.unity_input.rl_initialization_input.seed
    game.num_areas = reply.unity_input.rl_initialization_input.num_areas
    if options.pop("die_in_handshake", False):
        sys.exit(4)
    reply, introduced, game.received = call(Message(header=ok)), set(), b""
    while reply.header.status == 200:
        instruction = reply.unity_input.rl_input
        game.received += instruction.side_channel
        yield
        if instruction.command == 1:
            game.resets.append(instruction.side_channel)
            game.note(reset=instruction.side_channel.hex(), seed=game.seed)
            steps, actions = scene(game, **options), None
        else:
            actions = {name: each.value for name, each in instruction.agent_actions.items()}
        try:
            records = steps.send(actions)
        except StopIteration:
            call(Message(header={"status": 400}))
            return
        message = Message(header=ok)
        output = message.unity_output
        for name in set(records) | introduced:
            output.rl_output.agentInfos[name].SetInParent()
            for fields in records.get(name, ()):
                output.rl_output.agentInfos[name].value.add(**fields)
            if name not in introduced:
                continuous, branches = game.specs[name]
                spec = {"num_continuous_actions": continuous, "discrete_branch_sizes": branches}
                spec["num_discrete_actions"] = len(branches)
                output.rl_initialization_output.brain_parameters.add(
                    brain_name=name, action_spec=spec
                )
        introduced |= set(records)
        output.rl_output.side_channel, game.side_data = game.side_data, b""
        reply = call(message)


class Editor:
    """The Unity Editor, as Academy.cs and RpcCommunicator.cs have it.

    Each Play, and each recompile during one, makes a new Academy with a new channel and handshake.
    A call blocks the whole Editor, so its user can act only between two of them.
    """

    def __init__(self, port, scene="walk", notes=None):
        self.port, self.scene, self.notes = port, scene, notes
        self.games = []  # one for each handshake
        self.channels = []

    def play(self, steps=None, then="stop", **options):
        """Press Play, once a trainer listens. After `steps` steps the user does `then`:

        stop: a goodbye, which blocks until it is answered
        crash: no goodbye, and the connection closes
        recompile: no goodbye, and the connection stays open; the next `play` is the reloaded scene
        pause: nothing, until `carry_on`
        """
        game = Game(self.notes)
        self.games.append(game)
        channel, self.call = dial(self.port)
        self.channels.append(channel)
        grpc.channel_ready_future(channel).result(timeout=120)
        self.exchanges = converse(game, self.call, globals()[f"{self.scene}_scene"], options)
        return self.carry_on(steps, then)

    def carry_on(self, steps=None, then="stop"):
        """Returns what ended it: `then`, "dismissed" by the trainer, or "cut off" by an error."""
        try:
            for _ in count() if steps is None else range(steps + 1):
                next(self.exchanges)
        except StopIteration:
            return "dismissed"
        except grpc.RpcError:
            return "cut off"
        if then == "stop":
            self.call(Message(header={"status": 400}))
        if then in ("stop", "crash"):
            self.channels[-1].close()
        return then


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--scene", "--notes", "--options", "--plays", "--mlagents-port", "-logFile"):
        parser.add_argument(flag)
    flags, _ = parser.parse_known_args()
    game, options = Game(flags.notes), json.loads(flags.options or "{}")
    game.note(pid=os.getpid(), arguments=sys.argv[1:], no_proxy=os.environ.get("no_proxy"))
    if len(list(Path(flags.notes or "").glob("*.jsonl"))) in options.pop("dies_loading", ()):
        sys.exit("Out of memory while loading")
    if flags.logFile:
        Path(flags.logFile).write_text("Initialize engine version: 6000.0\n")
    if options.pop("stubborn", False):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        game.note(pid=helper.pid)
    if flags.scene == "exits":
        sys.exit("Failed to load the scene")
    if flags.scene == "never_connects":
        time.sleep(600)
    if flags.plays:
        editor = Editor(flags.mlagents_port, flags.scene, flags.notes)
        for play in json.loads(flags.plays):
            game.note(ending=editor.play(**options | play))
        return
    channel, call = dial(flags.mlagents_port)
    with channel:
        for _ in converse(game, call, globals()[f"{flags.scene}_scene"], options):
            pass


if __name__ == "__main__":
    main()
