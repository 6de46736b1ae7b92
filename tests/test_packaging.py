"""An installed copy, away from the checkout, on the dependencies of the tests' own Python."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BRIEF, REPOSITORY, read_summary, run_program, write

pytestmark = pytest.mark.slow


def from_a_wheel():
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", REPOSITORY]
    subprocess.run(command, check=True, capture_output=True)  # builds the wheel from the sdist
    return next(Path("dist").glob("*.whl"))


def from_git():
    if not (REPOSITORY / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_an_installed_copy_runs_from_an_empty_folder_and_finds_a_users_env(source, tmp_path):
    site = tmp_path / "site"
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source()], check=True)
    assert {path.name for path in site.iterdir() if "-" not in path.name} <= {
        *("rl_pipeline", "hydra_plugins", "bin", "Scripts")
    }

    assert len(list(site.rglob("tracks/*.txt"))) == 5
    Path("work").mkdir()
    where = {"cwd": "work", "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run_program("experiment=race_general", "--cfg", "job", **where).returncode == 0
    if source is from_git:  # pip makes a wheel of it, so training in one of the two is enough
        return

    write("work/mine/env/my_game.yaml", "defaults: [cartpole]\nmax_episode_steps: 3")
    words = ["-m", "--config-dir", "mine", "env=my_game", *BRIEF, "hydra.sweep.dir=sweep"]
    result = run_program(*words, "learner=autograd", **where)  # which has the least to compile
    assert result.returncode == 0, result.stderr
    assert read_summary("work/sweep/0")["eval"]["score_mean"] == 3
    assert Path("work/sweep/report.html").is_file()
    assert list(site.rglob("*.nbi")), "the installed copy is the one that compiled and ran"
