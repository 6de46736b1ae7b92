"""Verbs, flags and help."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from helpers import BRIEF, REPOSITORY, run_program

from rl_pipeline import __version__

VERBS = ("evaluate", "play", "record", "resume", "compare", "export", "import")


@pytest.mark.parametrize("words", [["--help"], ["seed=1", "-h", "--nonsense"], ["help", "-h"]])
def test_help_lists_groups_options_verbs_and_flags(cli, words):
    status, out, _ = cli(*words)
    assert status == 0
    flags = ("--multirun", "--cfg", "--config-dir", "--trust", "--hydra-help", "--version")
    for name in (*VERBS, *flags, "reward", "race_sparse", "race_general", "hydra.run.dir"):
        assert name in out


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_its_own_help(cli, verb):
    status, out, _ = cli(verb, "--help")
    assert status == 0
    assert out.startswith(f"usage: python -m rl_pipeline {verb} ")


def test_help_loads_neither_hydra_nor_torch():
    code = "import sys; from rl_pipeline.cli.main import main"
    code += "; main(['--help']); main(['import', '--help']); main(['--version'])"
    code += "; print({'hydra', 'torch'} & set(sys.modules))"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert out.splitlines()[-2:] == [f"rl_pipeline {__version__}", "set()"]


def test_only_one_folder_imports_hydra():
    package = REPOSITORY / "rl_pipeline"
    importers = {
        path.parent
        for path in package.rglob("*.py")
        if re.search(r"^\s*(from|import) hydra\b", path.read_text("utf-8"), re.MULTILINE)
    }
    assert importers == {package / "cli" / "hydra"}


def test_flags_and_settings_mix_in_any_order(cli):
    out = cli("seed=3", "--cfg", "job", "env=cartpole", "--resolve", "exp_name=s${seed}")[1]
    assert yaml.safe_load(out)["exp_name"] == "s3"

    assert cli("env=cartpole", "--trust", *BRIEF, "-r", "hydra.run.dir=a,b")[0] == 0
    words = ["--trust", "a,b", "seed=1", "--json", "env.n_evaluator_episode=3"]
    assert json.loads(cli("evaluate", *words)[1])["episodes"] == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["evalute", "run", "--json"], "Did you mean evaluate?"),
        (["train"], "There is no verb train"),
        (["-m", "hydra/sweeper=basik"], "There is no hydra/sweeper=basik. Did you mean basic"),
        (["seed", "=", "1"], "no spaces around the ="),
        (["--nonsense"], "unrecognized arguments: --nonsense"),
        (["--cfg", "jbo"], "invalid choice"),
        (["-cn", "other"], "--config-dir DIR"),
        (["--config-path=other"], "--config-dir DIR"),
        (["-m", "--cfg", "job"], "--cfg shows one job"),
        (["evaluate"], "required: RUN"),
        (["record", "run"], "required: --out"),
    ],
)
def test_a_wrong_command_is_refused(refused, words, message):
    assert message in refused(*words)


@pytest.mark.slow
def test_hydras_flags_print_and_train_nothing(cli, tmp_path):
    assert "n_sample: 256" in cli("env=cartpole", "-c", "job", "-p", "algo.collect")[1]
    assert "RLPipelineSweeper" in cli("--cfg", "hydra")[1]
    out = cli("--hydra-help")[1]
    assert "hydra/launcher" in out
    assert "install=bash" in out
    assert "tuned/cartpole/ppo" in run_program("env=cartpole", "--info", "defaults").stdout
    assert not list(tmp_path.iterdir())


def test_the_shell_completes_options_and_keys(cli, monkeypatch):
    assert "complete -o" in cli("-sc", "install=bash")[1]
    for typed, completed in (("env=cart", "env=cartpole"), ("max_env", "max_env_step=")):
        monkeypatch.setenv("COMP_LINE", f"rl-pipeline {typed}")
        assert cli("-sc", "query=bash")[1].split() == [completed]
