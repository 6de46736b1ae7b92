"""A stand-in Unity build that only replays prepared messages."""

import argparse
import io
from itertools import count
from time import sleep
from typing import Any

import grpc
import numpy as np
from PIL import Image
from workloads import EPISODE_STEPS

from rl_pipeline.envs.unity.package import CAPABILITIES, GO_ON, QUIT, SERVICE, UnityMessage

NAME = "Replay?team=0"
SHORT = 64  # bytes: no message with actions is, so only these need reading


def camera(side: int, rng: np.random.Generator) -> dict[str, Any]:
    """Boxes on a shaded and slightly grainy ground, which compresses as a rendered scene does."""
    pixels = np.linspace(rng.uniform(0, 250, (side, 3)).cumsum(axis=0) / side, 200, side)
    for top, left in rng.integers(side, size=(6, 2)):
        pixels[top : top + side // 5, left : left + side // 5] = rng.uniform(0, 250, 3)
    file = io.BytesIO()
    Image.fromarray((pixels + rng.uniform(0, 3, pixels.shape)).astype(np.uint8)).save(file, "PNG")
    return {
        "name": "CameraSensor",
        "shape": [3, side, side],
        "dimension_properties": [1, 2, 2],
        "compression_type": 1,
        "compressed_data": file.getvalue(),
    }


def records(scene: argparse.Namespace, time: int, is_first: bool = False) -> bytes:
    rng = np.random.default_rng(time)
    message = UnityMessage(header={"status": GO_ON})
    for done in [True] * (time == 0 and not is_first) + [False]:
        for agent in range(scene.agents):
            data = {"data": rng.normal(size=scene.floats).astype("<f4").tobytes()}
            sensors = [camera(scene.camera, rng)] if scene.camera else []
            sensors += [{"shape": [scene.floats], "dimension_properties": [1], "float_data": data}]
            message.unity_output.rl_output.agentInfos[NAME].value.add(
                id=agent, reward=rng.normal(), done=done, observations=sensors
            )
    if is_first:
        message.unity_output.rl_initialization_output.brain_parameters.add(
            brain_name=NAME, is_training=True, action_spec={"num_continuous_actions": 2}
        )
    return message.SerializeToString()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--mlagents-port", required=True)
    parser.add_argument("--agents", type=int, default=32)
    parser.add_argument("--floats", type=int, default=200)
    parser.add_argument("--camera", type=int, default=0, help="the side of each agent's picture")
    parser.add_argument("--step-seconds", type=float, default=0)
    scene, _ = parser.parse_known_args()  # the rest are for Unity
    address = f"127.0.0.1:{scene.mlagents_port}"
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    call = channel.unary_unary(f"/{SERVICE}/Exchange")
    prepared = [records(scene, time) for time in range(EPISODE_STEPS)]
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
        if scene.step_seconds:
            sleep(scene.step_seconds)
        reply = call(prepared[time % EPISODE_STEPS] if time else records(scene, 0, is_first=True))
        if len(reply) < SHORT:
            message = UnityMessage.FromString(reply)
            if message.header.status != GO_ON or message.unity_input.rl_input.command == QUIT:
                return


if __name__ == "__main__":
    main()
