import gc
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from wine.shortfalls import skip_under_wine

# Set before anything imports wandb or onnxruntime, and inherited by every subprocess.
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false", COLUMNS="100")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # or a subprocess's idle threads spin on a busy core
os.environ["PYTHONPATH"] = str(Path(__file__).parent)
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    skip_under_wine(items)


def pytest_collection_finish():
    gc.freeze()  # so that no later collection searches the imported modules for garbage


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives (exit status, stdout, stderr)."""
    from rl_pipeline.cli.main import main

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must be refused as a user's mistake, and gives the message."""

    def run(*words):
        status, _, message = cli(*words)
        assert status == 2
        assert "Traceback" not in message
        return message

    return run


@pytest.fixture
def slow_signal():
    """A function for another thread. It holds up the main one's wait with a slow signal handler."""
    seconds = 0.2  # longer than any of our polls

    def send():
        time.sleep(seconds)  # until the main thread waits
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(2 * seconds)

    previous = signal.signal(signal.SIGUSR1, lambda *_: time.sleep(seconds))
    yield send
    signal.signal(signal.SIGUSR1, previous)


@pytest.fixture(params=["autograd", "fused"])
def backend(request):
    """The test runs once for each backend."""
    return request.param
