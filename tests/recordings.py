"""Writing .demo files as Unity does, with the package's own message classes."""

from pathlib import Path

import numpy as np
from unity_player import record

from rl_pipeline.envs.unity.package import mlagents

Meta = mlagents("communicator_objects.demonstration_meta_pb2").DemonstrationMetaProto
Brain = mlagents("communicator_objects.brain_parameters_pb2").BrainParametersProto
Pair = mlagents("communicator_objects.agent_info_action_pair_pb2").AgentInfoActionPairProto


def delimited(message):
    data = message.SerializeToString()
    length, prefix = len(data), b""
    while length >= 128:
        prefix, length = prefix + bytes([length & 127 | 128]), length >> 7
    return prefix + bytes([length]) + data


def entry(observation, earlier_action=((0.0,), (0,)), **more):
    """A record holds the action that was taken before its observation."""
    continuous, discrete = earlier_action
    action = {"continuous_actions": continuous, "discrete_actions": discrete}
    return Pair(agent_info=record(0, observation, **more), action_info=action)


def demo_bytes(records, is_closed=True, action=(1, [3])):
    header = Meta(api_version=1, demonstration_name="Test", number_steps=len(records) * is_closed)
    spec = {"num_continuous_actions": action[0], "discrete_branch_sizes": action[1]}
    spec["num_discrete_actions"] = len(action[1])
    data = delimited(header).ljust(33, b"\0") + delimited(Brain(action_spec=spec))
    return data + b"".join(map(delimited, records)) + header.SerializeToString() * is_closed


def write_demo(path, records, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(demo_bytes(records, **options))
    return path


def signal_records(episodes):
    """Perfect play of the stand-in player's signal scene."""
    records = []
    for sign in np.random.default_rng(0).choice([-1, 1], episodes):
        records.append(entry([50 + sign, 0], action_mask=[False, False, True]))
        records.append(entry([0, 0], ([0.8 * sign], [int(sign > 0)]), done=True))
    return records
