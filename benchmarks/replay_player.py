"""A stand-in Unity build that only replays prepared messages: 32 agents, 200 floats each.

With `--step-seconds S`, each step takes that long.
"""

import sys
from itertools import count
from time import sleep

import grpc
import numpy as np

from rl_pipeline.envs.unity.package import CAPABILITIES, GO_ON, QUIT, SERVICE, UnityMessage

AGENTS = 32
FLOATS = 200
EPISODE_STEPS = 100
NAME = "Replay?team=0"
SHORT = 64  # bytes: no message with actions is, so only these need reading


def records(time: int, is_first: bool = False) -> bytes:
    rng = np.random.default_rng(time)
    message = UnityMessage(header={"status": GO_ON})
    for done in [True] * (time == 0 and not is_first) + [False]:
        for agent in range(AGENTS):
            data = {"data": rng.normal(size=FLOATS).astype("<f4").tobytes()}
            sensor = {"shape": [FLOATS], "dimension_properties": [1], "float_data": data}
            message.unity_output.rl_output.agentInfos[NAME].value.add(
                id=agent, reward=rng.normal(), done=done, observations=[sensor]
            )
    if is_first:
        message.unity_output.rl_initialization_output.brain_parameters.add(
            brain_name=NAME, is_training=True, action_spec={"num_continuous_actions": 2}
        )
    return message.SerializeToString()


def main() -> None:
    port = sys.argv[sys.argv.index("--mlagents-port") + 1]
    flag = "--step-seconds"
    step_seconds = float(sys.argv[sys.argv.index(flag) + 1]) if flag in sys.argv else 0
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
    call = channel.unary_unary(f"/{SERVICE}/Exchange")
    prepared = [records(time) for time in range(EPISODE_STEPS)]
    hello = UnityMessage(header={"status": GO_ON})
    empty = hello.SerializeToString()
    hello.unity_output.rl_initialization_output.MergeFrom(
        type(hello.unity_output.rl_initialization_output)(
            name="Replay", communication_version="1.5.0", capabilities=CAPABILITIES
        )
    )
    call(hello.SerializeToString(), wait_for_ready=True)
    call(empty)
    for time in count():
        if step_seconds:
            sleep(step_seconds)
        reply = call(prepared[time % EPISODE_STEPS] if time else records(0, is_first=True))
        if len(reply) < SHORT:
            message = UnityMessage.FromString(reply)
            if message.header.status != GO_ON or message.unity_input.rl_input.command == QUIT:
                return


if __name__ == "__main__":
    main()
