"""Learnt rewards, cloning and each kind of sensor, under `learn` and the real mlagents-learn.

    MLAGENTS_PYTHON=... python benchmarks/signal_peer.py [SCENE ...]

mlagents-learn listens on every interface, so run this where loopback is the only one. Each
trainer's NAME.onnx is scored here, with sampled actions, so neither is judged by its own figures.
The exit status is 1 if a goal is missed.
"""

import io
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}

import onnxruntime
import sparse_scenes
import two_trainers

SCORED_EPISODES = 300
RECORDED_EPISODES = 100
# The signals are set as in the official files for Pyramids, PushBlock, Crawler and Hallway.
EXTRINSIC: dict[str, Any] = {"extrinsic": {}}
CURIOSITY = {"strength": 0.02, "network_settings": {"hidden_units": 256}}
RND = {"strength": 0.01, "network_settings": {"hidden_units": 64, "num_layers": 3}}
GAIL = {"demo_path": "expert.demo", "strength": 0.01}
GAIL_ALONE = {"demo_path": "expert.demo", "network_settings": {"normalize": True}}
CLONING = {"demo_path": "expert.demo", "steps": 20_000}


def scene(kind: str, steps: int, network: dict[str, Any] | None = None, **more: Any) -> Any:
    behavior = {
        "hyperparameters": {"batch_size": 128, "buffer_size": 2048, "beta": 0.01},
        "network_settings": network or {},
        "max_steps": steps,
        "summary_freq": 2048,
    }

    def prepare(folder: Path) -> Path:
        if hasattr(sparse_scenes.GAMES[kind], "expert"):
            sparse_scenes.write_expert_demo(folder / "expert.demo", kind, RECORDED_EPISODES)
        return sparse_scenes.games_build(kind, folder / "build").path

    return two_trainers.Scene(
        {"Ball": behavior | more}, prepare, lambda *runs: tuple(score(kind, run) for run in runs)
    )


def score(kind: str, run: Path) -> float:
    model = onnxruntime.InferenceSession(run / "Ball.onnx")
    blank = {
        each.name: np.full((1, *each.shape[1:]), each.name == "action_masks", np.float32)
        for each in model.get_inputs()
        if not each.name.startswith("obs_")
    }
    names = [each.name for each in model.get_outputs()]
    rng = np.random.default_rng(0)
    total = 0.0
    for _ in range(SCORED_EPISODES):
        game = sparse_scenes.GAMES[kind](rng)
        inputs = dict(blank)
        for _ in range(game.limit):
            inputs |= {f"obs_{n}": as_input(each) for n, each in enumerate(game.sensors())}
            outputs = dict(zip(names, model.run(names, inputs), strict=True))
            if "recurrent_in" in inputs:
                inputs["recurrent_in"] = outputs["recurrent_out"]
            parts = (outputs.get(f"{part}_actions", [[]])[0] for part in ("continuous", "discrete"))
            reward, is_over = game.play(*parts)
            total += reward
            if is_over:
                break
    return total / SCORED_EPISODES


def as_input(sensor: dict[str, Any]) -> Any:
    if "float_data" in sensor:
        return np.float32(sensor["float_data"]["data"]).reshape(1, *sensor["shape"])
    image = np.array(Image.open(io.BytesIO(sensor["compressed_data"])), np.float32)
    return image.transpose(2, 0, 1)[np.newaxis] / 255


SCENES = {
    "curiosity": scene("Switch", 40_000, reward_signals=EXTRINSIC | {"curiosity": CURIOSITY}),
    "rnd": scene("Switch", 40_000, reward_signals=EXTRINSIC | {"rnd": RND}),
    "gail_and_cloning": scene(
        "Steer", 30_000, reward_signals=EXTRINSIC | {"gail": GAIL}, behavioral_cloning=CLONING
    ),
    "gail_alone": scene(
        "Balance", 30_000, {"normalize": True}, reward_signals={"gail": GAIL_ALONE}
    ),
    "memory": scene(
        "Hallway",
        20_000,
        {"memory": {"sequence_length": 8, "memory_size": 64}},
        reward_signals=EXTRINSIC | {"gail": GAIL | {"use_actions": True, "use_vail": True}},
        behavioral_cloning=CLONING | {"batch_size": 32},
    ),
    "buffer": scene("Sorter", 12_000),
    "goal": scene("GridWorld", 12_000),
    "resnet": scene("Camera", 8000, {"vis_encode_type": "resnet"}),
}

if __name__ == "__main__":
    two_trainers.main(SCENES)
