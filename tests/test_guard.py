"""Ending a player with all that it has started, on every system."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from builds import is_running, wait_for, wait_until_gone
from helpers import write

from rl_pipeline.envs.unity.process import PlayerProcess

pytestmark = pytest.mark.slow

# It starts a helper, as Unity starts a crash handler, and then either hangs or exits.
PLAYER = """
import os, subprocess, sys, time
helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
print(os.getpid(), helper.pid, flush=True)
if sys.argv[1] == "exit":
    sys.exit(3)
time.sleep(100)
"""
TRAINER = """
import pathlib, sys, time
from rl_pipeline.envs.unity.process import PlayerProcess
player = PlayerProcess(sys.executable, ["player.py", "hang"], pathlib.Path("player"))
time.sleep(100)
"""


@pytest.fixture(autouse=True)
def player_file(in_empty_folder):
    write("player.py", PLAYER)


def start(behaviour):
    return PlayerProcess(Path(sys.executable), ["player.py", behaviour], Path("player"))


def player_and_helper():
    output = Path("player.out")
    wait_for(lambda: output.exists() and output.read_text().endswith("\n"))
    return [int(pid) for pid in output.read_text().split()]


def test_a_hung_player_is_ended_without_the_help_of_taskkill():
    write("taskkill.exe", "")  # Windows looks in the working folder first, and cannot run this
    player = start("hang")
    pids = player_and_helper()
    assert all(map(is_running, pids))
    player.close(patience=0)
    assert player.ending() in ("exited with code 1", "was ended by signal 9")
    wait_until_gone(pids)


def test_a_player_that_exits_leaves_no_helper_behind():
    player = start("exit")
    pids = player_and_helper()
    wait_for(player.ending)
    assert player.ending() == "exited with code 3"
    wait_until_gone(pids)


def test_a_trainer_that_is_killed_leaves_no_player_behind():
    with subprocess.Popen([sys.executable, "-c", TRAINER]) as trainer:
        pids = player_and_helper()
        trainer.kill()
    wait_until_gone(pids)


@pytest.mark.skipif(not psutil.WINDOWS, reason="only Windows can end a whole tree with its owner")
def test_a_guard_that_is_killed_leaves_no_player_behind():
    player = start("hang")
    pids = player_and_helper()
    player._guard.kill()
    wait_until_gone(pids)
    wait_for(player.ending)
    assert player.ending() == "was killed"


def test_a_file_that_is_no_program_is_reported():
    game = write("Game.exe", "not a program")
    player = PlayerProcess(game.absolute(), [], Path("player"))
    wait_for(player.ending)
    assert player.ending().startswith("could not be started (")
