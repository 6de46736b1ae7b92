"""The real wandb SDK, offline or against a server on loopback, read back with its own CLI."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BRIEF, REPOSITORY, probe, read_metrics, read_summary, run_program
from wandb.util import get_core_path
from wandb_server import serving, variables_for

from rl_pipeline.config.nested import flatten

pytestmark = pytest.mark.slow

SWEEP_FILE = REPOSITORY / "examples/wandb_sweep.yaml"


@pytest.fixture
def environment(tmp_path):
    """No login and no settings of the person who runs the tests, and no server but our own."""
    names = ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")
    folders = dict.fromkeys(names, str(tmp_path / "home"))
    sealed = {"NETRC": str(tmp_path / "netrc"), "WANDB_BASE_URL": "http://127.0.0.1:9"}
    return os.environ | folders | sealed | {"WANDB_MODE": "offline"}


@pytest.fixture
def run_here(cli, environment, monkeypatch):
    """`run_program` with that environment, but in this process, which saves seconds."""

    def run(*words):
        monkeypatch.delenv("WANDB_MODE")
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return subprocess.CompletedProcess(words, *cli(*words))

    return run


def read_back(folder, environment):
    """The records of the one offline run in a run folder, by type, as `wandb leet` gives them."""
    [run] = Path(folder).glob("wandb/offline-run-*/*.wandb")
    command = [get_core_path(), "leet", "inspect", "--no-observability", "--json"]
    command += ["--run-file", run, run.parents[1]]
    lines = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    records = {}
    for record in map(json.loads, lines.splitlines()):
        records.setdefault(record["type"], []).append(record)
    return records


def test_a_multirun_gives_four_separate_runs_that_mirror_the_local_files(environment):
    words = ["-m", "env=cartpole", "algo=ppo,a2c", "seed=0,1", *BRIEF, "max_env_step=192"]
    result = run_program(*words, "log.film=true", "hydra.sweep.dir=my_sweep", env=environment)
    assert result.returncode == 0, result.stderr

    ids = set()
    for job, (algo, seed) in enumerate([("ppo", 0), ("ppo", 1), ("a2c", 0), ("a2c", 1)]):
        folder = f"my_sweep/{job}"
        records = read_back(folder, environment)
        run = records["run"][0]["run"]
        ids.add(run["run_id"])
        assert (run["run_group"], run["display_name"]) == (
            "my_sweep",
            f"algo={algo}-seed{seed}",
        )
        config = run["config"]["update"]
        assert (config["seed"], config["options"]["algo"]) == (seed, algo)
        assert config["setting"] == f"algo={algo}"
        assert config["algo"]["collect"]["n_sample"] == 64

        *history, last = (record["history"]["item"] for record in records["history"])
        rows = read_metrics(folder)
        assert [row["_step"] for row in history] == [64, 128, 192]
        for mirrored, row in zip(history, rows, strict=True):
            assert {key: mirrored[key] for key in row} == pytest.approx(row)
        [film] = Path(folder).glob("wandb/offline-run-*/files/media/videos/*.gif")
        assert film.read_bytes() == Path(folder, "film.gif").read_bytes()
        assert last["film.path"].endswith(film.name)
        results = [record["summary"]["update"].get("eval") for record in records["summary"]]
        assert read_summary(folder)["eval"] in results
        assert records["exit"][0]["exit"]["exit_code"] == 0
    assert len(ids) == 4

    records = read_back("my_sweep", environment)
    assert records["run"][0]["run"]["run_group"] == "my_sweep"
    [table] = Path("my_sweep").glob("wandb/offline-run-*/files/media/table/comparison*.json")
    table = json.loads(table.read_text())
    assert sorted(row[table["columns"].index("algo")] for row in table["data"]) == ["a2c", "ppo"]
    [model] = [r["artifact"] for r in records["artifact"] if r["artifact"]["type"] == "model"]
    assert model["manifest"]["contents"][0]["path"] == "best.pt"


def test_each_policys_rows_are_charted_against_its_own_steps(run_here, environment):
    words = ["env=pettingzoo", "env.env_id=zoo_games:Signals", *BRIEF, "hydra.run.dir=run"]
    result = run_here(*words, "policies.listener.max_env_step=256")
    assert result.returncode == 0, result.stderr
    records = read_back("run", environment)
    history = [record["history"]["item"] for record in records["history"]]
    metrics = [record["metric"] for record in records["metric"]]
    axes = {each.get("name"): each.get("step_metric") for each in metrics}
    for name in ("speaker", "listener"):
        key = f"policies/{name}/env_steps"
        written = {row[key] for row in read_metrics("run") if key in row}
        assert {row[key] for row in history if key in row} == written != set()
        assert axes[f"policies/{name}/eval/score_mean"] == key


def test_findings_are_in_the_summary(run_here, environment):
    words = [*probe("Constant"), "env.kwargs={reward:0,length:1}", *BRIEF, "hydra.run.dir=run"]
    assert run_here(*words).returncode == 0
    [finding] = read_summary("run")["findings"]
    logged = json.dumps(read_back("run", environment)["summary"])
    assert "finding_kinds" in logged
    assert finding["evidence"] in logged


@pytest.mark.long
def test_a_failed_run_is_shown_as_failed(environment):
    words = [*probe("Faulty"), *BRIEF, "env.kwargs.fault=raise", "hydra.run.dir=run"]
    result = run_program(*words, env=environment)
    assert (result.returncode, "the game broke" in result.stderr) == (1, True)
    assert read_back("run", environment)["exit"][0]["exit"]["exit_code"] == 1


def test_with_no_login_it_goes_offline_and_never_prompts(environment):
    del environment["WANDB_MODE"]
    result = run_program(*probe("Signal"), *BRIEF, env=environment, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    assert "W&B is offline, since you are not logged in" in result.stdout


@pytest.fixture
def server(environment, tmp_path):
    with serving() as server:
        del environment["WANDB_MODE"]
        environment |= variables_for(server, tmp_path / "home")
        yield server


@pytest.mark.parametrize("status", [401, 503])
def test_a_server_that_refuses_or_is_down_means_offline(run_here, environment, server, status):
    server.status, environment["WANDB_INIT_TIMEOUT"] = status, "3"
    result = run_here(*probe("Signal"), *BRIEF, "hydra.run.dir=run")
    assert result.returncode == 0, result.stderr
    assert "W&B is offline, since connecting failed" in result.stdout, result.stderr
    assert read_back("run", environment)["history"]


def test_a_wandb_failure_does_not_stop_training(run_here, environment):
    result = run_here(*probe("Signal"), *BRIEF, "wandb.project=a/b?")
    assert result.returncode == 0
    assert "W&B could not start" in result.stderr


@pytest.mark.long
def test_wandb_agent_drives_the_command_line(environment, server):
    chosen = {"algo.learn.learning_rate": 1e-05, "max_env_step": 64, "log.film": False}
    arguments = {key: {"value": value} for key, value in chosen.items()}
    server.sweep_config = SWEEP_FILE.read_text()
    server.commands = [{"type": "run", "run_id": "chosen1", "program": "", "args": arguments}]
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    command = [sys.executable, "-m", "wandb", "agent", "--count", "1", "team/rl_pipeline/s"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert "W&B is online" in result.stdout, result.stdout + result.stderr
    [run] = Path("outputs").iterdir()
    assert read_metrics(run)[0]["train/learning_rate"] == 1e-5
    assert any(path.endswith("chosen1/file_stream") for path, _ in server.requests)


def run_script(text, environment):
    """A user's program, with `WORDS` for a brief run."""
    script = f"import os, wandb, rl_pipeline\nWORDS = {[*probe('Signal'), *BRIEF]!r}\n{text}"
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.long
def test_the_users_variables_and_logs_reach_the_run_and_both_scores_are_the_result(environment):
    script = """
import probes
def begin(self):
    self.sign = 1
    wandb.log({"mine": 1})
probes.Signal.begin = begin
probes.Signal.play = lambda self, action: (self.np_random.random(), True)
import sys
before, hooks = dict(os.environ), (sys.exit, sys.excepthook)
rl_pipeline.train(WORDS, run_dir="run")
assert {name for name in os.environ if "WANDB" in name} <= set(before)
assert (wandb.run, sys.exit, sys.excepthook) == (None, *hooks)
"""
    run_script(script, environment | {"WANDB_NAME": "named", "WANDB_RUN_GROUP": "grouped"})
    records = read_back("run", environment)
    run, history = records["run"][0]["run"], [r["history"]["item"] for r in records["history"]]
    assert (run["display_name"], run["run_group"]) == ("named", "grouped")
    assert sum("mine" in row for row in history) > 64
    assert [row["env_steps"] for row in history if "loss/value" in row] == [64]

    [folder] = Path("run").glob("wandb/offline-run-*")
    command = [sys.executable, "-m", "wandb", "leet", "summary", folder]
    printed = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    summary = flatten(json.loads(printed))
    scores = [
        summary[key] for key in summary if key.endswith(("eval.score_mean", "eval/score_mean"))
    ]
    result = read_summary("run")["eval"]["score_mean"]
    assert scores == pytest.approx([result] * 2)
    assert read_metrics("run")[-1]["eval/score_mean"] != pytest.approx(result)


@pytest.mark.long
def test_the_callers_open_run_is_left_open_and_does_not_pass_for_no_login(environment, server):
    script = """
mine = wandb.init(settings=wandb.Settings(x_disable_stats=True, console="off"))
rl_pipeline.train(WORDS)
assert wandb.run is mine
mine.log({"still": "open"})
mine.finish()
"""
    assert "W&B is online" in run_script(script, environment)


def test_wandb_disabled_turns_it_off(run_here, environment):
    del environment["WANDB_MODE"]
    subprocess.run([sys.executable, "-m", "wandb", "disabled"], env=environment, check=True)
    result = run_here(*probe("Signal"), *BRIEF, "hydra.run.dir=run")
    assert ("W&B is off." in result.stdout, Path("run/wandb").exists()) == (True, False)
