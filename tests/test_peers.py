"""Other tools against rl-race-player, each from an environment of its own. See docs/results.md.

Both peers listen on every interface, so run these where only loopback exists.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest
from helpers import NO_PICTURES, write

from rl_pipeline import train
from rl_pipeline.envs.unity.process import find_executable


def peer(variable):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to that peer's Python")
    return os.environ[variable]


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    return result.stdout + result.stderr


def test_mlagents_learn_trains_against_the_player():
    python = peer("MLAGENTS_PYTHON")
    settings = "max_steps: 6000, summary_freq: 2000, hyperparameters: {buffer_size: 2048}"
    config = write("racer.yaml", f"behaviors: {{Racer: {{trainer_type: ppo, {settings}}}}}")
    player = find_executable("rl-race-player")
    output = run(python, "-m", "mlagents.trainers.learn", config, "--env", player, "--no-graphics")
    assert re.search(r"Racer. Step: 6000\..* Mean Reward", output)
    assert Path("results/ppo/Racer.onnx").is_file()


def test_mlgame3d_finishes_the_race_with_an_exported_racer(cli):
    python = peer("MLGAME3D_PYTHON")
    trained = train("env.tracks=s_bend", "max_env_step=3e5", *NO_PICTURES)
    assert cli("export", trained.path, "--to", "mlplay", "--out", "ml_play.py")[0] == 0
    options = ["-i", "ml_play.py"] * 4 + [
        "-e",
        "3",
        "-gp",
        "map",
        "s_bend",
        "-ng",
        "-o",
        "ranks.csv",
    ]
    output = run(python, "-m", "mlgame3d", *options, find_executable("rl-race-player"))
    assert "Error" not in output
    header, *rows = (line.split(",") for line in Path("ranks.csv").read_text().splitlines())
    assert [row[header.index("finished")] for row in rows] == ["True"] * 12
