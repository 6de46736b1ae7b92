"""The usual command lines, under both the real mlagents-learn and `learn`. See docs/mlagents.md.

mlagents-learn listens on every interface, so these run only where loopback is the only one.
"""

import contextlib
import json
import os
import re
import signal
import struct
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import yaml
from builds import wait_for
from helpers import program, write
from mlagents_scenes import aim_build
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("MLAGENTS_PYTHON" not in os.environ, reason="set MLAGENTS_PYTHON"),
]

EDITOR_PORT = 5004
SCENE = {"continuous": 1, "branches": [3, 3]}
TRAINED = 0.65  # a mean reward; random play gets about 0.5
SUMMARY = r"\[INFO\] Ball\. Step: (\d+)\..* Mean Reward: ([\d.]+)\..*\. ((?:Not )?Training)\."
ONLY_THEIRS = {"Is Training"}  # a tag that says nothing in a chart
TRAINER = """
behaviors:
  Ball:
    trainer_type: ppo
    hyperparameters: {{buffer_size: 256, batch_size: 64, learning_rate: 0.003}}
    network_settings: {{hidden_units: 32, normalize: true}}
    reward_signals: {{extrinsic: {{gamma: 0.5}}}}
    max_steps: {}
    summary_freq: 512
    checkpoint_interval: 1024
    keep_checkpoints: 2
environment_parameters: {{mass: 2}}
"""


@pytest.fixture(autouse=True)
def only_loopback():
    addresses = [each.address for net in psutil.net_if_addrs().values() for each in net]
    outside = [each for each in addresses if "." in each and not each.startswith("127.")]
    assert not outside, "run this in a network namespace that has only loopback"


def hear_ctrl_c():
    """A shell has what it starts in the background ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class User:
    """Types commands for one trainer, and presses Play and Stop or Ctrl-C."""

    def __init__(self, trainer, in_editor):
        self.in_editor = in_editor
        self.launches = 0
        self.command = [os.environ["MLAGENTS_PYTHON"], "-m", "mlagents.trainers.learn"]
        if trainer == "ours":
            self.command = program("learn", "log.curves=false")

    def run(self, line, stops_after=None, starts=True):
        """Gives the exit status, and each summary's step, reward and last word."""
        self.launches += 1
        self.game = aim_build(f"game{self.launches}", **SCENE)
        words = line.split() + ([] if self.in_editor else ["--env", str(self.game.path)])
        log = Path(f"output{self.launches}.txt")
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        with log.open("w") as file:
            self.process = process = subprocess.Popen(
                [*self.command, *words],
                stdout=file,
                stderr=file,
                env=environment,
                preexec_fn=hear_ctrl_c,
            )
        try:
            if starts and self.in_editor:
                wait_for(lambda: "Listening on port" in log.read_text())
                plays = json.dumps([{"steps": stops_after}])
                play = [self.game.path, "--mlagents-port", str(EDITOR_PORT), "--plays", plays]
                subprocess.run(play, timeout=300, check=True)
            if stops_after:
                self._wait_to_stop(log, stops_after)
                process.send_signal(signal.SIGINT)
            status = process.wait(300)
        finally:
            process.kill()
            print(line, log.read_text(), sep="\n")
        found = re.findall(SUMMARY, log.read_text())
        return status, [(int(step), float(reward), word) for step, reward, word in found]

    def _wait_to_stop(self, log, ticks):
        if self.in_editor:  # after Stop, both trainers wait for Play again unless they have ended
            wait_for(
                lambda: (
                    len(re.findall("(?i)press(ing the)? Play", log.read_text())) > 1
                    or self.process.poll() is not None
                )
            )
        elif ticks > 64:  # long enough for two summaries
            wait_for(lambda: len(re.findall(SUMMARY, log.read_text())) >= 2)
        else:
            wait_for(lambda: re.search(r"Hyperparameters for|W&B|Learning on", log.read_text()))
            time.sleep(15)  # neither says when it has begun

    def time_scale(self):
        sent = bytes.fromhex(self.game.notes("reset")[0]["reset"])
        [value] = re.findall(rb"\x08\0\0\0\x02\0\0\0(....)", sent, re.DOTALL)
        return struct.unpack("<f", value)[0]


def files_in(run):
    """The usual files, with each step rounded down to the checkpoint interval."""
    patterns = ["Ball.onnx", "configuration.yaml", "Ball/*.onnx", "Ball/Ball-*.pt", "Ball/events*"]
    names = [str(path.relative_to(run)) for each in patterns for path in Path(run).glob(each)]
    plain = [re.sub(r"events\..*", "events", name) for name in names]
    return {re.sub(r"\d+", lambda step: str(int(step[0]) // 1024), name) for name in plain}


def tags_in(run):
    return EventAccumulator(f"{run}/Ball").Reload()


def steps_of(summaries):
    return [step for step, _, _ in summaries]


def walk(user):
    """What is seen on a way through all the habits."""
    seen = {}
    write("ball.yaml", TRAINER.format(2048))
    status, summaries = user.run("ball.yaml --run-id=a --no-graphics --seed=1")
    seen["first"] = status, steps_of(summaries), summaries[0][1] < TRAINED < summaries[-1][1]
    seen["-nographics"] = "-nographics" in user.game.notes("pid")[0]["arguments"]
    seen["usual time scale"] = user.time_scale()
    seen["files"] = {name for name in files_in("results/a") if "-1" not in name}
    events = tags_in("results/a")
    seen["tags"] = set(events.Tags()["scalars"]) - ONLY_THEIRS, events.Tags()["histograms"]
    for tag in ("Environment/Episode Length", "Environment/Lesson Number/mass"):
        seen[tag] = [(each.step, each.value) for each in events.Scalars(tag)]
    # The entropies of a unit Gaussian and of twice two allowed choices add up to 2.8.
    seen["entropy"] = events.Scalars("Policy/Entropy")[0].value == pytest.approx(2.8, abs=0.1)
    written = yaml.safe_load(Path("results/a/configuration.yaml").read_text())
    seen["configuration"] = written["behaviors"]["Ball"]["hyperparameters"]

    seen["refusals"] = [
        user.run(f"ball.yaml {words}", starts=False)[0] != 0
        for words in ("--run-id=a", "--run-id=x --resume", "--run-id=x --initialize-from=y")
    ]

    write("ball.yaml", TRAINER.format(3072))
    status, summaries = user.run("ball.yaml --run-id=a --resume")
    seen["resume"] = status, steps_of(summaries), summaries[0][1] > TRAINED
    rate = tags_in("results/a").Scalars("Policy/Learning Rate")[-2].value
    seen["the rate rises again"] = 0.0006 < rate < 0.0011

    model = Path("results/a/Ball.onnx").read_bytes()
    status, summaries = user.run("ball.yaml --run-id=a --resume --inference", stops_after=200)
    seen["inference"] = (
        status,
        [(step, reward > TRAINED, word) for step, reward, word in summaries[:2]],
    )
    seen["model is kept"] = Path("results/a/Ball.onnx").read_bytes() == model

    write("ball.yaml", TRAINER.format(512))
    status, summaries = user.run("ball.yaml --run-id=b --initialize-from=a")
    seen["initialize"] = status, steps_of(summaries), summaries[0][1] > TRAINED

    status, summaries = user.run("ball.yaml --run-id=a --force")
    event_files = len(list(Path("results/a/Ball").glob("events*")))
    seen["force"] = status, steps_of(summaries), summaries[0][1] < TRAINED, event_files

    copies = "" if user.in_editor else "--num-envs=2 --base-port=6100"
    status, _ = user.run(f"ball.yaml --results-dir=out --time-scale=3 {copies}")
    seen["flags"] = status, user.time_scale(), files_in("out/ppo")
    ports = {
        note["arguments"][note["arguments"].index("--mlagents-port") + 1]
        for note in user.game.notes("arguments")
    }
    seen["ports"] = ports

    status, _ = user.run("", stops_after=50)
    seen["no file"] = status, {re.sub(r"\d+", "N", name) for name in files_in("results/ppo")}
    return seen


@pytest.mark.parametrize("in_editor", [False, True], ids=["build", "editor"])
def test_each_habit_does_what_it_does_under_mlagents_learn(in_editor):
    seen = {}
    for trainer in ("theirs", "ours"):
        Path(trainer).mkdir()
        with contextlib.chdir(trainer):
            seen[trainer] = walk(User(trainer, in_editor))
    print(*seen["ours"].items(), sep="\n")
    assert seen["ours"] == seen["theirs"]
    assert seen["ours"]["first"] == (0, [512, 1024, 1536, 2048], True)
    assert seen["ours"]["resume"] == (0, [2560, 3072], True)
    assert seen["ours"]["initialize"] == (0, [512], True)


def test_we_carry_on_their_run_and_their_tools_read_our_configuration():
    lessons = "{name: A, value: 1, completion_criteria: {behavior: Ball, threshold: 0.6}}"
    course = f"{{mass: {{curriculum: [{lessons}, {{name: B, value: 2}}]}}}}"
    write("ball.yaml", TRAINER.format(2048).replace("{mass: 2}", course))
    theirs = User("theirs", in_editor=False)
    _, before = theirs.run("ball.yaml --run-id=a")
    files = {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}

    ours = User("ours", in_editor=False)
    ours.launches = 10
    status, after = ours.run("--run-id=a --resume max_env_step=5120")  # with no file
    assert (status, steps_of(after)) == (0, list(range(2560, 5121, 512)))
    assert after[0][1] > before[-1][1] - 0.05
    lesson = tags_in("results/a").Scalars("Environment/Lesson Number/mass")
    assert {each.value for each in lesson if each.step > 2048} == {1}
    assert [each.step for each in lesson] == list(range(512, 5121, 512))
    for path, content in files.items():
        is_renewed = path.name in ("Ball.onnx", "configuration.yaml")
        assert Path(f"{path}.1.bak" if is_renewed else path).read_bytes() == content

    card = (
        "from mlagents.utils.push_to_hf import Path, _generate_config, _generate_model_card\n"
        "_generate_config(Path('results/a'), 'configuration.yaml')\n"
        "print(_generate_model_card(Path('results/a'), 'configuration.yaml', 'me/ball')[1])"
    )
    assert b"ML-Agents-Ball" in subprocess.check_output([theirs.command[0], "-c", card])
    status, summaries = theirs.run(
        "results/a/configuration.yaml --run-id=b --initialize-from=a", stops_after=200
    )
    assert (status, steps_of(summaries)[:2]) == (0, [512, 1024])
