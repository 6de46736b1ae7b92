"""A run and the process around it: its caller, its output, its caches and its devices."""

import io
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import hydra.version
import numpy as np
import probes
import pytest
import torch
from helpers import (
    BRIEF,
    REPOSITORY,
    compose,
    posix_only,
    program,
    read_summary,
    registered,
    write,
)
from hydra.core.singleton import Singleton

from rl_pipeline import ActionSpec, EnvSpec, PartSpec, Policy, train
from rl_pipeline.backends.optimizer import Optimizer
from rl_pipeline.runs.checkpoint import load_checkpoint
from rl_pipeline.training.backend_choice import choose_device

pytestmark = pytest.mark.slow


def test_train_leaves_its_callers_process_as_it_was(monkeypatch):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        settings = torch.get_num_threads(), list(sys.path), dict(os.environ), sys.stdout
        return *generators, random.getstate(), *settings, hydra.version.getbase()

    # As in a program that has not used Hydra yet.
    monkeypatch.delitem(Singleton._instances, hydra.version.VersionBase, raising=False)
    Path("mine").mkdir()
    before = state()
    train("env.env_id=probes:GlobalDice-v0", BRIEF, "threads=3", config_dir="mine")
    assert state() == before


class Chatty(probes.Signal):
    def play(self, action):
        print("é")
        sys.stdout.writelines(["a", "b"])
        return super().play(action)


class Broken(io.StringIO):
    def write(self, text):
        raise BrokenPipeError


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize(
    "make", [Broken, closed, lambda: None, lambda: io.TextIOWrapper(io.BytesIO(), "ascii")]
)
def test_printing_never_costs_a_run(monkeypatch, make):
    monkeypatch.setattr(sys, "stdout", make())
    monkeypatch.setattr(sys, "stderr", make())
    assert train(registered(Chatty), BRIEF, "exp_name=été").summary["status"] == "finished"


def test_a_closed_pipe_costs_neither_the_run_nor_its_exit_status():
    command = program("env=cartpole", *BRIEF, "max_env_step=640", "hydra.run.dir=run")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.readline()
        process.stdout.close()
    assert (process.returncode, read_summary("run")["status"]) == (0, "finished")


@posix_only
def test_a_closed_terminal_stops_the_run_and_saves_it():
    import fcntl
    import termios

    def take_the_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # in case the tests run under nohup
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    ours, theirs = os.openpty()
    command = program("env=cartpole", *BRIEF, "max_env_step=1e9", "eval.every_env_steps=64")
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(
        [*command, "hydra.run.dir=run"],
        **streams,
        start_new_session=True,
        preexec_fn=take_the_terminal,
    )
    try:
        os.close(theirs)
        while b"eval" not in os.read(ours, 65536):
            pass
        os.close(ours)
        process.wait(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, read_summary("run")["status"]) == (130, "interrupted")
    latest, best = (load_checkpoint(Path(f"run/checkpoints/{n}.pt")) for n in ("latest", "best"))
    assert latest.policy.best["evaluation"] == best.policy.best["evaluation"]


@pytest.fixture
def install():
    """A package with one kernel, whose constant comes from another file. Gives its result."""
    write("rl_pipeline/__init__.py", "")
    write("rl_pipeline/utils/__init__.py", "")
    write("rl_pipeline/constants.py", "ANSWER = 1")
    shutil.copy(REPOSITORY / "rl_pipeline/utils/compiling.py", "rl_pipeline/utils")
    imports = (
        "from rl_pipeline.utils.compiling import jit\nfrom rl_pipeline.constants import ANSWER\n"
    )
    write("rl_pipeline/kernel.py", f"{imports}@jit()\ndef answer():\n    return ANSWER\n")
    script = "from rl_pipeline.kernel import answer; print(answer(), len(answer.stats.cache_hits))"

    def run(**variables):
        usual = {name: os.environ[name] for name in os.environ if name != "NUMBA_CACHE_DIR"}
        command = [sys.executable, "-B", "-c", script]
        done = subprocess.run(command, env=usual | variables, capture_output=True, text=True)
        return done.stdout.split(), done.stderr

    return run


def test_compiled_code_is_kept_until_a_file_that_it_imports_changes(install):
    assert [install()[0], install()[0]] == [["1", "0"], ["1", "1"]]
    write("rl_pipeline/constants.py", "ANSWER = 2")
    assert install()[0] == ["2", "0"]


def test_only_the_run_that_has_to_compile_says_so(install):
    with Path("rl_pipeline/kernel.py").open("a") as file:
        file.write("import logging; logging.basicConfig(level='INFO')\n")
        file.write("from rl_pipeline.utils.compiling import announce_if_new\n")
        file.write("announce_if_new(answer, 'the answer')\n")
    assert ["Compiling the answer" in install()[1] for _ in range(2)] == [True, False]


@pytest.mark.skipif(sys.platform != "linux", reason="names the cache folder as Linux does")
def test_with_nowhere_to_write_it_compiles_each_time(install):
    blocked = write("rl_pipeline/__pycache__", "a file, so that not even root can write in it")
    result, warnings = install(XDG_CACHE_HOME=str(blocked.absolute()))
    assert (result, "set NUMBA_CACHE_DIR" in warnings) == (["1", "0"], True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "seed=range(1000000000)"], "seed has 1,000,000,000 values"),
        (["-m", "algo.learn.eps=shuffle(range(0,1,1e-12))"], "1,000,000,000,000 values"),
        (["-m", "algo.learn.eps=interval(0.1,1)", "hydra.sweeper.final_seeds=1e9"], "final_seeds"),
        (["threads=1e12"], "threads="),
        (["model.actor_head_layer_num=1e9"], "actor_head_layer_num="),
        (["model.critic_head_layer_num=1000", "model.critic_head_hidden_size=9000"], "999 more"),
        (["env.physics.ticks_per_decision=1e12"], "ticks_per_decision="),
        (["env=unity", "env.executable=editor", "env.engine.width=1e12"], "width="),
        (
            [
                "env.env_id=probes:Glimpse-v0",
                "model=cnn",
                "model.kernel_size=[2]",
                "model.stride=[1]",
                "model.encoder_hidden_size_list=[1e12]",
            ],
            "A convolution",
        ),
    ],
)
def test_a_huge_number_is_refused(refused, words, message):
    assert message in refused(*words)


@pytest.mark.parametrize(
    ("words", "device"),
    [
        ([], "cpu"),
        (["algo=a2c"], "cpu"),
        (["model=recurrent"], "cpu"),
        (["model=cnn"], "cuda"),
        (["learner=autograd"], "cuda"),
        (["algo.learn.critic_learning_rate=1e-3"], "cuda"),
    ],
)
def test_auto_means_the_cpu_for_the_fused_path_unless_it_has_images(monkeypatch, words, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    config = compose("env=cartpole", *words)
    spec = EnvSpec({"seen": PartSpec((3, 36, 36))}, ActionSpec(1))
    policy = Policy(spec, **config.model.arguments())
    assert choose_device(config, policy).type == device


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_the_optimizer_steps_on_a_device_with_no_foreach_operations(algo):
    """As Apple's mps is. PyTorch's meta device stands in for it."""
    layer = torch.nn.Linear(3, 1, device="meta")
    optimizer = Optimizer(layer, layer.parameters(), compose(f"algo={algo}").algo.learn)
    optimizer.backward(layer.weight.sum())
    assert optimizer.step().device.type == "meta"
