"""Making stand-in builds, and hearing back from them."""

import json
import os
import shlex
import sys
import time
from pathlib import Path

import psutil

PLAYER = Path(__file__).with_name("unity_player.py")
QUICK = [
    "env=unity",
    "max_env_step=256",
    "algo.collect.n_sample=128",
    "env.evaluator_env_num=0",
    "env.n_evaluator_episode=8",
    "log.curves=false",
]


class Build:
    def __init__(self, scene, folder="build", script=PLAYER, **options):
        self.folder = Path(folder).absolute()
        self.folder.mkdir(parents=True)
        self.command = [sys.executable, str(script), "--scene", scene, "--notes", str(self.folder)]
        self.command += ["--options", json.dumps(options)]
        if os.name == "nt":
            self.path = make_exe(self.folder, self.command[1:])
        else:
            self.path = self.folder / "Game.x86_64"
            self.path.write_text(f'#!/bin/sh\nexec {shlex.join(self.command)} "$@"\n')
            self.path.chmod(0o755)
        self.word = f"env.executable={self.path}"

    def notes(self, key):
        files = sorted(self.folder.glob("*.jsonl"), key=lambda file: int(file.stem))
        notes = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        return [note for note in notes if key in note]

    def survivors(self):
        return [note["pid"] for note in self.notes("pid") if is_running(note["pid"])]


def make_exe(folder, script_and_arguments):
    """Game.exe, made as pip makes a command. A batch file would mangle quotes and accents."""
    from pip._vendor.distlib.scripts import ScriptMaker

    lines = [
        "#!python",
        "import runpy, sys",
        f"sys.argv[:1] = {script_and_arguments!a}",
        "runpy.run_path(sys.argv[0], run_name='__main__')",
    ]
    (folder / "Game.py").write_text("\n".join(lines))
    maker = ScriptMaker(str(folder), str(folder))
    maker.force = True  # or it takes the script for its own result, and so as up to date
    [path] = maker.make("Game.py")
    return Path(path)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_until_gone(pids):
    wait_for(lambda: not any(map(is_running, pids)), seconds=30)
