import gc
import os
import sys
from pathlib import Path

import pytest
import torch
from wine.shortfalls import skip_under_wine

# Set before anything imports wandb or onnxruntime, and inherited by every subprocess.
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false", COLUMNS="100")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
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


@pytest.fixture(params=["autograd", "fused"])
def backend(request):
    """The test runs once for each backend."""
    return request.param
