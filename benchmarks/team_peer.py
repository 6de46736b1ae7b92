"""The same trainer configs under `learn` and the real mlagents-learn, on three stand-in scenes.

    MLAGENTS_PYTHON=... python benchmarks/team_peer.py [SCENE ...]

mlagents-learn listens on every interface, so run this where loopback is the only one. Each
trainer's NAME.onnx is scored here, with sampled actions, so neither is judged by its own figures.
The exit status is 1 if a goal is missed.
"""

import os
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}

import onnxruntime
import team_scenes
import two_trainers

SCORED_TICKS = 1200
# Like the official files, with a buffer that suits such short runs.
USUAL = {
    "hyperparameters": {"batch_size": 256, "buffer_size": 2048, "learning_rate": 3e-4},
    "network_settings": {"hidden_units": 128, "num_layers": 2},
    "max_steps": 40_000,
    "summary_freq": 4000,
}
SELF_PLAY = {"save_steps": 5000, "team_change": 10_000, "swap_steps": 2000}
BEHAVIORS: dict[str, dict[str, Any]] = {
    "pair": {"Aimer": USUAL, "Picker": USUAL},
    "duel": {"Duel": USUAL | {"self_play": SELF_PLAY}},
    "dungeon": {"Crew": USUAL | {"trainer_type": "poca"}},
}


def play(scene: str, runs: Mapping[str, Path]) -> dict[str, float]:
    """Each behaviour's mean score, as played by the model in the run that is named for it."""
    models = {
        name: onnxruntime.InferenceSession(run / f"{name.partition('?')[0]}.onnx")
        for name, run in runs.items()
    }
    game = SimpleNamespace(seed=0)
    ticks = getattr(team_scenes, f"{scene}_scene")(game)
    totals = dict.fromkeys(runs, 0.0)
    episodes = dict.fromkeys(runs, 0)
    actions = None
    for _ in range(SCORED_TICKS):
        tick = ticks.send(actions)
        actions = {name: _actions(models[name], tick[name], game.specs[name]) for name in tick}
        for name, records in tick.items():
            # A member who leaves early is sent no reward, so a group's score is its survivors'.
            for each in filter(lambda record: record.keys() & {"reward", "group_reward"}, records):
                totals[name] += each.get("reward", 0) + each.get("group_reward", 0)
                episodes[name] += "done" in each
    return {name: totals[name] / episodes[name] for name in runs}


def _actions(model: Any, records: list[Any], spec: tuple[int, list[int]]) -> list[Any]:
    seen = [each["observations"][0]["float_data"]["data"] for each in records if "done" not in each]
    inputs = {"obs_0": np.array(seen, np.float32)}
    continuous, branches = spec
    if branches:
        inputs["action_masks"] = np.ones((len(seen), sum(branches)), np.float32)
    output = "continuous_actions" if continuous else "discrete_actions"
    return [SimpleNamespace(**{output: row}) for row in model.run([output], inputs)[0]]


def scores(scene: str, ours: Path, theirs: Path) -> tuple[float, float]:
    """In the duel, each one's share of the games against the other, from both sides."""
    if scene == "duel":
        first, second = team_scenes.DUELLISTS
        leads = [play(scene, {first: ours, second: theirs})[first]]
        leads.append(play(scene, {first: theirs, second: ours})[second])
        return (1 + fmean(leads)) / 2, (1 - fmean(leads)) / 2
    names = [f"{name}?team=0" for name in BEHAVIORS[scene]]
    mine, peers = (fmean(play(scene, dict.fromkeys(names, run)).values()) for run in (ours, theirs))
    return mine, peers


def scene_named(name: str) -> two_trainers.Scene:
    return two_trainers.Scene(
        BEHAVIORS[name],
        lambda folder: team_scenes.team_build(name, folder / "build").path,
        partial(scores, name),
    )


if __name__ == "__main__":
    two_trainers.main({name: scene_named(name) for name in BEHAVIORS})
